"""Decides from its content what each file is, and reads it."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from mhrisk.errors import InputError
from mhrisk.importing import nightscout, tidepool
from mhrisk.importing.device_tables import read_device_table
from mhrisk.importing.dexcom import DEXCOM
from mhrisk.importing.export import Export
from mhrisk.importing.fhir import FhirReader
from mhrisk.importing.json_files import Record, is_json, json_records, text_column
from mhrisk.importing.libreview import LIBREVIEW
from mhrisk.importing.meds import read_meds
from mhrisk.reading.files import readable
from mhrisk.settings import ReadingSettings

_KNOWN = "Dexcom Clarity, LibreView or Tidepool (CSV or xlsx), Tidepool or Nightscout (JSON), FHIR R4 (JSON), or MEDS"
_PARQUET, _ZIP, _OLD_WORKBOOK, _PDF = b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"%PDF"
_OTHER_CONTAINERS = {
    _ZIP: "a zip archive or a workbook; unzip it, or end a workbook's name in .xlsx",
    _OLD_WORKBOOK: "an old or locked Excel workbook; save it as .xlsx, with no password",
    _PDF: "a PDF report; export the readings as CSV",
}


def read_exports(paths: Sequence[Path], options: ReadingSettings) -> list[Export]:
    """FHIR files are read together, because one may refer to a patient or a medicine in another."""
    exports, fhir, shards = [], FhirReader(), []
    for path in dict.fromkeys(file for given in paths for file in _files_at(given)):
        with readable(path), path.open("rb") as file:
            start = file.read(4)
        is_workbook = path.suffix.lower() == ".xlsx"
        if start == _PARQUET:
            shards.append(path)
        elif start in _OTHER_CONTAINERS and not is_workbook:
            raise InputError(f"{path} is {_OTHER_CONTAINERS[start]}")
        elif not is_workbook and is_json(path, options.encoding):
            records = json_records(path, options.encoding)
            first = list(itertools.islice(records, 1))
            if first and "resourceType" in first[0].content:
                fhir.read(str(path), itertools.chain(first, records))
            else:
                exports.append(_read_device_json(path, [*first, *records], options))
        elif export := read_device_table(path, (DEXCOM, LIBREVIEW, tidepool.TIDEPOOL), options):
            exports.append(export)
        else:
            raise _unknown(path)
    exports += [fhir.finish(options.date_format)] if fhir.files else []
    exports += [read_meds(shards)] if shards else []
    for export in exports:
        export.check()
    return exports


def _unknown(path: Path) -> InputError:
    # Nothing of the file is quoted, since its first rows may hold a name.
    cause = "is empty" if not path.stat().st_size else "is not in a format that can be imported"
    return InputError(f"{path} {cause}; expected {_KNOWN}")


def _files_at(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if not path.is_dir():
        return [path]
    with readable(path):
        files = list(_visible_files(path))
    shards = [file for file in files if file.suffix == ".parquet" and "metadata" not in file.relative_to(path).parts]
    # Beside its shards, a MEDS data set may hold labels and the steps that made it.
    if not (files := [file for file in shards if file.is_relative_to(path / "data")] or shards or files):
        raise InputError(f"{path} holds no file")
    return files


def _visible_files(folder: Path) -> Iterator[Path]:
    for entry in sorted(folder.iterdir()):
        if not entry.name.lower().startswith((".", "_", "~$", "readme", "thumbs.db", "desktop.ini")):
            yield from _visible_files(entry) if entry.is_dir() else [entry]


def _read_device_json(path: Path, records: list[Record], options: ReadingSettings) -> Export:
    if not records:
        raise InputError(f"{path} holds no glucose reading: its list is empty")
    keys = {key for record in records for key in record.content}
    is_nightscout = bool(keys & {"sgv", "mbg", "dateString"})
    if not is_nightscout and not ("type" in keys and keys & {"time", "deviceTime"}):
        raise _unknown(path)
    export = Export(str(path), "Nightscout" if is_nightscout else "Tidepool")
    fields = nightscout.JSON_KEYS if is_nightscout else tidepool.JSON_KEYS
    headers = {name: key for name, key in fields.items() if key in keys}
    cells = {name: text_column(record.content.get(key) for record in records) for name, key in headers.items()}
    places = [record.place for record in records]
    rows = export.rows(
        "glucose", str(path), cells, places, are_lines=records[0].is_line, date_format=options.date_format
    )
    export.add("glucose", nightscout.read_nightscout(rows) if is_nightscout else tidepool.read_tidepool(rows, headers))
    return export
