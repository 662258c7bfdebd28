"""What the rows of `prescriptions` and `claims` mean. Labels and the sequence model both read them through here."""

from collections.abc import Callable

import numpy as np
import polars as pl

from mhrisk.arrays import NEVER, Flags, Integers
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


def claim_rows(rows: Rows, table: str, match: Callable[[Rows], Integers]) -> pl.DataFrame:
    """`person`, `day`, `system`, `code`, `claim`, and `net`, which is -1 for a reversal.

    A row with no real date is set aside, but is still given, as UNDATED: its person cannot pass for a control.
    """
    _, date, code, *_ = (column.name for column in CLAIM_COLUMNS[table])
    default_system = "drug" if table == "prescriptions" else ""
    codes = rows.strings(code, str)
    rows.reject((codes == "").to_numpy(), f"{code} is empty")
    systems = rows.strings("system", lambda text: default_system if is_blank(text) else canonical_system(text))
    rows.reject((systems == "").to_numpy(), "system is empty")
    person = match(rows)
    rows.skip(rows.apply("status", lambda text: header_key(text) in _UNPAID, bool), "denied or rejected")
    matched, day, is_reversal = rows.usable.copy(), rows.dates(date), _is_reversal(rows)
    columns = {
        "person": person.astype(np.int32),
        "day": np.where(rows.usable, day, UNDATED),
        "system": systems,
        "code": codes,
        "claim": rows.strings("claim_id", lambda text: "" if is_blank(text) else text),
        "net": np.where(is_reversal, -1, 1).astype(np.int8),
    }
    rows.skip(is_reversal, "reversed")
    rows.report.used += int(rows.usable.sum())
    return pl.DataFrame(columns).filter(matched)


def _is_reversal(rows: Rows) -> Flags:
    reversal: Flags = rows.apply("status", lambda text: header_key(text) in _REVERSED, bool)
    reversal |= rows.apply("reversed", lambda text: text.casefold() in ("1", "1.0", "true", "t", "yes", "y"), bool)
    reversal |= rows.apply("quantity", lambda text: text.startswith("-") and text[1:2].isdigit(), bool)
    return reversal


def not_reversed(rows: pl.DataFrame, what: str) -> pl.DataFrame:
    """A reversal cancels one row of the same claim or, where there are no claim ids, of the same date.

    `what` is the column that says what was claimed.
    """
    if (rows["net"] < 0).any():
        claim = pl.when(pl.col("claim") != "").then("claim").otherwise(pl.col("day").cast(pl.String))
        stands = (pl.col("net").sum().over("person", what, claim) > 0) & (pl.col("net") > 0)
        rows = rows.unique(maintain_order=True).filter(stands)
    return rows.drop("net", "claim")
