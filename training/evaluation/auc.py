"""The area under the ROC curve, and intervals that resample participants rather than windows."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from mhrisk.arrays import Floats, Integers
from mhrisk.compiled import compiled

RESAMPLES = 1000
Measure = Callable[[Floats], float]  # of each person's weight


@compiled
def _weighted_auc(score: Floats, label: Floats, group: Integers, weight: Floats) -> float:
    """Rows are in rising order of score. A tie counts a half."""
    area = cases = controls = tied_cases = tied_controls = 0.0
    for row in range(len(score)):
        tied_cases += weight[group[row]] * label[row]
        tied_controls += weight[group[row]] * (1 - label[row])
        if row + 1 == len(score) or score[row + 1] != score[row]:
            area += tied_cases * (controls + tied_controls / 2)
            cases, controls, tied_cases, tied_controls = cases + tied_cases, controls + tied_controls, 0.0, 0.0
    return area / (cases * controls) if cases * controls > 0 else math.nan


def auc_measure(label: Floats, score: Floats, group: Integers) -> Measure:
    order = np.argsort(score)
    rows = score[order], label[order].astype(np.float64), group[order]
    return lambda weight: _weighted_auc(*rows, weight)


def auc(label: Floats, score: Floats) -> float:
    """NaN where there is only one class."""
    return auc_measure(label, score, np.zeros(len(label), dtype=np.int64))(np.ones(1))


def share_measure(hits: Floats, among: Floats, group: Integers) -> Measure:
    hits_of_person, among_of_person = np.bincount(group, hits * among), np.bincount(group, among)
    return lambda weight: (
        (weight * hits_of_person).sum() / total if (total := (weight * among_of_person).sum()) else math.nan
    )


def resampled(measures: Sequence[Measure], people: int, resamples: int = RESAMPLES) -> Floats:
    """Each measure on the same bootstrap samples of people, so that differences are paired."""
    random = np.random.default_rng(0)
    weights = (
        np.bincount(random.integers(people, size=people), minlength=people).astype(np.float64) for _ in range(resamples)
    )
    return np.array([[measure(weight) for measure in measures] for weight in weights]).T


def interval(values: Floats) -> list[float] | None:
    """The central 95%."""
    known = values[~np.isnan(values)]
    return np.quantile(known, [0.025, 0.975]).tolist() if len(known) else None
