"""The optional `coverage` table: whose pharmacy and claims data is held, and when."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from mhrisk.arrays import NEVER, Flags, Integers, person_day_key
from mhrisk.errors import InputError
from mhrisk.names import header_key
from mhrisk.reading.sources import find_table
from mhrisk.reading.table import ID, Column, TableReader
from mhrisk.study.matching import IdMatcher
from mhrisk.study.survey import Study

_COLUMNS = [
    ID,
    Column(
        "starts_on", "date", required=False, aliases=("start", "start_date", "from", "covered_from", "coverage_start")
    ),
    Column(
        "ends_on",
        "date",
        required=False,
        aliases=("end", "end_date", "to", "covered_to", "covered_until", "coverage_end"),
    ),
    Column("source", required=False),
]
_SOURCES = {
    "prescriptions": ("", "both", "pharmacy", "prescriptions", "rx"),
    "claims": ("", "both", "claims", "medical"),
}


@dataclass(frozen=True)
class Coverage:
    """Sorted spans that neither touch nor overlap, as `person_day_key`s."""

    starts: Integers
    ends: Integers

    def _end_of_span_started_by(self, person: Integers, day: Integers) -> Integers:
        started = np.searchsorted(self.starts, person_day_key(person, day), side="right")
        return np.append(-(2**62), self.ends)[started]

    def overlaps(self, person: Integers, first: Integers, last: Integers) -> Flags:
        return self._end_of_span_started_by(person, last) >= person_day_key(person, first)

    def unbroken_until(self, person: Integers, day: Integers) -> Integers:
        """The last date of the span that holds this one; an earlier date where none does."""
        days_left = self._end_of_span_started_by(person, day) - person_day_key(person, day)
        return np.asarray(day + np.maximum(days_left, -1))

    def spans(self, person: Integers, first: Integers, last: Integers) -> Flags:
        return self._end_of_span_started_by(person, first) >= person_day_key(person, last)


def read_coverage(study: Study, tables: Collection[str]) -> Coverage | None:
    """Coverage by any of the label tables that the study has."""
    settings = study.settings.table("coverage")
    if not (paths := find_table(study.folder, "coverage", settings.file)):
        return None
    reader = TableReader("coverage", paths, _COLUMNS, settings)
    study.reports.append(reader.report)
    reader.check_columns()
    if reader.report.ignored_columns and not (reader.has("starts_on") and reader.has("ends_on")):
        raise InputError(
            f"{reader.report.files[0]} lacks starts_on or ends_on, and has {', '.join(reader.report.ignored_columns)}; "
            "map its dates with tables.coverage.columns, or remove the other columns"
        )
    matcher = IdMatcher(study.participants, reader.report)
    held = {name for table in tables for name in _SOURCES[table]}
    spans: list[Integers] = [np.empty((2, 0), dtype=np.int64)]
    for rows in reader.batches():
        start, end = rows.dates("starts_on", required=False), rows.dates("ends_on", required=False)
        start[start == NEVER] = -NEVER
        rows.reject(end < start, "ends_on is before starts_on")
        known = rows.apply("source", lambda text: any(header_key(text) in names for names in _SOURCES.values()), bool)
        rows.reject(~known, "source is not pharmacy, claims or both")
        person = matcher.match(rows)
        rows.skip(~rows.apply("source", lambda text: header_key(text) in held, bool), "covers a table that is absent")
        spans.append(np.stack([person_day_key(person, start), person_day_key(person, end)])[:, rows.usable])
    matcher.finish()
    starts, ends = np.hstack(spans)
    reader.report.used = len(starts)
    starts, ends = np.sort(starts), np.sort(ends)
    breaks = np.flatnonzero(starts[1:] > ends[:-1] + 1)
    return Coverage(np.append(starts[:1], starts[breaks + 1]), np.append(ends[breaks], ends[-1:]))
