"""Reads a study's `claims` table for the sequence model."""

from collections import Counter
from datetime import date

import numpy as np

from mhrisk.arrays import date_of, day_number
from mhrisk.errors import InputError
from mhrisk.privacy import FEWEST_PEOPLE
from mhrisk.reading.sources import find_table
from mhrisk.reading.table import TableReader
from mhrisk.sequence.claims import Claims, gather_claims
from mhrisk.study.as_of import newest_day
from mhrisk.study.claim_rows import CLAIM_COLUMNS, claim_rows
from mhrisk.study.matching import IdMatcher
from mhrisk.study.streams import count_days
from mhrisk.study.survey import Study

_DAYS_BEFORE_A_STRAY = 14


def read_claims(study: Study) -> tuple[Claims, int]:
    """The claims, and the date that they speak of."""
    settings = study.settings.table("claims")
    if not (paths := find_table(study.folder, "claims", settings.file)):
        raise InputError(f"the sequence model reads a claims table, which {study.folder} lacks")
    reader = TableReader("claims", paths, CLAIM_COLUMNS["claims"], settings)
    report, matcher = reader.report, IdMatcher(study.participants, reader.report)
    study.reports.append(report)
    claims = gather_claims(
        (claim_rows(rows, "claims", matcher.match) for rows in reader.batches()), len(study.participants)
    )
    matcher.finish()
    if not (on_day := Counter(count_days(claims.day[claims.is_dated]))):
        raise InputError("claims has no usable row")

    def are_real(after: int, until: int) -> bool:
        people = np.unique(claims.person[(claims.day > after) & (claims.day <= until)])
        is_widespread = len(people) >= FEWEST_PEOPLE and not after <= day_number(date.today()) < until
        enrolled = study.participants.enrolled[people]
        return is_widespread or bool(((enrolled > after) & (enrolled <= until)).any())

    fixed = study.settings.windows.as_of
    as_of = day_number(fixed) if fixed else newest_day(on_day, _DAYS_BEFORE_A_STRAY, are_real)
    if later := sum(count for day, count in on_day.items() if day > as_of):
        report.note(f"{later:,} claims after {date_of(as_of)} are not used (windows.as_of overrides that date)")
    report.first_date, report.last_date = date_of(min(on_day)), date_of(max(on_day))
    return claims, as_of
