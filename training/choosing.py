"""Which of a plan's features a model learns from."""

import fnmatch
from collections.abc import Collection, Sequence
from dataclasses import replace

from mhrisk.errors import InputError
from mhrisk.names import feature_name
from mhrisk.plan import FeaturePlan
from mhrisk.signals.catalogue import Feature


def without(features: Sequence[Feature], patterns: Sequence[str]) -> list[Feature]:
    return _dropping(features, _named(features, patterns, "model.exclude"), "model.exclude")


def keeping_only(features: Sequence[Feature], patterns: Sequence[str], setting: str) -> list[Feature]:
    """With no patterns, all are kept."""
    others = {feature.name for feature in features} - _named(features, patterns, setting)
    return _dropping(features, others if patterns else (), setting)


def plan_using(plan: FeaturePlan, features: Sequence[Feature]) -> FeaturePlan:
    used = {feature.name for feature in features}
    return plan.model_copy(update={"audit_only": [name for name in plan.attributes if name not in used]})


def _named(features: Sequence[Feature], patterns: Sequence[str], setting: str) -> set[str]:
    """A signal that follows another over time goes with it."""
    named = set[str]()
    for pattern in patterns:
        wanted = (pattern if "*" in pattern else feature_name(pattern)).lower()
        matches = [
            feature.name
            for feature in features
            if fnmatch.filter([feature.name.lower(), feature.signal.source.lower() if feature.signal else ""], wanted)
        ]
        if not matches:
            raise InputError(f"setting {setting}: {pattern} is not an attribute or a signal of this study")
        named.update(matches)
    return named


def _dropping(features: Sequence[Feature], names: Collection[str], setting: str) -> list[Feature]:
    kept = []
    for feature in features:
        if feature.name not in names:
            kept.append(feature)
        elif feature.signal and feature.signal.counts_interactions:
            # Still an input, since it shows whether a window is empty.
            kept.append(replace(feature, signal=replace(feature.signal, learnt_from=False)))
    if not any(feature.is_learnt_from for feature in kept):
        raise InputError(
            f"setting {setting} leaves nothing to learn from" if names else "there is no column to learn from"
        )
    return kept
