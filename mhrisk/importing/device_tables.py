"""Opens a device's CSV file or workbook, and recognises it by its header."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from mhrisk.errors import InputError
from mhrisk.importing.export import Export
from mhrisk.names import header_key
from mhrisk.reading.files import open_file
from mhrisk.reading.rows import Rows
from mhrisk.reading.table import Column, Kind, TableReader
from mhrisk.settings import ReadingSettings, TableSettings

Headers = Mapping[str, str]  # the file's own header for each field that it has


@dataclass(frozen=True)
class Field:
    name: str
    pattern: str  # of the whole `header_key`
    kind: Kind = "text"


@dataclass(frozen=True)
class DeviceFormat:
    name: str
    landmarks: Sequence[str]  # header keys that mark the header row
    fields: Sequence[Field]
    is_complete: Callable[[Headers], bool]
    read: Callable[[Rows, Headers], pl.DataFrame]

    def headers_in(self, row: Sequence[str]) -> Headers:
        return {
            field.name: header
            for field in self.fields
            for header in reversed(row)
            if re.fullmatch(field.pattern, header_key(header))
        }


def read_device_table(path: Path, formats: Sequence[DeviceFormat], options: ReadingSettings) -> Export | None:
    """Every sheet that holds an export is read, since Tidepool gives each kind of reading its own."""
    export = None
    landmarks = {key for device in formats for key in device.landmarks}
    sheets = _sheet_names(path)
    for sheet in sheets:
        row = open_file(path, landmarks, options.encoding, sheet).header
        if device := next((device for device in formats if device.is_complete(device.headers_in(row))), None):
            export = export or Export(str(path), device.name)
            headers = device.headers_in(row)
            settings = TableSettings(
                encoding=options.encoding,
                date_format=options.date_format,
                sheet=sheet,
                columns={name: [header] for name, header in headers.items()},
            )
            columns = [Column(field.name, field.kind) for field in device.fields if field.name in headers]
            reader = TableReader("glucose", [path], columns, settings)
            reader.report = export.report("glucose")
            reader.report.files = [f"{path} sheet {sheet}" if len(sheets) > 1 else str(path)]
            for rows in reader.batches():
                _refuse_half_converted_dates(rows)
                export.add("glucose", device.read(rows, headers))
    return export


def _sheet_names(path: Path) -> Sequence[str | None]:
    if path.suffix.lower() != ".xlsx":
        return [None]
    import fastexcel

    try:
        return fastexcel.read_excel(path).sheet_names
    except fastexcel.FastExcelError:
        raise InputError(f"{path} cannot be read: it is damaged, locked by a password or not an xlsx file") from None


def _refuse_half_converted_dates(rows: Rows) -> None:
    """A spreadsheet in another locale swaps day and month where it can, and leaves the other dates as text."""
    cells = rows.cells.get("timestamp")
    if not isinstance(cells, pl.Series) or cells.dtype != pl.String:
        return
    converted = cells.str.extract(r"^\d{4}-\d\d-(\d\d)").drop_nulls().cast(pl.Int8)
    as_text = cells.str.extract_groups(r"^(\d\d?)[-/.](\d\d?)[-/.]\d\d").struct.unnest().drop_nulls().cast(pl.Int8)
    if len(converted) and len(as_text) and (converted <= 12).all() and (as_text.max_horizontal() > 12).all():
        raise InputError(
            f"{rows.file}: a spreadsheet has converted only the dates whose day is 12 or less, and has probably "
            "swapped their day and month; import the file as it was downloaded"
        )
