"""Finds the rows of `prescriptions` and `claims` that speak of mental health."""

from collections import Counter
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import polars as pl

from mhrisk.arrays import Flags, date_of, sorted_once
from mhrisk.codes import canonical_system, codes_in, is_drug_name
from mhrisk.errors import InputError
from mhrisk.reading.sources import find_table
from mhrisk.reading.table import TableReader
from mhrisk.study.claim_rows import CLAIM_COLUMNS, UNDATED, ClaimRows, claim_rows, not_reversed
from mhrisk.study.matching import IdMatcher, Matches
from mhrisk.study.participants import Participants
from mhrisk.study.survey import Study
from training.labels.code_lists import CodeLists, Match

_BARE_NUMBERS = "drug codes (NDC or RxNorm)"
_MATCH = {"name": pl.String, "evidence": pl.String, "kind": pl.String}
_SCHEMA = {"person": pl.Int32, "day": pl.Int64, "is_reversal": pl.Boolean, "claim_id": pl.String, **_MATCH}


@dataclass(frozen=True)
class Evidence:
    rows: pl.DataFrame  # person, day, name, evidence, kind
    has_rows: Flags  # of each person, whatever the rows say
    last_day: int | None


def read_evidence(study: Study, table: str, lists: CodeLists) -> Evidence | None:
    settings = study.settings.table(table)
    if not (paths := find_table(study.folder, table, settings.file)):
        return None
    reader = TableReader(table, paths, CLAIM_COLUMNS[table], settings, study.engine.open_files)
    report, matcher = reader.report, IdMatcher(study.participants, reader.report)
    study.reports.append(report)
    found, days, rows_by_system = [pl.DataFrame(schema=_SCHEMA)], set[int](), Counter[str]()
    for piece in study.engine.read(reader, partial(_read_piece, study.participants.for_reading, lists)):
        matcher.absorb(piece.matches)
        found += piece.found
        days |= piece.days
        rows_by_system += piece.rows_by_system
    matcher.finish()
    report.note(f"{matcher.matched_rows:,} of {report.read:,} rows match a participant")
    if days:
        report.first_date, report.last_date = date_of(min(days)), date_of(max(days))
    _check_systems(study, reader, lists, rows_by_system)
    return Evidence(not_reversed(pl.concat(found), "name").unique(), matcher.seen, max(days, default=None))


@dataclass(frozen=True)
class _Piece:
    matches: Matches
    found: list[pl.DataFrame]
    days: set[int]
    rows_by_system: Counter[str]


def _read_piece(participants: Participants, lists: CodeLists, reader: TableReader) -> _Piece:
    matcher, finder, found, days = IdMatcher(participants, reader.report), _Finder(lists), [], set[int]()
    evidence = pl.when(day=UNDATED).then(pl.lit("unclear")).otherwise("evidence").alias("evidence")
    for rows in reader.batches():
        claims = claim_rows(rows, reader.name, matcher.match)
        found.append(finder.matches(claims).with_columns(evidence).select(*_SCHEMA))
        days.update(sorted_once(claims.day[~claims.is_reversal]).tolist())
    return _Piece(matcher.matches, found, days - {UNDATED}, finder.rows_by_system)


class _Finder:
    def __init__(self, lists: CodeLists) -> None:
        self._lists = lists
        self.rows_by_system = Counter[str]()
        self._look_up = cache(self._look_up_once)

    def _look_up_once(self, system: str, code: str) -> tuple[str, Match | None]:
        """The system that the code is really in, and what it says."""
        if is_drug_name(system, code):
            return "drug", self._lists.match("drug", code)
        if system != "drug":
            return system, self._match_any(system, code)
        # An RxNorm id has at most seven digits; an NDC has ten or eleven, less any zeros that a spreadsheet ate.
        system = "rxnorm" if len(code.removesuffix(".0")) <= 7 and self._lists.covers("rxnorm") else "ndc"
        return system if self._lists.covers(system) else _BARE_NUMBERS, self._match_any(system, code)

    def _match_any(self, system: str, cell: str) -> Match | None:
        """pandas writes 90834 as 90834.0."""
        matches = (
            self._lists.match(system, code) or self._lists.match(system, code.removesuffix(".0"))
            for code in codes_in(cell)
        )
        return min(filter(None, matches), key=lambda match: match.evidence != "case", default=None)

    def matches(self, claims: ClaimRows) -> pl.DataFrame:
        found = [self._look_up(*code) for code in claims.codes]
        for (system, _), count in zip(found, np.bincount(claims.code).tolist(), strict=True):
            self.rows_by_system[system] += count
        matching = claims.take(np.flatnonzero(np.array([bool(match) for _, match in found], dtype=bool)[claims.code]))
        said = {key: pl.Series([getattr(match, key, None) for _, match in found], dtype=pl.String) for key in _MATCH}
        return matching.frame(**{key: values.gather(matching.code) for key, values in said.items()})


def _check_systems(study: Study, reader: TableReader, lists: CodeLists, rows_by_system: Counter[str]) -> None:
    ignored = set(map(canonical_system, study.settings.labels.ignore_systems))
    counts = Counter({system: rows for system, rows in rows_by_system.items() if system not in ignored})
    uncovered = Counter({s: rows for s, rows in counts.items() if s == _BARE_NUMBERS or not lists.covers(s)})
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
