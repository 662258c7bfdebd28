"""Where a table's imported rows are kept, and what the table already holds for the same people."""

import hashlib
import io
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from mhrisk.errors import InputError
from mhrisk.importing.changes import Changes, encoded, with_escapes
from mhrisk.names import header_key
from mhrisk.reading.dates import DateStyle
from mhrisk.reading.delimited import open_text
from mhrisk.reading.files import readable
from mhrisk.reading.rows import Rows
from mhrisk.reading.sources import imported_folder, own_files
from mhrisk.reading.table import ID, Column, TableReader
from mhrisk.settings import Settings, TableSettings


def refuse_unsafe_settings(table: str, settings: TableSettings, columns: Collection[str]) -> None:
    """The study's settings for a table apply to the imported rows too, so they must not change their meaning."""
    if not DateStyle(lambda: False, settings.date_format).reads_iso:
        raise InputError(f"cannot import into {table}: the study's date_format would misread year-month-day dates")
    keys = set(map(header_key, columns))
    for ours, theirs in settings.columns.items():
        if set(map(header_key, theirs)) <= keys and list(map(header_key, theirs)) != [header_key(ours)]:
            raise InputError(
                f"cannot import into {table}: tables.{table}.columns.{ours} gives the imported column {theirs[0]} "
                "another meaning; rename that column in your own file"
            )


class Shelf:
    """People are spread over a fixed number of files by a hash of their id.

    So an import rewrites only a small part of a large study, the files stay few, and no id becomes a path.
    """

    def __init__(self, study: Path, table: str, settings: Settings) -> None:
        self.table, self.settings = table, settings.table(table)
        self._study, self._folder = study, imported_folder(study, table)
        self._hash_digits = 2 if table == "glucose" else 1

    def _file_of(self, participant: str) -> Path:
        return self._folder / f"part-{hashlib.sha256(participant.encode()).hexdigest()[: self._hash_digits]}.csv"

    def imported_rows(self, ids: Collection[str], columns: Sequence[Column]) -> Iterator[Rows]:
        paths = sorted(path for path in set(map(self._file_of, ids)) if path.exists())
        return self._rows(paths, ids, columns, TableSettings(encoding=self.settings.encoding))

    def users_rows(self, ids: Collection[str], columns: Sequence[Column]) -> Iterator[Rows]:
        paths = own_files(self._study, self.table, self.settings.file)
        paths = [path for path in paths if not (path.parent == self._folder and path.name.startswith("part-"))]
        # The study may map columns that are not needed here.
        keys = {header_key(column.name) for column in (ID, *columns)}
        needed = {
            setting: {
                name: value for name, value in getattr(self.settings, setting).items() if header_key(name) in keys
            }
            for setting in ("columns", "recode")
        }
        return self._rows(paths, ids, columns, self.settings.model_copy(update=needed))

    def _rows(
        self, paths: Sequence[Path], ids: Collection[str], columns: Sequence[Column], settings: TableSettings
    ) -> Iterator[Rows]:
        for rows in TableReader(self.table, paths, [ID, *columns], settings).batches() if paths else ():
            found, id_of_row = rows.identifiers()
            wanted = np.array([participant in ids for participant in found])[id_of_row] & rows.usable
            if wanted.any():
                cells = {name: pl.Series(column).filter(wanted) for name, column in rows.cells.items()}
                yield replace(rows, cells=cells, lines=rows.lines[wanted])

    def with_rows(self, rows: pl.DataFrame) -> Changes:
        """The files as they will be with these rows of text. Sorted, so that the order of imports leaves no trace."""
        refuse_unsafe_settings(self.table, self.settings, rows.columns)
        files = {participant: self._file_of(participant).name for participant in rows[ID.name].unique()}
        file_of_row = rows[ID.name].replace_strict(files, return_dtype=pl.String).alias("_file")
        cells = with_escapes(rows).with_columns(pl.all().replace("", None))
        changes = {}
        for (name,), added in (
            cells.hstack([file_of_row]).partition_by("_file", as_dict=True, include_key=False).items()
        ):
            path = self._folder / str(name)
            table = pl.concat([self._cells_in(path), added], how="diagonal") if path.exists() else added
            changes[path] = encoded(table.sort(table.columns).write_csv(), self.settings.encoding, path)
        return changes

    def _cells_in(self, path: Path) -> pl.DataFrame:
        with readable(path), open_text(path, self.settings.encoding) as file:
            cells = pl.read_csv(io.StringIO(file.read()), infer_schema=False)
        if cells.columns[0] != ID.name:
            raise InputError(
                f"{path} has been saved in another form; rename it, so that the import can start a new one"
            )
        return cells
