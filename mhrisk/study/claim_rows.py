"""What the rows of `prescriptions` and `claims` mean. Labels and the sequence model both read them through here."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from mhrisk.arrays import NEVER, Flags, Integers, sorted_once
from mhrisk.codes import canonical_system
from mhrisk.names import header_key
from mhrisk.reading.cells import is_blank
from mhrisk.reading.rows import Rows
from mhrisk.reading.table import ID, Column

_REVERSAL = [
    Column("status", required=False, aliases=("claim_status",)),
    Column("reversed", required=False, aliases=("is_reversed", "reversal")),
    Column("quantity", required=False),
    Column("claim_id", required=False),
]
CLAIM_COLUMNS = {
    "prescriptions": [ID, Column("filled_on", "date"), Column("drug"), Column("system", required=False), *_REVERSAL],
    "claims": [ID, Column("date", "date"), Column("code"), Column("system"), *_REVERSAL],
}
UNDATED = -NEVER
_REVERSED = ("reversed", "reversal", "void", "voided", "cancelled", "canceled", "enteredinerror")
_UNPAID = ("denied", "rejected")


@dataclass(frozen=True)
class ClaimRows:
    """A row with no real date is set aside, but is still here, as UNDATED: its person cannot pass for a control."""

    codes: list[tuple[str, str]]  # each distinct system, in one spelling, and code as written
    code: Integers  # of each row, into `codes`
    person: Integers
    day: Integers
    is_reversal: Flags
    claim_id: pl.Series | None

    def take(self, rows: Integers) -> "ClaimRows":
        columns = self.code[rows], self.person[rows], self.day[rows], self.is_reversal[rows]
        return ClaimRows(self.codes, *columns, None if self.claim_id is None else self.claim_id.gather(rows))

    def frame(self, **more: Any) -> pl.DataFrame:
        """As `not_reversed` takes it."""
        rows = pl.DataFrame({"person": self.person, "day": self.day, "is_reversal": self.is_reversal, **more})
        return rows.with_columns(claim_id=pl.lit("") if self.claim_id is None else self.claim_id)


def claim_rows(rows: Rows, table: str, match: Callable[[Rows], Integers]) -> ClaimRows:
    _, date, name, *_ = (column.name for column in CLAIM_COLUMNS[table])
    (codes, code), (systems, system) = rows.texts(name), rows.texts("system")
    default_system = "drug" if table == "prescriptions" else ""
    systems = [default_system if is_blank(text) else canonical_system(text) for text in systems]
    rows.reject(np.array([not text for text in codes], dtype=bool)[code], f"{name} is empty")
    rows.reject(np.array([not text for text in systems], dtype=bool)[system], "system is empty")
    person = match(rows).astype(np.int32)
    rows.skip(rows.apply("status", lambda text: header_key(text) in _UNPAID, bool), "denied or rejected")
    matched, day, is_reversal = np.flatnonzero(rows.usable), rows.dates(date), _is_reversal(rows)
    day, pair = np.where(rows.usable, day, UNDATED), system * len(codes) + code
    rows.skip(is_reversal, "reversed")
    rows.report.used += int(rows.usable.sum())
    pairs, claim_id = sorted_once(pair[matched]), None
    if "claim_id" in rows.cells:
        ids, place = rows.texts("claim_id")
        claim_id = pl.Series(["" if is_blank(text) else text for text in ids], dtype=pl.String).gather(place)
    written = [(systems[each // len(codes)], codes[each % len(codes)]) for each in pairs.tolist()]
    return ClaimRows(written, np.searchsorted(pairs, pair), person, day, is_reversal, claim_id).take(matched)


def _is_reversal(rows: Rows) -> Flags:
    reversal: Flags = rows.apply("status", lambda text: header_key(text) in _REVERSED, bool)
    reversal |= rows.apply("reversed", lambda text: text.casefold() in ("1", "1.0", "true", "t", "yes", "y"), bool)
    reversal |= rows.apply("quantity", lambda text: text.startswith("-") and text[1:2].isdigit(), bool)
    return reversal


def not_reversed(rows: pl.DataFrame, what: str) -> pl.DataFrame:
    """A reversal cancels one row of the same claim or, where there are no claim ids, of the same date.

    `what` is the column that says what was claimed.
    """
    if rows["is_reversal"].any():
        claim = pl.when(pl.col("claim_id") != "").then("claim_id").otherwise(pl.col("day").cast(pl.String))
        net = (1 - 2 * pl.col("is_reversal").cast(pl.Int32)).sum().over("person", what, claim)
        rows = rows.unique(maintain_order=True).filter(net > 0, ~pl.col("is_reversal"))
    return rows.drop("is_reversal", "claim_id")
