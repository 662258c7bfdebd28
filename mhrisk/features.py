"""Features of any table of windows. Training, batch scoring and posted records all come through here."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mhrisk.arrays import Integers
from mhrisk.frames import as_dates, as_series
from mhrisk.parallel import streamed
from mhrisk.plan import FeaturePlan
from mhrisk.progress import Advance
from mhrisk.signals.catalogue import Feature, features_of
from mhrisk.signals.view import View
from mhrisk.study.participants import Participants
from mhrisk.study.store import BLOCK, slices_of_people
from mhrisk.study.stream_rules import Levels, Records
from mhrisk.study.streams import SLICE_ROWS
from mhrisk.study.survey import Study
from mhrisk.windows import WINDOW_STATUSES, Windows, latest_interaction, regular_windows, window_status

# A window's features take about as much memory as this many records.
_ROWS_PER_WINDOW = 15

Columns = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class WindowFeatures:
    windows: Windows
    status: Integers  # into WINDOW_STATUSES; 0 is eligible
    latest_interaction: Integers
    columns: Columns  # floats with NaN for null, or text with None

    def identity(self, participants: Participants) -> pl.DataFrame:
        """The four columns that say which window a row is."""
        return pl.DataFrame(
            [
                participants.id_column.gather(self.windows.person),
                as_dates("window_start", self.windows.start),
                as_dates("window_end", self.windows.end),
                pl.Series("status", WINDOW_STATUSES).gather(self.status),
            ]
        )

    def frame(self, participants: Participants) -> pl.DataFrame:
        return self.identity(participants).hstack([as_series(name, values) for name, values in self.columns.items()])


def compute_features(
    plan: FeaturePlan,
    features: Sequence[Feature],
    participants: Participants,
    streams: Mapping[str, tuple[Records, Levels]],
    windows: Windows,
) -> WindowFeatures:
    """Records are as `in_order_once` gives them."""
    views = {name: View.of(windows, records, levels) for name, (records, levels) in streams.items()}
    columns = {
        feature.name: feature.signal.compute(views[feature.stream])
        if feature.signal and feature.stream
        else participants.attribute(feature.name, windows.person, windows.end)
        for feature in features
    }
    for view in views.values():
        view.forget()
    latest = latest_interaction(windows, (records for records, _ in streams.values()))
    return WindowFeatures(
        windows, window_status(windows, participants.enrolled, latest, plan.inactivity_days), latest, columns
    )


def study_windows(study: Study) -> Windows:
    """The study's regular windows. With no labels at hand, `anchor = "label"` counts back from `as_of`."""
    plan = study.plan
    return regular_windows(study.participants, plan.days, study.as_of, from_enrolment=plan.anchor == "enrolment")


def study_features(
    study: Study, windows: Windows, features: Sequence[Feature] | None = None
) -> Iterator[WindowFeatures]:
    """A slice of the participants at a time, so memory does not grow with the study. There is always one slice."""
    features = features_of(study.plan) if features is None else features
    cost = _ROWS_PER_WINDOW * np.bincount(windows.person // BLOCK, minlength=-(-len(study.participants) // BLOCK))
    cost += sum(stream.store.rows_of_block for stream in study.streams.values())

    def compute(people: range) -> WindowFeatures:
        streams = {name: (stream.ordered(people), stream.levels) for name, stream in study.streams.items()}
        return compute_features(study.plan, features, study.participants, streams, windows.of_people(people))

    return streamed(compute, slices_of_people(cost, len(study.participants), SLICE_ROWS))


def feature_frames(study: Study, windows: Windows, advance: Advance) -> Iterator[pl.DataFrame]:
    for part in study_features(study, windows):
        yield part.frame(study.participants)
        advance(len(part.windows))
