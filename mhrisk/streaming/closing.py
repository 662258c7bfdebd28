"""Scores the windows that have just closed, as `mhrisk score` would from the records kept, and forgets old records."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from mhrisk.arrays import Flags
from mhrisk.features import over_features, study_windows
from mhrisk.model.window_model import WindowModel
from mhrisk.outreach.window_rows import WindowRows, with_provenance
from mhrisk.streaming.checkpoint import FORGOTTEN, Checkpoint
from mhrisk.streaming.intake import look_at
from mhrisk.study.streams import wrong_meters
from mhrisk.study.survey import Study


def in_the_wrong_unit(study: Study) -> Flags:
    """People whose meters showed as wrong only over several files, when those could no longer be refused."""
    wrong = np.zeros(len(study.participants), dtype=bool)
    if "glucose" in study.streams and not study.settings.glucose.unit:
        wrong[[person for person, *_ in wrong_meters(study.streams["glucose"], study.plan)]] = True
    return wrong


def closed_rows(
    model: WindowModel, study: Study, checkpoint: Checkpoint, left_out: Flags, *, contributions: bool
) -> Iterator[pl.DataFrame]:
    state, plan = checkpoint.state, study.plan
    closed, began = state.open_after, state.whole_since
    windows = study_windows(study, latest=(study.as_of - closed) // plan.days + 2)
    is_whole = np.maximum(windows.end - plan.history_days + 1, study.participants.enrolled[windows.person]) >= began
    windows = windows[(windows.end > closed - plan.days) & is_whole & ~left_out[windows.person]]
    forgotten = checkpoint.days_of(FORGOTTEN).with_columns(pl.col("day").cast(pl.Int32).cast(pl.Date))
    for _, rows in over_features(study, windows, model.inputs, WindowRows(model, study.as_of, closed, contributions)):
        rows = rows.join(forgotten, "participant_id", "left", maintain_order="left")
        rows = rows.with_columns(pl.max_horizontal("last_interaction", "day")).drop("day")
        yield with_provenance(rows, model.manifest, study.as_of)


def forget_old_records(study: Study, checkpoint: Checkpoint) -> None:
    """Each stream's last file stays, for its header."""
    state = checkpoint.state
    for stream in state.grid.streams:
        *earlier, _ = ((name, copy) for name, copy in state.copies.items() if copy.stream == stream)
        if old := {name: copy for name, copy in earlier if copy.newest_day <= study.as_of - state.grid.kept_days}:
            _, tallies = look_at(study, checkpoint, old, FORGOTTEN)
            checkpoint.note_days([days for tally in tallies for days in tally.people])
            state.copies = {name: copy for name, copy in state.copies.items() if name not in old}
    checkpoint.save()
