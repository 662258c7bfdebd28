"""Finds the rows of `prescriptions` and `claims` that speak of mental health."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl

from mhrisk.arrays import NEVER, Flags, date_of
from mhrisk.errors import InputError
from mhrisk.names import header_key
from mhrisk.reading.cells import is_blank
from mhrisk.reading.rows import Rows
from mhrisk.reading.sources import find_table
from mhrisk.reading.table import ID, Column, TableReader
from mhrisk.study.matching import IdMatcher
from mhrisk.study.survey import Study
from training.labels.code_lists import CodeLists, Match, canonical_system

_REVERSAL = [
    Column("status", required=False, aliases=("claim_status",)),
    Column("reversed", required=False, aliases=("is_reversed", "reversal")),
    Column("quantity", required=False),
    Column("claim_id", required=False),
]
_COLUMNS = {
    "prescriptions": [ID, Column("filled_on", "date"), Column("drug"), Column("system", required=False), *_REVERSAL],
    "claims": [ID, Column("date", "date"), Column("code"), Column("system"), *_REVERSAL],
}
_REVERSED = ("reversed", "reversal", "void", "voided", "cancelled", "canceled", "enteredinerror")
_UNPAID = ("denied", "rejected")
_UNDATED = -NEVER
_BARE_NUMBERS = "drug codes (NDC or RxNorm)"
_MATCH = {"name": pl.String, "evidence": pl.String, "kind": pl.String}
_SCHEMA = {"person": pl.Int32, "day": pl.Int64, "net": pl.Int64, "claim": pl.String, **_MATCH}


@dataclass(frozen=True)
class Evidence:
    rows: pl.DataFrame  # person, day, name, evidence, kind
    has_rows: Flags  # of each person, whatever the rows say
    last_day: int | None


def read_evidence(study: Study, table: str, lists: CodeLists) -> Evidence | None:
    settings = study.settings.table(table)
    if not (paths := find_table(study.folder, table, settings.file)):
        return None
    reader = TableReader(table, paths, _COLUMNS[table], settings)
    report, matcher = reader.report, IdMatcher(study.participants, reader.report)
    study.reports.append(report)
    finder, found, days = _Finder(lists), [pl.DataFrame(schema=_SCHEMA)], set[int]()
    default_system = "drug" if table == "prescriptions" else ""
    for rows in reader.batches():
        codes = rows.text(_COLUMNS[table][2].name)
        rows.reject(codes == "", f"{_COLUMNS[table][2].name} is empty")
        systems = rows.apply(
            "system", lambda text: default_system if is_blank(text) else canonical_system(text), object
        )
        rows.reject(systems == "", "system is empty")
        person = matcher.match(rows)
        rows.skip(rows.apply("status", lambda text: header_key(text) in _UNPAID, bool), "denied or rejected")
        # A row with no real date is set aside, but its person can no longer pass for a control.
        matched, day = rows.usable.copy(), rows.dates(_COLUMNS[table][1].name)
        net, claim = (
            np.where(_is_reversal(rows), -1, 1),
            rows.apply("claim_id", lambda text: "" if is_blank(text) else text, object),
        )
        columns = {"person": person, "day": np.where(rows.usable, day, _UNDATED), "net": net, "claim": claim.tolist()}
        frame = pl.DataFrame(columns | {"system": systems.tolist(), "code": codes.tolist()}).filter(matched)
        evidence = pl.when(day=_UNDATED).then(pl.lit("unclear")).otherwise("evidence").alias("evidence")
        found.append(finder.matches(frame).with_columns(evidence).select(*_SCHEMA))
        rows.skip(net < 0, "reversed")
        report.used += int(rows.usable.sum())
        days.update(np.unique(day[rows.usable]).tolist())
    matcher.finish()
    report.note(f"{matcher.matched_rows:,} of {report.read:,} rows match a participant")
    if days:
        report.first_date, report.last_date = date_of(min(days)), date_of(max(days))
    finder.check_systems(study, reader)
    return Evidence(_not_reversed(pl.concat(found).unique()), matcher.seen, max(days, default=None))


def _is_reversal(rows: Rows) -> Flags:
    reversal: Flags = rows.apply("status", lambda text: header_key(text) in _REVERSED, bool)
    reversal |= rows.apply("reversed", lambda text: text.casefold() in ("1", "1.0", "true", "t", "yes", "y"), bool)
    reversal |= rows.apply("quantity", lambda text: text.startswith("-") and text[1:2].isdigit(), bool)
    return reversal


def _not_reversed(rows: pl.DataFrame) -> pl.DataFrame:
    """A reversal cancels one row of the same claim or, where there are no claim ids, of the same date."""
    claim = pl.when(pl.col("claim") != "").then("claim").otherwise(pl.col("day").cast(pl.String))
    return rows.filter((pl.col("net").sum().over("person", "name", claim) > 0) & (pl.col("net") > 0)).drop(
        "net", "claim"
    )


class _Finder:
    def __init__(self, lists: CodeLists) -> None:
        self._lists = lists
        self._rows_by_system = Counter[str]()
        self._look_up = cache(self._look_up_once)

    def _look_up_once(self, system: str, code: str) -> tuple[str, Match | None]:
        """The system that the code is really in, and what it says."""
        if system in ("drug", "rxnorm", "ndc") and any(map(str.isalpha, code)):
            return "drug", self._lists.match("drug", code)
        if system != "drug":
            return system, self._match_any(system, code)
        # An RxNorm id has at most seven digits; an NDC has ten or eleven, less any zeros that a spreadsheet ate.
        system = "rxnorm" if len(code.removesuffix(".0")) <= 7 and self._lists.covers("rxnorm") else "ndc"
        return system if self._lists.covers(system) else _BARE_NUMBERS, self._match_any(system, code)

    def _match_any(self, system: str, cell: str) -> Match | None:
        """A cell may hold several codes, and pandas writes 90834 as 90834.0."""
        codes = re.split(r"\s*(?:[;|]|,(?!\d\d?$))\s*", cell)
        matches = (
            self._lists.match(system, code) or self._lists.match(system, code.removesuffix(".0")) for code in codes
        )
        return min(filter(None, matches), key=lambda match: match.evidence != "case", default=None)

    def matches(self, rows: pl.DataFrame) -> pl.DataFrame:
        found = []
        for system, code, count in rows.group_by("system", "code").len().iter_rows():
            real_system, match = self._look_up(system, code)
            self._rows_by_system[real_system] += count
            if match:
                found.append((system, code, match.name, match.evidence, match.kind))
        schema = {"system": pl.String, "code": pl.String, **_MATCH}
        return rows.cast({"system": pl.String, "code": pl.String}).join(
            pl.DataFrame(found, schema, orient="row"), on=["system", "code"]
        )

    def check_systems(self, study: Study, reader: TableReader) -> None:
        ignored = set(map(canonical_system, study.settings.labels.ignore_systems))
        counts = Counter({system: rows for system, rows in self._rows_by_system.items() if system not in ignored})
        uncovered = Counter({s: rows for s, rows in counts.items() if s == _BARE_NUMBERS or not self._lists.covers(s)})
        if not uncovered:
            return
        names = ", ".join(sorted(system for system, _ in uncovered.most_common(5)))
        finding = f"{uncovered.total():,} of {counts.total():,} rows are in {names}, which no list covers"
        if uncovered.total() > counts.total() / 2:
            raise InputError(
                f"{reader.name}: {finding}, so cases would pass for controls. Add a list with labels.code_lists, "
                "or name systems that say nothing of mental health in labels.ignore_systems"
            )
        reader.report.note(finding)
