"""Opens one file of any supported format as a header and batches of uninterpreted cells."""

import itertools
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import orjson
import polars as pl

from mhrisk.errors import InputError
from mhrisk.reading import delimited
from mhrisk.reading.delimited import HEADER_SEARCH_ROWS, LINE, TOO_WIDE, best_header, open_text
from mhrisk.reading.spans import Span, parquet_spans, whole_file

_BATCH_ROWS = 500_000
_JSON_BATCH_ROWS = 50_000

Batches = Callable[[Sequence[int], Span | None], Iterator[pl.DataFrame]]


@dataclass(frozen=True)
class TableFile:
    path: Path
    header: list[str]
    _batches: Batches
    spans: Callable[[int], Iterable[Span]]  # of about so many bytes, where the format can be cut
    separator: str | None = None

    def batches(self, positions: Sequence[int], span: Span | None = None) -> Iterator[pl.DataFrame]:
        """Frames with LINE, TOO_WIDE and the columns at these places in the header, each named by its place."""
        with readable(self.path):
            yield from self._batches(sorted(set(positions)), span)


def open_file(path: Path, keys: Collection[str], encoding: str | None = None, sheet: str | None = None) -> TableFile:
    """The header is the first row that has the most of `keys` (see `header_key`); it is empty if no row has any."""
    with readable(path):
        match path.suffix.lower():
            case ".parquet":
                return _open_parquet(path)
            case ".xlsx":
                return _open_workbook(path, keys, sheet)
            case ".jsonl":
                return _open_json_lines(path, encoding)
        layout = delimited.find_layout(path, keys, encoding)
        return TableFile(path, layout.header, layout.batches, layout.spans, layout.separator)


@contextmanager
def readable(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise InputError(
            f'{path} is not in the expected encoding; save it as UTF-8, or set reading.encoding ("cp1252", "utf-16")'
        ) from None
    except (OSError, EOFError, zlib.error, pl.exceptions.PolarsError) as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else "it is damaged or cut short"
        raise InputError(f"{path} cannot be read: {cause}") from None


def _numbered(frame: pl.DataFrame, first: int) -> pl.DataFrame:
    return frame.with_row_index(LINE, first).with_columns(pl.lit(False).alias(TOO_WIDE))


def _open_parquet(path: Path) -> TableFile:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    def plain(name: str, column: Any) -> Any:
        kind = column.type
        if pa.types.is_nested(kind) or pa.types.is_duration(kind):
            raise InputError(f"{path}: the column {name} is a {type(kind).__name__}; expected text, numbers or dates")
        # Polars has no zone for an offset such as +05:30, but the text keeps it.
        is_offset = pa.types.is_timestamp(kind) and (kind.tz or "").startswith(("+", "-"))
        try:
            return column.cast(pa.string()) if is_offset or "binary" in str(kind) else column
        except pa.ArrowInvalid:
            raise InputError(f"{path}: the column {name} holds bytes; expected text") from None

    def batches(positions: Sequence[int], span: Span | None) -> Iterator[pl.DataFrame]:
        names = {str(position): header[position] for position in positions}
        first, groups = (span.first_line, [span.start]) if span else (1, None)
        try:
            with ParquetFile(path) as file:
                for batch in file.iter_batches(_BATCH_ROWS, groups, columns=[*names.values()]):
                    columns = [pl.Series(place, plain(name, batch[name])) for place, name in names.items()]
                    yield _numbered(pl.DataFrame(columns), first)
                    first += len(batch)
        except pa.ArrowException:
            raise EOFError from None

    try:
        with ParquetFile(path) as file:
            header: list[str] = file.schema_arrow.names
    except pa.ArrowException:
        raise EOFError from None
    return TableFile(path, header, batches, partial(parquet_spans, path))


def _open_workbook(path: Path, keys: Collection[str], sheet: str | None) -> TableFile:
    import fastexcel

    try:
        workbook = fastexcel.read_excel(path)
        sheets = {
            name: workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
            for name in workbook.sheet_names
            if sheet in (None, name)
        }
    except fastexcel.FastExcelError:
        raise InputError(f"{path} cannot be read: it is damaged, locked by a password or not an xlsx file") from None
    if not sheets:
        raise InputError(f"{path} has no sheet {sheet}; it has {', '.join(workbook.sheet_names)}")
    tops = {name: cells.head(HEADER_SEARCH_ROWS).fill_null("").rows() for name, cells in sheets.items()}
    headers = {name: best_header(rows, keys) for name, rows in tops.items()}
    most = max(matches for matches, _ in headers.values())
    name, *rivals = (name for name, (matches, _) in headers.items() if matches == most)
    if most and rivals:
        raise InputError(f"{path}: sheets {name} and {rivals[0]} both look like the table; set tables.NAME.sheet")
    row = headers[name][1]

    def batches(positions: Sequence[int], _: Span | None) -> Iterator[pl.DataFrame]:
        body = sheets[name].slice(row + 1).select(pl.nth(position).alias(str(position)) for position in positions)
        yield _numbered(body, row + 2)

    return TableFile(path, list(tops[name][row]) if most else [], batches, partial(whole_file, path))


def _json_objects(path: Path, encoding: str | None) -> Iterator[dict[str, Any]]:
    with open_text(path, encoding) as lines:
        for number, line in enumerate(lines, 1):
            try:
                record = orjson.loads(line) if line.strip() else {}
            except orjson.JSONDecodeError:
                record = None
            if not isinstance(record, dict):
                raise InputError(f"{path} line {number}: expected one JSON object on each line")
            yield record


def _open_json_lines(path: Path, encoding: str | None) -> TableFile:
    header = list(dict.fromkeys(key for record in _json_objects(path, encoding) for key in record))

    def batches(positions: Sequence[int], _: Span | None) -> Iterator[pl.DataFrame]:
        records, first = _json_objects(path, encoding), 1
        while batch := list(itertools.islice(records, _JSON_BATCH_ROWS)):
            cells = {str(place): [record.get(header[place]) for record in batch] for place in positions}
            text = {name: [None if cell is None else str(cell) for cell in column] for name, column in cells.items()}
            yield _numbered(pl.DataFrame(text, schema=dict.fromkeys(text, pl.String)), first)
            first += len(batch)

    return TableFile(path, header, batches, partial(whole_file, path))
