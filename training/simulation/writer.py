"""Appends rows to one file a table, so that no table is ever whole in memory."""

from pathlib import Path
from typing import Literal, get_args

import polars as pl
import pyarrow.parquet as pq

FileFormat = Literal["csv", "parquet"]
FILE_FORMATS: tuple[str, ...] = get_args(FileFormat)


class TableWriter:
    def __init__(self, folder: Path, file_format: FileFormat) -> None:
        self._folder = folder
        self._file_format = file_format
        self._parquet_writers: dict[Path, pq.ParquetWriter] = {}

    def append(self, table: str, rows: pl.DataFrame) -> None:
        path = self._folder / f"{table}.{self._file_format}"
        if self._file_format == "csv":
            with path.open("ab") as file:
                rows.write_csv(file, include_header=file.tell() == 0, datetime_format="%Y-%m-%dT%H:%M:%S")
            return
        # Parquet has no string views, which are what Polars would otherwise hand over.
        arrow_rows = rows.to_arrow(compat_level=pl.CompatLevel.oldest())
        if path not in self._parquet_writers:
            self._parquet_writers[path] = pq.ParquetWriter(path, arrow_rows.schema, compression="zstd")
        self._parquet_writers[path].write_table(arrow_rows)

    def close(self) -> None:
        for writer in self._parquet_writers.values():
            writer.close()
