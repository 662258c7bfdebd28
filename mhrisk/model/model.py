"""The one path from features to a prediction, for HTTP, batch scoring, Python and evaluation."""

from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from mhrisk.arrays import Flags, Floats, Integers
from mhrisk.errors import InputError
from mhrisk.model.folder import read_model_folder
from mhrisk.model.manifest import Manifest
from mhrisk.model.predictions import Predictions, Scores, scores_of_classes
from mhrisk.model.preparation import Preparation
from mhrisk.model.vote import mean_contributions, sigmoid, soft_vote
from mhrisk.parallel import in_threads
from mhrisk.trees.forest import Forest
from mhrisk.windows import NO_DATA, STATUSES

if TYPE_CHECKING:
    import pandas as pd

Scale = Literal["score", "log_odds"]
_CHUNK_ROWS = 256
SIMULATED_WARNING = "This model was trained on simulated data. Its scores say nothing about real people."


class Model:
    def __init__(self, manifest: Manifest, members: Sequence[str]) -> None:
        self.manifest, self.members = manifest, members
        self.preparation, self.forest = Preparation(manifest), Forest(members)
        self.encoder, self.inputs = self.preparation.encoder, self.preparation.inputs
        # A *head* is one vote: the only one, or one for each class.
        self._calibrations = [manifest.calibration, *manifest.class_calibrations]
        size, spare = divmod(len(members), len(self._calibrations))
        if spare or self.forest.features != len(manifest.features):
            raise ValueError("its trees do not fit its features or its classes")
        self._heads = [slice(start, start + size) for start in range(0, len(members), size)]
        expected = [self.forest.expected[head] for head in self._heads]
        self._base_values = {
            "log_odds": [float(values.mean()) for values in expected],
            "score": [float(np.mean([*map(sigmoid, values)])) for values in expected],
        }

    @property
    def version(self) -> str:
        return self.manifest.model_version

    def predict(self, frame: "pd.DataFrame", scale: Scale = "score") -> "pd.DataFrame":
        """Scores and explains each row of features. A `status` column is honoured, and other columns are ignored."""
        from mhrisk.model.pandas_api import predict_frame

        return predict_frame(self, frame, scale)

    def explain(self, frame: "pd.DataFrame", scale: Scale = "score", of_class: str | None = None) -> Any:
        """The contributions as a `shap.Explanation`, for shap's plots."""
        from mhrisk.model.pandas_api import explain_frame

        return explain_frame(self, frame, scale, of_class)

    def run(self, raw: Floats, status: Integers | None = None, scale: Scale | None = "score") -> Predictions:
        """`raw` is as `encoder.raw` gives it. With no scale there are no contributions, which is much quicker."""
        shown = np.where(self._shows_interaction(raw), 0, STATUSES.index(NO_DATA))
        status = shown if status is None else np.where(status == 0, shown, status)
        eligible, imputed = np.flatnonzero(status == 0), np.zeros(raw.shape, dtype=bool)
        shape = len(raw), self.forest.features if scale else 0
        heads = [
            Scores(np.full(len(raw), np.nan), np.full(len(raw), np.nan), base_value, np.full(shape, np.nan))
            for base_value in self._base_values[scale or "score"]
        ]

        def run_chunk(start: int) -> None:
            rows = eligible[start : start + _CHUNK_ROWS]
            matrix, imputed[rows] = self.preparation.apply(raw[rows])
            margins, shap = self.forest.run(matrix, explain=scale is not None)
            for scores, members, calibration in zip(heads, self._heads, self._calibrations, strict=True):
                own = np.ascontiguousarray(margins[:, members]), np.ascontiguousarray(shap[:, members])
                scores.risk_score[rows], scores.probability[rows] = soft_vote(
                    own[0], calibration.slope, calibration.intercept
                )
                scores.contributions[rows] = mean_contributions(*own, self.forest.expected[members], scale == "score")

        in_threads(run_chunk, range(0, len(eligible), _CHUNK_ROWS))
        names, flagged = self.manifest.classes, heads[0].risk_score >= self.manifest.threshold
        classes = scores_of_classes(names, heads, on_score_scale=scale != "log_odds") if names else {}
        return Predictions(**vars(heads[0]), status=status, flagged=flagged, imputed=imputed, classes=classes)

    @cached_property
    def _interaction_counts(self) -> dict[int, Flags]:
        """The place of each stream's count of interactions, and that stream's signals of this window."""
        streams = np.array([None if f.signal and f.signal.earlier_windows else f.stream for f in self.inputs])
        return {
            place: streams == feature.stream
            for place, feature in enumerate(self.inputs)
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
