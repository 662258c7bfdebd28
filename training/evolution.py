"""Clusters the training participants at each moment with DBSCAN, and keeps the result as prototypes."""

from collections.abc import Sequence

import numpy as np
from sklearn.cluster import DBSCAN

from mhrisk.arrays import Floats, Integers
from mhrisk.model.evolution import Evolution, Moment
from mhrisk.model.manifest_parts import Input
from mhrisk.model.prototypes import Space, as_matrix, as_rows
from mhrisk.privacy import FEWEST_PEOPLE
from training.prototypes import fit_space, group_means, group_people

# DBSCAN compares every pair, so it sees a sample. Cost then grows with the cohort, not with its square.
MOST_PEOPLE = 3000


def knee(distances: Floats) -> float:
    """The point of the sorted k-distance curve that lies furthest below its chord."""
    curve = np.sort(distances)
    return float(curve[np.argmax(np.linspace(curve[0], curve[-1], len(curve)) - curve)])


def cluster(distances: Floats, neighbours: int) -> Integers:
    """Each person's cluster, or -1. A cluster too small to store is noise; if all is noise, all is one cluster."""
    kth = min(neighbours, len(distances)) - 1  # as in DBSCAN's minPts, a person is their own first neighbour
    eps = max(knee(np.partition(distances, kth, axis=1)[:, kth]), 1e-9)
    found: Integers = DBSCAN(eps, min_samples=kth + 1, metric="precomputed").fit_predict(distances)
    found[np.bincount(found + 1)[found + 1] < FEWEST_PEOPLE] = -1
    return found if (found >= 0).any() else np.zeros_like(found)


def case_shares(groups: Sequence[Integers], label: Floats, counted: Floats) -> Floats:
    """Among the counted people, with one more person's worth of the overall share so that none is empty."""
    overall = (label * counted).sum() / counted.sum()
    return np.array([((label * counted)[rows].sum() + overall) / (counted[rows].sum() + 1) for rows in groups])


def fit_evolution(
    inputs: Sequence[Input],
    attributes: list[int],
    values_at: list[list[int]],
    matrix: Floats,
    label: Floats,
    neighbours: int,
) -> tuple[Evolution, list[Integers]]:
    """One row is one person. `attributes` and each of `values_at` are columns. Also gives each prototype's rows."""
    columns = [*attributes, *(column for values in values_at for column in values)]
    groups = group_people(matrix[:, columns], fit_space([inputs[at] for at in columns], matrix[:, columns]).scales)
    moments = []
    for values in values_at:
        points = matrix[:, attributes + values]
        moments.append(
            _fit_moment(
                fit_space([inputs[at] for at in attributes + values], points), points, len(values), groups, neighbours
            )
        )
    shares = case_shares(groups, label, np.ones(len(label))).round(6).tolist()
    return Evolution(moments=moments, sizes=[*map(len, groups)], case_shares=shares, neighbours=neighbours), groups


def _fit_moment(space: Space, points: Floats, own_values: int, groups: list[Integers], neighbours: int) -> Moment:
    present = np.flatnonzero(~np.isnan(points[:, -own_values:]).all(axis=1))
    present = present if len(present) >= FEWEST_PEOPLE else np.arange(len(points))
    found = np.full(len(points), -1)
    found[present] = cluster(space.distances(points[present], points[present]), neighbours)
    members = [np.flatnonzero(found == each) for each in np.unique(found[found >= 0])]
    centroids = group_means(points, members, space.scales)
    # A missing value counts as the mean, so that every prototype has a place in every column.
    everyone = group_means(points, [present], space.scales)
    centres = as_matrix(
        as_rows(group_means(np.where(np.isnan(points), everyone, points), groups, space.scales)), points.shape[1]
    )
    votes = np.array([[np.isin(rows, each).sum() for each in members] for rows in groups])
    # A prototype joins the cluster that most of its people are in, or failing that the nearest.
    joined = (votes - space.distances(centres, centroids) / 2).argmax(axis=1)
    kept, cluster_of_prototype = np.unique(joined, return_inverse=True)
    nearest = space.distances(points[present], centres).min(axis=1)
    return Moment(
        space=space,
        own_values=own_values,
        centres=as_rows(centres),
        cluster=cluster_of_prototype.tolist(),
        centroids=as_rows(centroids[kept]),
        cohesion=[round(float(space.distances(points[members[each]], centroids[[each]]).mean()), 6) for each in kept],
        # As many are outliers to the prototypes as DBSCAN found to be noise.
        radius=round(float(np.quantile(nearest, (found[present] >= 0).mean())), 6),
    )
