"""A source for Structured Streaming whose rows are a folder's new and changed files.

Spark's own file source looks at a name once. It would miss a file that grows, one that was still empty, and a name that
is used again. Here an offset is each file's size and time of change.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pyspark.sql.datasource import DataSource, SimpleDataSourceStreamReader
from pyspark.sql.streaming.datasource import SupportsTriggerAvailableNow
from pyspark.sql.types import StructType

from mhrisk.errors import InputError
from mhrisk.reading.sources import NoFiles, find_table

Offset = dict[str, Any]
PROBLEM = ""  # in the place of a table's name


def stamp_of(path: Path) -> str:
    stat = path.stat()
    return f"{stat.st_size} {stat.st_mtime_ns}"


class _Reader(SimpleDataSourceStreamReader, SupportsTriggerAvailableNow):
    def __init__(self, folder: Path, tables: dict[str, str | None]) -> None:
        self._folder, self._tables = folder, tables
        self._last: Offset | None = None

    def initialOffset(self) -> Offset:
        return {"files": {}, "problem": None}

    def prepareForTriggerAvailableNow(self) -> None:
        self._last = self._listing()

    def read(self, start: Offset) -> tuple[Iterator[tuple[str, str]], Offset]:
        end = self._last or self._listing()
        end = {"files": start["files"] if end["problem"] else end["files"], "problem": end["problem"]}
        # Spark compares offsets as text.
        return (iter(()), start) if end == start else (self.readBetweenOffsets(start, end), end)

    def readBetweenOffsets(self, start: Offset, end: Offset) -> Iterator[tuple[str, str]]:
        changed = [
            (table, path)
            for table, stamps in end["files"].items()
            for path, stamp in stamps.items()
            if start["files"].get(table, {}).get(path) != stamp
        ]
        return iter([(PROBLEM, end["problem"])] if end["problem"] else changed)

    def _listing(self) -> Offset:
        try:
            return {"files": {table: self._stamps(table) for table in self._tables}, "problem": None}
        except (InputError, OSError) as error:
            return {"problem": str(error)}

    def _stamps(self, table: str) -> dict[str, str]:
        try:
            paths = find_table(self._folder, table, self._tables[table])
        except NoFiles:
            return {}
        return {str(path): stamp_of(path) for path in paths if path.stat().st_size}


class ChangedFiles(DataSource):
    def schema(self) -> str:
        return "table string, path string"

    def simpleStreamReader(self, schema: StructType) -> SimpleDataSourceStreamReader:
        return _Reader(Path(self.options["folder"]), json.loads(self.options["tables"]))
