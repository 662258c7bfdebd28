"""Fills missing numbers with the training mean, or with the mean of the nearest prototypes."""

from collections.abc import Sequence

import numpy as np

from mhrisk.arrays import Floats
from mhrisk.model.prototypes import Rows, Space, as_matrix
from mhrisk.plan import Stored


class Imputation(Stored):
    """With no prototypes it is mean imputation. A null is a mean of too few people to keep."""

    means: list[float | None]
    anchors: Space = Space(inputs=[], scales=[])
    centres: Rows = []  # of each prototype, on the anchors
    fills: Rows = []  # of each prototype, for every input
    neighbours: int = 0


class Imputer:
    def __init__(self, stored: Imputation, names: Sequence[str]) -> None:
        self._stored, self._anchors = stored, stored.anchors.places(names)
        self._means = np.array(stored.means, dtype=np.float64)
        self._centres, self._fills = as_matrix(stored.centres, len(self._anchors)), as_matrix(stored.fills, len(names))

    def filled(self, matrix: Floats) -> Floats:
        total, known = np.zeros(matrix.shape), np.zeros(matrix.shape)
        distances = self._stored.anchors.distances(matrix[:, self._anchors], self._centres)
        for nearest in np.argsort(distances, axis=1, kind="stable").T[: self._stored.neighbours]:
            total += np.nan_to_num(self._fills[nearest])
            known += ~np.isnan(self._fills[nearest])
        return np.where(np.isnan(matrix), np.where(known > 0, total / np.maximum(known, 1), self._means), matrix)
