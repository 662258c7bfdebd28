"""What the sequence model says, as tables: for `mhrisk score`, and for pandas."""

from collections.abc import Callable
from datetime import date
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from mhrisk.arrays import NEVER, date_of, day_number
from mhrisk.code_sets import as_written
from mhrisk.errors import InputError
from mhrisk.frames import as_dates, as_series
from mhrisk.model.sequence_model import Attended, SequenceModel
from mhrisk.names import header_key
from mhrisk.reading.cells import distinct
from mhrisk.reading.rows import Rows
from mhrisk.sequence.claims import gather_claims
from mhrisk.sequence.timelines import Timelines
from mhrisk.study.claim_rows import CLAIM_COLUMNS, claim_rows
from mhrisk.windows import STATUSES

if TYPE_CHECKING:
    import pandas as pd

Table = Callable[[SequenceModel, pl.Series, Attended], pl.DataFrame]
_MOST_ATTENDED = 3


def score_table(model: SequenceModel, ids: pl.Series, found: Attended) -> pl.DataFrame:
    end = np.array([history.end for history in found.histories], dtype=np.int64)
    most = np.full((len(ids), _MOST_ATTENDED), None)
    for row in np.flatnonzero(found.status == 0):
        history, weights = found.histories[row], found.weights[row]
        for rank, place in enumerate(np.argsort(-weights, kind="stable")[:_MOST_ATTENDED]):
            day = date_of(history.end - history.ages[place])
            most[row, rank] = f"{as_written(history.tokens[place])} on {day} ({weights[place]:.0%})"
    return pl.DataFrame(
        [
            ids,
            as_dates("window_start", end - model.stored.question.history_days + 1),
            as_dates("window_end", end),
            pl.Series("status", STATUSES).gather(found.status),
            as_series("risk_score", found.risk_score),
            as_series("probability", found.probability),
            pl.Series("flagged", found.flagged).scatter(np.flatnonzero(found.status), None),
            *(as_series(f"attention_{rank + 1}", most[:, rank]) for rank in range(_MOST_ATTENDED)),
            pl.Series("records", [len(history.codes) for history in found.histories], pl.Int64),
            pl.Series("unknown_codes", [history.unknown for history in found.histories], pl.Int64),
        ]
    )


def attention_table(_: SequenceModel, ids: pl.Series, found: Attended) -> pl.DataFrame:
    """One row for each record that was read, oldest first."""
    scored = np.flatnonzero(found.status == 0)
    histories = found.histories[scored]
    tokens, place = distinct(pl.Series([token for each in histories for token in each.tokens], dtype=pl.String))
    return pl.DataFrame(
        [
            ids.gather(np.repeat(scored, [len(history.codes) for history in histories])),
            as_dates("date", np.concatenate([[], *(history.end - history.ages for history in histories)])),
            pl.Series("code", list(map(as_written, tokens)), pl.String).gather(place),
            pl.Series("attention", np.concatenate([[], *found.weights[scored]])),
        ]
    )


def in_pandas(table: Table, model: SequenceModel, frame: "pd.DataFrame", window_end: date | str) -> "pd.DataFrame":
    if not hasattr(frame, "columns"):
        raise InputError(f"expected a pandas DataFrame of claims, not a {type(frame).__name__}")
    labels, cells = {header_key(str(label)): label for label in frame.columns}, {}
    for column in CLAIM_COLUMNS["claims"]:
        if named := [frame[labels[key]] for key in map(header_key, (column.name, *column.aliases)) if key in labels]:
            cells[column.name] = named[0].astype(object).where(named[0].notna(), None).tolist()
        elif column.required:
            raise InputError(f"the frame of claims has no column {column.name}")
    try:
        end = day_number(date.fromisoformat(str(window_end)[:10]))
    except ValueError:
        raise InputError("window_end must be a date such as 2020-02-28") from None
    rows = Rows.in_memory("claims", cells)
    written, place = rows.identifiers()
    ids, person = np.unique(written, return_inverse=True)
    claims = gather_claims([claim_rows(rows, "claims", lambda _: person[place])], len(ids))
    for _, lines, reason in rows.report.faults():
        raise InputError(f"row {lines[0]} of the frame: {reason}")
    everyone, timelines = np.arange(len(ids)), Timelines(claims, model.rules)
    found = model.run(*model.inputs_of(timelines, everyone, np.full(len(ids), end), np.full(len(ids), NEVER)))
    result = table(model, pl.Series("participant_id", ids.tolist(), pl.String), found).to_pandas()
    return result.astype({"flagged": "boolean"} if "flagged" in result else {})
