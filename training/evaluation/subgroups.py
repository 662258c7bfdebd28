"""Who is in each split, and how the model does for each gender, race and age band."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mhrisk.pages import Figures
from mhrisk.plan import FeaturePlan
from training.evaluation.auc import auc_measure, interval, resampled, share_measure
from training.evaluation.scored import Scored
from training.instances import Instances

# Below this a figure is noise, and a count could point at a person.
SMALLEST_GROUP = 11
_AUDITED = ("gender", "race", "ethnicity", "age", "age_band")
_AGE_BANDS = {"under 30": 30, "30 to 44": 45, "45 to 59": 60, "60 to 74": 75, "75 and over": np.inf}
_RESAMPLES = 400
_UNKNOWN = "not recorded"


def audited_attributes(plan: FeaturePlan) -> list[str]:
    """The usual ones, and any other category that was excluded from the model in order to be audited."""
    return [
        name
        for name, kind in plan.attributes.items()
        if name == "age" or (kind == "category" and (name in _AUDITED or name in plan.audit_only))
    ]


def _groups(instances: Instances, name: str) -> tuple[list[str], NDArray[Any]]:
    values = instances.column(name)
    if values.dtype == object:
        groups = np.array([_UNKNOWN if value is None else value for value in values], dtype=object)
        return sorted(set(groups)), groups
    names = [*_AGE_BANDS, _UNKNOWN]
    groups = np.array(names, dtype=object)[np.searchsorted([*_AGE_BANDS.values()], values, side="right")]
    return [band for band in names if band in set(groups)], groups


def demographics(instances: Instances, plan: FeaturePlan) -> Figures:
    """People in each group, by their first window. Small groups are pooled, and a small pool has no count."""
    first = instances[np.unique(instances.windows.person, return_index=True)[1]]
    table: Figures = {}
    for name in [*audited_attributes(plan), *(["smoking"] if "smoking" in plan.attributes else [])]:
        levels, groups = _groups(first, name)
        counts = {level: int((groups == level).sum()) for level in levels}
        table[name] = {level: count for level, count in counts.items() if count >= SMALLEST_GROUP}
        if pooled := len(first) - sum(table[name].values()):
            table[name]["smaller groups"] = pooled if pooled >= SMALLEST_GROUP else None
    return {
        "participants": len(first),
        "instances": len(instances),
        "case_participants": instances.people_in_class(1),
        "groups": table,
    }


def by_subgroup(scored: Scored, plan: FeaturePlan) -> Figures:
    results: Figures = {}
    for name in audited_attributes(plan):
        levels, groups = _groups(scored.instances, name)
        results[name] = {}
        for level in levels:
            part = scored[groups == level]
            shown = level if len(part.instances.people) >= SMALLEST_GROUP else "smaller groups"
            is_enough = part.instances.smallest_class >= SMALLEST_GROUP
            results[name][shown] = _group_figures(part) if is_enough else {"suppressed": True}
    return results


def _group_figures(scored: Scored) -> Figures:
    label, flagged, group = scored.label, scored.flagged.astype(np.float64), scored.instances.group
    measures = {
        "auc": auc_measure(label, scored.risk_score, group),
        "sensitivity": share_measure(flagged, label, group),
        "specificity": share_measure(1 - flagged, 1 - label, group),
        "flagged_share": share_measure(flagged, np.ones(len(label)), group),
    }
    people = len(scored.instances.people)
    figures: Figures = {
        "suppressed": False,
        "participants": people,
        "case_share": float(label.mean()),
        "mean_probability": float(scored.probability.mean()),
    }
    for (name, measure), values in zip(
        measures.items(), resampled([*measures.values()], people, _RESAMPLES), strict=True
    ):
        figures |= {name: float(measure(np.ones(people))), f"{name}_ci": interval(values)}
    counts = {"sensitivity": scored.instances.people_in_class(1), "specificity": scored.instances.people_in_class(0)}
    for name, count in (counts | {"flagged_share": people}).items():
        # Resampling none or all gives no width, so these get the exact binomial bound.
        if figures[name] in (0, 1):
            bound = 0.025 ** (1 / count)
            figures[f"{name}_ci"] = [bound, 1.0] if figures[name] else [0.0, 1 - bound]
    return figures
