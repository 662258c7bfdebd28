"""Measures for each class, where there are more than two."""

from collections.abc import Sequence

import numpy as np

from mhrisk.pages import Figures
from training.evaluation.auc import auc_measure, interval, resampled
from training.evaluation.scored import Scored


def by_class(scored: Scored, names: Sequence[str]) -> Figures:
    """Each class against the rest, by its probability. The confusion matrix has a row for each true class."""
    instances, probabilities = scored.instances, scored.class_probabilities
    outcome, people = instances.outcome.astype(np.int64), len(instances.people)
    present = np.unique(outcome).tolist()
    measures = [auc_measure((outcome == index) * 1.0, probabilities[:, index], instances.group) for index in present]
    aucs, samples = [measure(np.ones(people)) for measure in measures], resampled(measures, people)
    confusion = np.bincount(outcome * len(names) + probabilities.argmax(axis=1), minlength=len(names) ** 2)
    return {
        "classes": {
            names[index]: {
                "instances": int((outcome == index).sum()),
                "auc": area,
                "auc_ci": interval(values),
                "share": float((outcome == index).mean()),
                "mean_probability": float(probabilities[:, index].mean()),
            }
            for index, area, values in zip(present, aucs, samples, strict=True)
        },
        "macro_auc": float(np.mean(aucs)),
        "class_confusion": dict(zip(names, confusion.reshape(len(names), -1).tolist(), strict=True)),
    }
