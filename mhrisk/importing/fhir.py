"""Reads FHIR R4 bundles and NDJSON, and follows the references between resources."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import polars as pl

from mhrisk.importing import fhir_resources as resources
from mhrisk.importing.export import Export
from mhrisk.importing.fhir_resources import Cells
from mhrisk.importing.json_files import Json, Record, objects_at, text_at
from mhrisk.importing.options import is_usable_id
from mhrisk.importing.records import CODED_COLUMNS, coded_records, glucose_readings

Target = TypeVar("Target")
_TABLES = {
    "Observation": "glucose",
    "MedicationRequest": "prescriptions",
    "MedicationDispense": "prescriptions",
    "Condition": "claims",
}
_TYPE_AND_ID = re.compile(r"(?:^|/)([A-Z][A-Za-z]+/[^/]+)(?:/_history/[^/]+)?$")


def _key(reference: str) -> str:
    """One spelling for a relative, an absolute and a versioned reference."""
    match = _TYPE_AND_ID.search(reference)
    return match[1] if match and "?" not in reference else reference


class _Index(Generic[Target]):
    """A bundle's own entries come first, since two bundles may use one `urn:uuid` for different things."""

    def __init__(self) -> None:
        self._targets: dict[tuple[int | None, str], Target] = {}

    def add(self, document: int, references: Iterable[str], target: Target) -> None:
        for reference in filter(None, references):
            self._targets[document, _key(reference)] = self._targets[None, _key(reference)] = target

    def find(self, document: int, reference: str) -> Target | None:
        return self._targets.get((document, _key(reference)), self._targets.get((None, _key(reference))))


@dataclass(slots=True)
class _Pending:
    """A row whose references can be followed only once every file has been read."""

    document: int
    place: int
    cells: Cells
    subject: str
    encounter: str
    medicine: str


class FhirReader:
    def __init__(self) -> None:
        self.files: list[str] = []
        self._export = Export("FHIR", "FHIR", names_participants=True)
        self._patients, self._medicines, self._visit_dates = _Index[str](), _Index[Cells](), _Index[str]()
        self._pending: defaultdict[tuple[str, str, bool], list[_Pending]] = defaultdict(list)
        self._document = 0

    def read(self, file: str, records: Iterable[Record]) -> None:
        self.files.append(file)
        count = 0
        for record in records:
            self._document += 1
            for url, resource in _entries(record.content, ""):
                count += 1
                kind = resources.type_of(resource)
                self._index(kind, url, resource)
                if not kind:
                    self._export.leave_out("glucose", "a resource of another type")
                elif table := _TABLES.get(kind):
                    place = record.place if record.is_line else count
                    self._pending[table, file, record.is_line] += self._rows_of(table, resource, place)

    def _index(self, kind: str, url: str, resource: Json) -> None:
        own_id = text_at(resource, "id")
        references = [url, f"{kind}/{own_id}" if own_id else ""]
        if kind == "Patient" and is_usable_id(participant := own_id or re.split(r"[:/]", url)[-1]):
            references += map(_by_identifier, objects_at(resource, "identifier"))
            self._patients.add(self._document, references, participant)
            self._export.people.setdefault(participant, {}).update(resources.patient_attributes(resource))
        elif kind == "Medication" and (medicine := resources.medicine_cells(resource.get("code"))):
            self._medicines.add(self._document, references, medicine)
        elif kind == "Encounter":
            self._visit_dates.add(self._document, references, resources.date_of_resource(resource))

    def _rows_of(self, table: str, resource: Json, place: int) -> list[_Pending]:
        medicine = ""
        if table == "glucose":
            found = list(resources.glucose_cells(resource))
        elif table == "claims":
            found = resources.diagnosis_cells(resource)
        else:
            cells, medicine = _medicine(resource)
            found = [cells]
        absent = "an Observation with no blood glucose" if table == "glucose" else "a Condition with no code"
        if reason := resources.reason_to_leave_out(resource) if found else absent:
            self._export.leave_out(table, reason)
            return []
        date = {_date_column(table): resources.date_of_resource(resource)}
        subject = text_at(resource, "subject", "reference") or text_at(resource, "patient", "reference")
        subject = subject or _by_identifier(objects_at(resource, "subject", "identifier"))
        # A reading's time cannot be borrowed from its visit.
        visit = "" if table == "glucose" else text_at([resource.get("encounter"), resource.get("context")], "reference")
        return [_Pending(self._document, place, cells | date, subject, visit, medicine) for cells in found]

    def finish(self, date_format: str | None) -> Export:
        export = self._export
        export.source = self.files[0] + (f" and {len(self.files) - 1:,} more" if len(self.files) > 1 else "")
        for (table, file, are_lines), pending in self._pending.items():
            if not pending:
                continue
            cells = pl.DataFrame([self._resolved(row, _date_column(table)) for row in pending]).to_dict()
            places = [row.place for row in pending]
            rows = export.rows(table, file, cells, places, are_lines=are_lines, date_format=date_format)
            rows.reject(rows.text("participant_id") == "", "its subject is not a Patient that can be found")
            if table == "glucose":
                columns = (rows.text(name) for name in ("value", "unit", "kind"))
                export.add(table, glucose_readings(rows, rows.timestamps("timestamp"), *columns))
            else:
                unfound = np.array([bool(row.medicine) for row in pending]) & (rows.text("drug") == "")
                rows.reject(unfound, "its Medication is in none of these files; import them together")
                export.add(table, coded_records(rows, table))
        return export

    def _resolved(self, row: _Pending, date_column: str) -> Cells:
        named = _key(row.subject).removeprefix("Patient/") if _key(row.subject).startswith("Patient/") else ""
        participant = self._patients.find(row.document, row.subject) or (named if is_usable_id(named) else "")
        date = row.cells[date_column] or self._visit_dates.find(row.document, row.encounter) or ""
        medicine = self._medicines.find(row.document, row.medicine) or {}
        return row.cells | medicine | {"participant_id": participant, date_column: date}


def _date_column(table: str) -> str:
    return CODED_COLUMNS[table][0] if table in CODED_COLUMNS else "timestamp"


def _by_identifier(identifier: object) -> str:
    value = text_at(identifier, "value")
    return value and f"Patient?identifier={text_at(identifier, 'system')}|{value}"


def _entries(resource: Json, url: str) -> Iterator[tuple[str, Json]]:
    """Each resource with its full URL. A bundle may hold bundles."""
    if resources.type_of(resource) != "Bundle":
        yield url, resource
        return
    for entry in objects_at(resource, "entry"):
        for inner in objects_at(entry, "resource"):
            yield from _entries(inner, text_at(entry, "fullUrl"))


def _medicine(resource: Json) -> tuple[Cells, str]:
    """The medicine as far as the resource itself names it, and the reference that may name it better."""
    reference = text_at(resource, "medicationReference", "reference")
    contained = [inner for inner in objects_at(resource, "contained") if f"#{text_at(inner, 'id')}" == reference]
    concepts = [resource.get("medicationCodeableConcept"), *objects_at(contained, "code")]
    shown = {"drug": text_at(resource, "medicationReference", "display"), "system": ""}
    return next(filter(None, map(resources.medicine_cells, concepts)), shown), reference
