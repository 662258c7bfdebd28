"""The one path from features to a prediction, for HTTP, batch scoring, Python and evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from mhrisk.arrays import Flags, Floats, Integers
from mhrisk.errors import InputError
from mhrisk.model.folder import read_model_folder
from mhrisk.model.inputs import InputEncoder
from mhrisk.model.manifest import Manifest
from mhrisk.model.vote import mean_contributions, sigmoid, soft_vote
from mhrisk.parallel import in_threads
from mhrisk.signals.catalogue import features_of
from mhrisk.trees.forest import Forest
from mhrisk.windows import NO_DATA, STATUSES

if TYPE_CHECKING:
    import pandas as pd

Scale = Literal["score", "log_odds"]
_CHUNK_ROWS = 256
SIMULATED_WARNING = "This model was trained on simulated data. Its scores say nothing about real people."


@dataclass(frozen=True)
class Predictions:
    """Scores are NaN, and flags false, wherever `status` is not 0."""

    status: Integers  # into STATUSES
    risk_score: Floats
    probability: Floats
    flagged: Flags
    base_value: float
    contributions: Floats  # by row and feature; no features unless a scale was asked for
    imputed: Flags  # by row and input

    def __getitem__(self, rows: slice) -> "Predictions":
        scores = self.status[rows], self.risk_score[rows], self.probability[rows], self.flagged[rows]
        return Predictions(*scores, self.base_value, self.contributions[rows], self.imputed[rows])


class Model:
    def __init__(self, manifest: Manifest, members: Sequence[str]) -> None:
        self.manifest, self.members = manifest, members
        self.encoder = InputEncoder(manifest.inputs, manifest.summaries, manifest.plan.attribute_recode)
        self.features = features_of(manifest.plan, set(self.encoder.names))
        self.forest = Forest(members)
        if [feature.name for feature in self.features] != self.encoder.names or self.forest.features != len(
            self.features
        ):
            raise ValueError("its inputs are not the features of its plan and its trees")
        expected = self.forest.expected
        self._base_values = {"log_odds": float(expected.mean()), "score": float(np.mean([*map(sigmoid, expected)]))}

    @property
    def version(self) -> str:
        return self.manifest.model_version

    def predict(self, frame: "pd.DataFrame", scale: Scale = "score") -> "pd.DataFrame":
        """Scores and explains each row of features. A `status` column is honoured, and other columns are ignored."""
        from mhrisk.model.pandas_api import predict_frame

        return predict_frame(self, frame, scale)

    def explain(self, frame: "pd.DataFrame", scale: Scale = "score") -> Any:
        """The contributions as a `shap.Explanation`, for shap's plots."""
        from mhrisk.model.pandas_api import explain_frame

        return explain_frame(self, frame, scale)

    def run(self, raw: Floats, status: Integers | None = None, scale: Scale | None = "score") -> Predictions:
        """`raw` is as `encoder.raw` gives it. With no scale there are no contributions, which is much quicker."""
        shown = np.where(self._shows_interaction(raw), 0, STATUSES.index(NO_DATA))
        status = shown if status is None else np.where(status == 0, shown, status)
        eligible = np.flatnonzero(status == 0)
        scores = np.full((2, len(raw)), np.nan)
        contributions = np.full((len(raw), raw.shape[1] if scale else 0), np.nan)
        imputed = np.zeros(raw.shape, dtype=bool)
        calibration = self.manifest.calibration

        def run_chunk(start: int) -> None:
            rows = eligible[start : start + _CHUNK_ROWS]
            matrix, imputed[rows] = self.encoder.impute(raw[rows])
            margins, shap = self.forest.run(matrix, explain=scale is not None)
            scores[0, rows], scores[1, rows] = soft_vote(margins, calibration.slope, calibration.intercept)
            contributions[rows] = mean_contributions(margins, shap, self.forest.expected, scale == "score")

        in_threads(run_chunk, range(0, len(eligible), _CHUNK_ROWS))
        flagged = scores[0] >= self.manifest.threshold
        return Predictions(
            status, scores[0], scores[1], flagged, self._base_values[scale or "score"], contributions, imputed
        )

    @cached_property
    def _interaction_counts(self) -> dict[int, Flags]:
        """The place of each stream's count of interactions, and that stream's signals."""
        streams = np.array([feature.stream for feature in self.features])
        return {
            place: streams == feature.stream
            for place, feature in enumerate(self.features)
            if feature.signal and feature.signal.counts_interactions
        }

    def _shows_interaction(self, raw: Floats) -> Flags:
        counts = raw[:, list(self._interaction_counts)]
        shown: Flags = np.logical_or.reduce(counts > 0, axis=1)
        if not shown.all():
            # Where a count is unknown, any other sign of life in its stream will do.
            for place, signals in self._interaction_counts.items():
                shown |= np.isnan(raw[:, place]) & (np.abs(raw[:, signals]) > 0).any(axis=1)
        return shown

    def example(self) -> dict[str, float | str | None]:
        """A made-up eligible window: each input's training median or mode."""
        example = {name: self.manifest.summaries[name].typical for name in self.encoder.names}
        counts = [self.encoder.names[place] for place in self._interaction_counts]
        return example if any(example[name] for name in counts) else example | {counts[0]: 1.0}


def load_model(path: str | PathLike[str]) -> Model:
    """Checks and loads a model folder. Raises `mhrisk.InputError` if it is not whole."""
    manifest, members = read_model_folder(Path(path))
    try:
        return Model(manifest, members)
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None
