"""The folder that scores go to. Each file appears once and whole, wherever the job is killed."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from mhrisk.arrays import date_of
from mhrisk.atomic import atomic_file
from mhrisk.errors import InputError
from mhrisk.pages import Figures, as_json
from mhrisk.streaming.checkpoint import Checkpoint
from mhrisk.writing import write_table

_SCORES = "scores-"


@dataclass(frozen=True)
class Sink:
    folder: Path
    extension: str

    def check_unused(self) -> None:
        if any(self.folder.glob(f"{_SCORES}*")):
            raise InputError(
                f"{self.folder} already holds scores, which a new checkpoint would repeat; "
                "give the --checkpoint that wrote them, or a new --sink"
            )

    def write(self, checkpoint: Checkpoint, closed: int, parts: Iterable[pl.DataFrame]) -> int:
        """Saving the state is the one step that counts: before it the file is written again, and after it renamed."""
        name = f"{_SCORES}{date_of(closed)}.{self.extension}"
        rows = write_table(self.folder / f".{name}", parts)
        checkpoint.state.closed, checkpoint.state.unpublished = closed, name if rows else None
        checkpoint.save()
        self.publish(checkpoint)
        return rows

    def publish(self, checkpoint: Checkpoint) -> None:
        if (name := checkpoint.state.unpublished) and (self.folder / f".{name}").exists():
            (self.folder / f".{name}").replace(self.folder / name)
        for unfinished in self.folder.glob(f".*{_SCORES}*"):
            shutil.rmtree(unfinished) if unfinished.is_dir() else unfinished.unlink()

    def write_status(self, status: Figures) -> None:
        with atomic_file(self.folder / "_status.json") as draft:
            draft.write_text(as_json(status), encoding="utf-8")
