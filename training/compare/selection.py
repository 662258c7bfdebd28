"""Information gain, and Hall's correlation-based feature selection."""

import numpy as np

from mhrisk.arrays import Floats, Integers

_BINS = 5
_PATIENCE = 5


def discretised(matrix: Floats) -> Integers:
    """Each column as its own few values, or in quintiles. Missing is one more bin."""
    bins = np.zeros(matrix.shape, dtype=np.int64)
    for place, values in enumerate(matrix.T):
        if len(known := values[~np.isnan(values)]):
            levels = np.unique(known)
            cuts = (
                levels[:-1] if len(levels) <= 2 * _BINS else np.unique(np.quantile(known, np.arange(1, _BINS) / _BINS))
            )
            bins[:, place] = np.where(np.isnan(values), len(cuts) + 1, np.searchsorted(cuts, values))
    return bins


def entropy(bins: Integers) -> float:
    shares = np.bincount(bins) / len(bins)
    return float(-(shares * np.log2(shares, where=shares > 0, out=np.zeros(len(shares)))).sum())


def information_gain(bins: Integers, other: Integers) -> float:
    """In bits."""
    return entropy(bins) + entropy(other) - entropy(bins * (other.max() + 1) + other)


def _symmetrical_uncertainty(bins: Integers, other: Integers) -> float:
    total = entropy(bins) + entropy(other)
    return 2 * information_gain(bins, other) / total if total else 0.0


def select_features(matrix: Floats, label: Floats) -> list[int]:
    """Greedily, the columns that say most about the label and least about each other, by Hall's merit."""
    columns, classes = np.ascontiguousarray(discretised(matrix).T), label.astype(np.int64)
    relevance = np.array([_symmetrical_uncertainty(column, classes) for column in columns])
    chosen, merits = list[int](), list[float]()
    shared_with_chosen, shared_among_chosen = np.zeros(len(columns)), 0.0
    while len(chosen) < len(columns) and (not merits or len(merits) - 1 - np.argmax(merits) < _PATIENCE):
        merit = (relevance[chosen].sum() + relevance) / np.sqrt(
            len(chosen) + 1 + 2 * (shared_among_chosen + shared_with_chosen)
        )
        merit[chosen] = -1
        chosen.append(best := int(merit.argmax()))
        merits.append(merit[best])
        shared_among_chosen += shared_with_chosen[best]
        shared_with_chosen += [_symmetrical_uncertainty(column, columns[best]) for column in columns]
    return chosen[: int(np.argmax(merits)) + 1]
