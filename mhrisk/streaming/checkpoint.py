"""The state of a stream: copies of the files that open windows still need, and how far it has come."""

import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import polars as pl
from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from mhrisk.arrays import NEVER
from mhrisk.atomic import atomic_file, check_replaceable
from mhrisk.errors import InputError
from mhrisk.plan import Stored
from mhrisk.streaming.grid import Grid

_STATE, _PEOPLE, _LOCK = "state.json", "people.parquet", "lock"
# In the place of a stream's name: the last interaction among the records that are no longer kept.
FORGOTTEN = ""
DAYS_OF_PEOPLE = pl.Schema({"participant_id": pl.String(), "stream": pl.String(), "day": pl.Int64()})


class Copy(Stored):
    stream: str
    origin: str  # its name in the source
    size: int
    digest: str
    extends: str | None = None  # the digest of the copy that this one begins with, and replaces
    last_line: int = 0
    newest_day: int = -NEVER


class State(BaseModel):
    format: Literal[1] = 1
    source: str
    grid: Grid
    batch: int = -1  # the last one taken in
    copies: dict[str, Copy] = {}  # oldest first
    counts: Counter[str] = Counter()
    problem: str | None = None  # why the source could not be read whole in that batch
    whole_since: int = -NEVER  # the source never held the records before this date
    closed: int | None = None  # every window that ends by this date has been written
    unpublished: str | None = None  # the last file of scores, which may still have its hidden name

    @property
    def open_after(self) -> int:
        """Windows that end after this date are still to be written."""
        return -NEVER if self.closed is None else self.closed


class Checkpoint:
    def __init__(self, folder: Path, state: State) -> None:
        self.folder, self.state = folder, state
        self.records, self.offsets = folder / "records", folder / "offsets"
        people = folder / _PEOPLE
        self.people = pl.read_parquet(people, glob=False) if people.exists() else DAYS_OF_PEOPLE.to_frame()

    def files(self, stream: str) -> list[Path]:
        return [self.records / name for name, copy in self.state.copies.items() if copy.stream == stream]

    def days_of(self, stream: str) -> pl.DataFrame:
        return self.people.filter(stream=stream).drop("stream")

    def note_days(self, days: list[pl.DataFrame]) -> None:
        """Keeps each person's latest. That gives the same however often it is repeated, so it is saved by itself."""
        self.people = pl.concat([self.people, *days]).group_by("participant_id", "stream").max()
        with atomic_file(self.folder / _PEOPLE) as draft:
            self.people.write_parquet(draft)

    def save(self) -> None:
        """Also removes the copies that the state does not name."""
        with atomic_file(self.folder / _STATE) as draft:
            draft.write_text(self.state.model_dump_json(), encoding="utf-8")
        self.records.mkdir(exist_ok=True)
        for path in [*self.records.iterdir(), *self.folder.glob(".*")]:
            if path.is_dir():
                shutil.rmtree(path)
            elif path.name not in self.state.copies:
                path.unlink()


def stored_state(folder: Path) -> State | None:
    path = folder / _STATE
    try:
        return State.model_validate_json(path.read_bytes()) if path.exists() else None
    except ValidationError:
        raise InputError(f"{path} is damaged, or is from a later release") from None


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    if not any((folder / name).exists() for name in (_LOCK, _STATE)):
        check_replaceable(folder)
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)  # it holds raw records
    try:
        with FileLock(folder / _LOCK, blocking=False, preserve_lock_file=True):
            yield
    except Timeout:
        raise InputError(f"another `mhrisk stream` is running with the checkpoint {folder}") from None


def open_checkpoint(folder: Path, stored: State | None, source: str, grid: Grid) -> Checkpoint:
    advice = "start with a new --checkpoint and a new --sink"
    if stored and stored.source != source:
        raise InputError(f"{folder} is the checkpoint of the source {stored.source}; {advice}")
    if stored and stored.grid != grid:
        raise InputError(
            f"{folder} was started with another origin, or a model of other windows, history or streams; {advice}"
        )
    return Checkpoint(folder, stored or State(source=source, grid=grid))
