"""PCA and a grid-searched logistic regression that learn the groups, folded into one linear map."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, ParameterGrid

from mhrisk.arrays import Floats, Integers
from mhrisk.model.manifest_parts import Segment, Segments
from mhrisk.pages import Figures
from mhrisk.parallel import in_threads
from training.segments.clusters import SEARCH_ROWS, sample_rows
from training.segments.space import NUMBER, Space

# The share of the variance that the components keep, and the inverse of the penalty. A tie goes to the earlier.
_GRID: dict[str, list[float]] = {"variance": [0.8, 0.95, 0.99], "C": [1, 10, 100]}
_FOLDS = 3


@dataclass(frozen=True)
class Assigner:
    weights: Floats  # by group and column
    intercepts: Floats
    search: list[Figures]
    pca: Any

    def predict(self, matrix: Floats) -> Integers:
        group: Integers = (matrix @ self.weights.T + self.intercepts).argmax(axis=1)
        return group


def best_of_grid(
    grid: Mapping[str, Sequence[Any]], fit_and_predict: Any, group: Integers, person: Integers, seed: int
) -> list[Figures]:
    """Each setting's accuracy over folds of people, the best marked. `fit_and_predict` takes a setting and rows."""
    rows = sample_rows(len(group), SEARCH_ROWS, seed)
    folds = [(rows[train], rows[test]) for train, test in GroupKFold(_FOLDS).split(rows, groups=person[rows])]

    def attempt(setting: Figures) -> Figures:
        hits = sum((fit_and_predict(setting, train, test) == group[test]).sum() for train, test in folds)
        return setting | {"accuracy": float(hits / len(rows))}

    tried = in_threads(attempt, list(ParameterGrid(grid)))
    best = max(tried, key=lambda each: each["accuracy"])
    return [each | {"chosen": each is best} for each in tried]


def fit_assigner(matrix: Floats, group: Integers, person: Integers, seed: int) -> Assigner:
    pca = PCA(svd_solver="covariance_eigh").fit(matrix)
    # One unit for all components, so that the penalty does not depend on the inputs' own.
    axes = pca.components_ / pca.explained_variance_[0] ** 0.5
    scores, kept = (matrix - pca.mean_) @ axes.T, np.cumsum(pca.explained_variance_ratio_)

    def width(setting: Figures) -> int:
        return min(int(np.searchsorted(kept, setting["variance"])) + 1, len(kept))

    def fit(setting: Figures, rows: Integers | slice) -> Any:
        return LogisticRegression(C=setting["C"], max_iter=300).fit(scores[rows, : width(setting)], group[rows])

    def fit_and_predict(setting: Figures, train: Integers, test: Integers) -> Any:
        return fit(setting, train).predict(scores[test, : width(setting)])

    tried = best_of_grid(_GRID, fit_and_predict, group, person, seed)
    best = next(each for each in tried if each["chosen"])
    fitted = fit(best, slice(None))
    weights = fitted.coef_ @ axes[: width(best)]
    intercepts = fitted.intercept_ - weights @ pca.mean_
    if len(weights) == 1:
        # Two groups have one margin. Half of it for each gives the same probabilities by softmax.
        weights, intercepts = np.vstack([-weights, weights]) / 2, np.append(-intercepts, intercepts) / 2
    return Assigner(weights, intercepts, [each | {"components": width(each)} for each in tried], pca)


def as_stored(space: Space, assigner: Assigner, descriptions: Mapping[str, str], dates: Sequence[str]) -> Segments:
    """In the inputs' own units."""
    names, numbers = [space.inputs[place].name for place in space.place], np.flatnonzero(space.level == NUMBER)
    categories = {name: np.equal(names, name) for name, level in zip(names, space.level, strict=True) if level == 0}
    groups = [
        Segment(
            name=name,
            description=description,
            base_value=intercept,
            slopes={names[column]: weights[column] / space.spread[column] for column in numbers},
            effects={
                category: (weights[levels] - weights[levels] @ space.mean[levels]).tolist()
                for category, levels in categories.items()
            },
        )
        for (name, description), weights, intercept in zip(
            descriptions.items(), assigner.weights, assigner.intercepts, strict=True
        )
    ]
    ranges = {names[column]: [space.low[column], space.mean[column], space.high[column]] for column in numbers}
    return Segments(groups=groups, ranges=ranges, dates=list(dates))
