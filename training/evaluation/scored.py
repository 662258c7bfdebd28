"""A test set with its predictions, from one model or from cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from mhrisk.arrays import Flags, Floats, Integers
from mhrisk.model.ensemble import Model
from training.baseline import baseline_scores
from training.instances import Instances
from training.preparing import raw_matrix


@dataclass(frozen=True)
class Scored:
    instances: Instances
    risk_score: Floats
    probability: Floats
    flagged: Flags
    demographics_only: Floats
    class_probabilities: Floats  # no columns for two classes

    def __getitem__(self, rows: Flags | Integers) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    @property
    def label(self) -> Floats:
        return self.instances.label


def score_instances(model: Model, instances: Instances) -> Scored:
    """Through the same code that serves."""
    predictions = model.run(raw_matrix(model.encoder, instances), scale=None)
    baseline = baseline_scores(model.manifest, instances)
    return Scored(
        instances,
        predictions.risk_score,
        predictions.probability,
        predictions.flagged,
        baseline,
        predictions.class_probabilities,
    )


def cross_validate(instances: Instances, fold: Integers, fit: Callable[[Instances, int], Model]) -> Scored:
    """`fit` is given the other folds alone, so its tuning and calibration never see the people it is tested on."""
    parts = [
        score_instances(fit(instances[fold != index], int(index)), instances[fold == index])
        for index in np.unique(fold)
    ]
    place = np.argsort(np.argsort(fold, kind="stable"))
    columns = zip(*(list(vars(part).values())[1:] for part in parts), strict=True)
    return Scored(instances, *(np.concatenate(column)[place] for column in columns))
