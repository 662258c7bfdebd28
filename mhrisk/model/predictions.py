"""What a model says of some windows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mhrisk.arrays import Flags, Floats, Integers


@dataclass(frozen=True)
class Scores:
    """NaN for a window that is not eligible."""

    risk_score: Floats
    probability: Floats
    base_value: float
    contributions: Floats  # by row and feature; no features unless a scale was asked for

    def __getitem__(self, rows: slice) -> "Scores":
        return Scores(self.risk_score[rows], self.probability[rows], self.base_value, self.contributions[rows])


@dataclass(frozen=True)
class Predictions(Scores):
    """With more than two classes, the plain scores speak of being in any class but the first."""

    status: Integers  # into STATUSES; 0 is eligible
    flagged: Flags
    imputed: Flags  # by row and input
    classes: Mapping[str, Scores] = field(default_factory=dict)

    def __getitem__(self, rows: slice) -> "Predictions":
        classes = {name: scores[rows] for name, scores in self.classes.items()}
        scores = self.risk_score[rows], self.probability[rows], self.base_value, self.contributions[rows]
        return Predictions(*scores, self.status[rows], self.flagged[rows], self.imputed[rows], classes)

    @property
    def class_probabilities(self) -> Floats:
        return np.column_stack([np.empty((len(self.status), 0)), *(each.probability for each in self.classes.values())])

    @property
    def predicted_class(self) -> NDArray[np.object_]:
        names = np.array([*self.classes, None], dtype=object)
        return names[np.where(self.status == 0, self.class_probabilities.argmax(axis=1), -1)]

    def class_columns(self, features: Sequence[str] = ()) -> dict[str, NDArray[Any]]:
        """For a table. There are none for two classes, and no explanations unless `features` are named."""
        columns: dict[str, NDArray[Any]] = {"predicted_class": self.predicted_class} if self.classes else {}
        columns |= {f"probability_{name}": scores.probability for name, scores in self.classes.items()}
        for name, scores in self.classes.items() if features else ():
            columns[f"class_{name}_risk_score"] = scores.risk_score
            columns[f"class_{name}_base_value"] = np.where(self.status == 0, scores.base_value, np.nan)
            columns |= {
                f"class_{name}_shap_{feature}": scores.contributions[:, place] for place, feature in enumerate(features)
            }
        return columns


def scores_of_classes(names: Sequence[str], heads: Sequence[Scores], *, on_score_scale: bool) -> dict[str, Scores]:
    """The first head votes on "not the first class"; each other one on its own class against the rest.

    The first head's probability is shared among the other classes in proportion to their own, so all sum to 1.
    """
    overall, *others = heads
    base_value = 1 - overall.base_value if on_score_scale else -overall.base_value
    first = Scores(1 - overall.risk_score, 1 - overall.probability, base_value, -overall.contributions)
    total = sum(head.probability for head in others)
    shared = (replace(head, probability=overall.probability * head.probability / total) for head in others)
    return dict(zip(names, [first, *shared], strict=True))
