"""Records that arrive as files, in a folder that is laid out as a study."""

import json
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession

from mhrisk.atomic import atomic_file
from mhrisk.settings import Settings
from mhrisk.spark.engine import SparkEngine
from mhrisk.streaming.arrivals import Arrivals, Source, described, digest_of
from mhrisk.streaming.checkpoint import Checkpoint, Copy
from mhrisk.streaming.listing import PROBLEM, ChangedFiles, stamp_of

_SECONDS_TO_SETTLE = 2


class FolderSource(Source):
    can_be_corrected = True

    def __init__(self, folder: Path, settings: Settings, streams: Sequence[str]) -> None:
        self._folder, self._streams = folder.resolve(), streams
        self._tables = {name: settings.table(name).file for name in (*streams, "participants")}
        self._paths: list[Path] = []
        self._stamps: list[str] = []
        self.name = str(self._folder)

    def read(self, session: SparkSession) -> DataFrame:
        session.dataSource.register(ChangedFiles)
        options = {"folder": self.name, "tables": json.dumps(self._tables)}
        return session.readStream.format(ChangedFiles.name()).options(**options).load()

    def copy(self, batch: DataFrame, number: int, checkpoint: Checkpoint, engine: SparkEngine) -> Arrivals:
        rows = batch.collect()
        if rows and rows[0].table == PROBLEM:
            return Arrivals(problem=rows[0].path)
        self._paths = [Path(row.path) for row in rows]
        self._stamps = self._stamps_now()
        latest = {copy.origin: copy for copy in checkpoint.state.copies.values()}
        tasks = [
            (table, Path(path), checkpoint.records / f"{number}-{place}-{Path(path).name[-200:]}", latest.get(path))
            for place, (table, path) in enumerate(rows)
            if table in self._streams and Path(path).exists()
        ]
        return Arrivals(dict(engine.for_each_file(lambda task: _copy(*task), tasks)))

    def is_being_written(self) -> bool:
        time.sleep(_SECONDS_TO_SETTLE)
        return self._stamps_now() != self._stamps

    def _stamps_now(self) -> list[str]:
        return [stamp_of(path) for path in self._paths if path.exists()]


def _copy(stream: str, path: Path, target: Path, earlier: Copy | None) -> tuple[str, Copy]:
    with atomic_file(target) as draft:
        shutil.copyfile(path, draft)
    copy = described(target, stream, str(path))
    if earlier and earlier.size <= copy.size and digest_of(target, earlier.size) == earlier.digest:
        copy = copy.model_copy(update={"last_line": earlier.last_line, "extends": earlier.digest})
    return target.name, copy
