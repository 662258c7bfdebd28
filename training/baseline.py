"""Demographics alone: a logistic regression on the attributes, which the signals have to beat."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from mhrisk.arrays import Floats
from mhrisk.model.manifest import Manifest
from mhrisk.plan import FeaturePlan
from mhrisk.signals.catalogue import Feature
from training.instances import Instances
from training.summaries import describe_inputs

_INTERCEPT = "(intercept)"


def _terms(manifest: Manifest, instances: Instances) -> dict[str, Floats]:
    """Numbers get a square too: a straight line in age would be a baseline too easy to beat."""
    terms: dict[str, Floats] = {}
    for entry in manifest.inputs:
        if entry.name not in manifest.plan.attributes:
            continue
        values, summary = instances.column(entry.name), manifest.summaries[entry.name]
        if entry.categories is not None:
            terms |= {f"{entry.name}={level}": (values == level).astype(np.float64) for level in entry.categories}
        elif isinstance(summary.typical, float):
            spread = (summary.cuts[-1] - summary.cuts[0]) / 2.5 or 1
            scaled = np.clip(np.nan_to_num((values - summary.typical) / spread), -4, 4)
            terms |= {
                entry.name: scaled,
                f"{entry.name}^2": scaled**2 / 2,
                f"{entry.name} is missing": np.isnan(values) * 1.0,
            }
    return terms


def fit_baseline(manifest: Manifest, instances: Instances) -> dict[str, float]:
    """No weights where the model has no attributes."""
    if not (terms := _terms(manifest, instances)):
        return {}
    # Each person counts once, however many windows they have.
    weight = 1 / np.bincount(instances.group)[instances.group]
    fitted = LogisticRegression(max_iter=500).fit(np.column_stack([*terms.values()]), instances.label, weight)
    weights = {_INTERCEPT: fitted.intercept_[0], **dict(zip(terms, fitted.coef_[0], strict=True))}
    # Rounded, so that the model's version does not hang on the linear algebra's last bits.
    return {name: round(float(weight), 5) for name, weight in weights.items()}


def baseline_scores(manifest: Manifest, instances: Instances) -> Floats:
    weights = manifest.demographics_only
    margin = np.full(len(instances), weights.get(_INTERCEPT, 0.0))
    for name, values in _terms(manifest, instances).items():
        margin += weights.get(name, 0.0) * values
    scores: Floats = expit(margin)
    return scores


def demographics_scorer(
    plan: FeaturePlan, features: Sequence[Feature], instances: Instances
) -> Callable[[Instances], Floats]:
    inputs, summaries = describe_inputs(features, instances)
    manifest = Manifest(plan=plan, inputs=inputs, features=inputs, summaries=summaries)
    return partial(
        baseline_scores, manifest.model_copy(update={"demographics_only": fit_baseline(manifest, instances)})
    )
