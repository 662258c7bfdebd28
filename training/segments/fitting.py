"""OFS-ULR from end to end: clean and scale, cluster, then learn to assign."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

from mhrisk.arrays import Floats, Integers
from mhrisk.errors import InputError
from mhrisk.pages import Figures
from mhrisk.privacy import FEWEST_PEOPLE
from training.instances import Instances
from training.segments.clusters import elbow, find_centres, nearest, people_in_groups, try_each_k
from training.segments.population import Population
from training.segments.space import Space


@dataclass(frozen=True)
class Grouping:
    space: Space
    matrix: Floats
    centres: Floats
    group: Integers
    tried: list[Figures]  # each k, where it was searched for

    @classmethod
    def fit(cls, population: Population, instances: Instances, seed: int, k: int | None = None) -> Self:
        """With no `k`, it is the settings' or the elbow's."""
        settings, person = population.settings.segments, instances.windows.person
        space = Space.fit(population.features, instances, scale=settings.scale)
        matrix, tried = space.matrix(instances), []
        if settings.k and settings.k * FEWEST_PEOPLE > len(population.instances):
            raise InputError(f"setting segments.k: each segment needs {FEWEST_PEOPLE} people; lower it")
        if not k:
            tried = try_each_k(matrix, person, settings, seed)
            k = settings.k or elbow(tried)
        centres = find_centres(matrix, k, seed)
        group = nearest(matrix, centres)
        if tried and (fewest := min(people_in_groups(group, person, k))) < FEWEST_PEOPLE:
            raise InputError(
                f"with {k} segments one has only {fewest} people, and each needs {FEWEST_PEOPLE}; lower segments.k"
            )
        return cls(space, matrix, centres, group, tried)

    def place(self, instances: Instances) -> tuple[Floats, Integers]:
        """Other windows' columns, and the centre that each is nearest to."""
        matrix = self.space.matrix(instances)
        return matrix, nearest(matrix, self.centres)


def agreement(group: Integers, assigned: Integers, k: int) -> Figures:
    """With k-means. Precision, recall and F1 are means over the segments."""
    precision, recall, f1, _ = precision_recall_fscore_support(group, assigned, average="macro", zero_division=0)
    return {
        "accuracy": float((group == assigned).mean()),
        "precision": precision,
        "recall": recall,
        "f1": f1,
        "confusion": confusion_matrix(group, assigned, labels=np.arange(k)).tolist(),
    }
