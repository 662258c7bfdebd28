"""Places a person among the stored clusters at each moment, and describes how that place changes.

The same prototypes appear at every moment, which is what links one moment's clusters to the next one's.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mhrisk.arrays import Flags, Floats
from mhrisk.model.manifest_parts import Input
from mhrisk.model.prototypes import Rows, Space, as_matrix
from mhrisk.plan import Stored
from mhrisk.signals.groups import ratio

_AT_A_MOMENT = {
    "centroid_distance": "distance from the person to the centre of their cluster",
    "silhouette": "fit of the person to their cluster against the next nearest (silhouette)",
    "outlier": "mark of the person as an outlier (1 or 0)",
    "cohesion": "average distance of the cluster's members from its centre",
    "separation": "distance from the cluster's centre to the nearest other cluster's",
    "cluster_case_share": "share of cases in the person's cluster",
    "neighbour_case_share": "share of cases among the person's nearest neighbours",
}
_BETWEEN_MOMENTS = {
    "neighbours_kept": "Share of the person's nearest neighbours kept",
    "cluster_mates_kept": "Share of the person's cluster that stayed with them",
}


class Moment(Stored):
    space: Space
    own_values: int  # the last so many of the space's inputs; the rest are attributes
    centres: Rows  # of each prototype
    cluster: list[int]  # of each prototype
    centroids: Rows  # of each cluster
    cohesion: list[float]
    radius: float  # further than this from every prototype is an outlier


class Evolution(Stored):
    moments: list[Moment]
    sizes: list[int]  # people in each prototype
    case_shares: list[float]
    neighbours: int


def evolution_features(moments: int) -> Iterator[Input]:
    for moment in range(1, moments + 1):
        for name, words in _AT_A_MOMENT.items():
            yield Input(
                name=f"evolution_{name}_t{moment}", type="number", description=f"The {words}, at moment {moment}."
            )
    for first, second in pairwise(range(1, moments + 1)):
        changes = {f"{name}_change": f"Rise in the {words}," for name, words in _AT_A_MOMENT.items()}
        for name, words in (changes | _BETWEEN_MOMENTS).items():
            description = f"{words} from moment {first} to moment {second}."
            yield Input(name=f"evolution_{name}_t{first}_t{second}", type="number", description=description)


class _Place(NamedTuple):
    measures: Floats  # in the order of _AT_A_MOMENT; NaN where the person has no value at this moment
    neighbours: Flags  # by row and prototype
    mates: Flags


class _Locator:
    def __init__(self, moment: Moment, stored: Evolution, names: Sequence[str]) -> None:
        self._moment, self._columns, self._neighbours = moment, moment.space.places(names), stored.neighbours
        self._centres, self._centroids = (
            as_matrix(rows, len(self._columns)) for rows in (moment.centres, moment.centroids)
        )
        self._cluster, self._sizes = np.array(moment.cluster), np.array(stored.sizes, dtype=np.float64)
        apart = moment.space.distances(self._centroids, self._centroids) + np.diag([np.inf] * len(self._centroids))
        self._separation = np.where(np.isinf(nearest := apart.min(axis=1)), np.nan, nearest)

    def _mean_among(self, chosen: Flags, values: Floats) -> Floats:
        weights = chosen * self._sizes
        mean: Floats = (weights * values).sum(axis=-1) / weights.sum(axis=-1)
        return mean

    def place(self, matrix: Floats, case_shares: Floats) -> _Place:
        moment, points, rows = self._moment, matrix[:, self._columns], np.arange(len(matrix))
        distances = moment.space.distances(points, self._centres)
        nearest = np.argsort(distances, axis=1, kind="stable")[:, : self._neighbours]
        neighbours = np.zeros(distances.shape, dtype=bool)
        neighbours[rows[:, None], nearest] = True
        cluster = self._cluster[nearest[:, 0]]
        mates = self._cluster == cluster[:, None]
        to_cluster = np.column_stack(
            [self._mean_among(self._cluster == each, distances) for each in range(len(self._centroids))]
        )
        own = to_cluster[rows, cluster]
        to_cluster[rows, cluster] = np.nan
        other = np.fmin.reduce(to_cluster, axis=1)
        measures = np.column_stack(
            [
                moment.space.distances(points, self._centroids)[rows, cluster],
                ratio(other - own, np.maximum(other, own)),
                distances[rows, nearest[:, 0]] > moment.radius,
                np.array(moment.cohesion)[cluster],
                self._separation[cluster],
                self._mean_among(mates, case_shares),
                self._mean_among(neighbours, case_shares),
            ]
        )
        measures[np.isnan(points[:, -moment.own_values :]).all(axis=1)] = np.nan
        return _Place(measures, neighbours, mates)


class Evolver:
    def __init__(self, stored: Evolution, names: Sequence[str]) -> None:
        self._locators = [_Locator(moment, stored, names) for moment in stored.moments]
        self._sizes, self._case_shares = np.array(stored.sizes), np.array(stored.case_shares)

    def features(self, matrix: Floats, case_shares: Floats | None = None) -> Floats:
        """In the order of `evolution_features`. Training gives each row shares that leave out its own fold."""
        places = [
            locator.place(matrix, self._case_shares if case_shares is None else case_shares)
            for locator in self._locators
        ]
        columns = [place.measures for place in places]
        for before, after in pairwise(places):
            change = after.measures - before.measures
            kept = [
                (before.neighbours & after.neighbours).sum(axis=1) / before.neighbours.sum(axis=1),
                ((before.mates & after.mates) * self._sizes).sum(axis=1) / (before.mates * self._sizes).sum(axis=1),
            ]
            columns += [change, np.where(np.isnan(change[:, :1]), np.nan, np.column_stack(kept))]
        return np.hstack(columns)
