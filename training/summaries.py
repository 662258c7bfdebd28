"""What a model keeps of its training data: category lists and distributions, never records."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mhrisk.arrays import Floats
from mhrisk.model.manifest_parts import Input, Summary
from mhrisk.privacy import FEWEST_PEOPLE
from mhrisk.signals.catalogue import Feature
from training.instances import Instances

_DECILES = np.arange(1, 10) / 10


def describe_inputs(features: Sequence[Feature], instances: Instances) -> tuple[list[Input], dict[str, Summary]]:
    inputs, summaries = [], {}
    for feature in features:
        values, categories = instances.column(feature.name), None
        if feature.type == "category":
            categories, summaries[feature.name] = _summarise_categories(values)
        else:
            summaries[feature.name] = summarise_numbers(values)
            if is_known_for_few(values, instances):
                missing_share = summaries[feature.name].missing_share
                summaries[feature.name] = Summary(missing_share=missing_share, typical=None, shares=[1.0])
        inputs.append(
            Input(name=feature.name, type=feature.type, description=feature.description, categories=categories)
        )
    return inputs, summaries


def is_known_for_few(values: Floats, instances: Instances) -> bool:
    """Any summary of such a column, or any split on it, would be those people's own figures."""
    known = ~np.isnan(values)
    return not known.all() and int(np.count_nonzero(np.bincount(instances.group[known]))) < FEWEST_PEOPLE


def _summarise_categories(values: NDArray[Any]) -> tuple[list[str], Summary]:
    counts = Counter(values.tolist())
    missing, categories = counts.pop(None, 0), sorted(counts)
    return categories, Summary(
        missing_share=missing / len(values),
        typical=max(categories, key=counts.__getitem__, default=None),
        shares=[counts[category] / counts.total() for category in categories],
    )


def summarise_numbers(values: Floats) -> Summary:
    known = np.sort(values[~np.isnan(values)])
    if not len(known):
        return Summary(missing_share=1, typical=None)
    cuts = np.unique([float(f"{known[int(share * len(known))]:.4g}") for share in _DECILES])
    up_to_cut = np.searchsorted(known, cuts, side="right")
    return Summary(
        missing_share=1 - len(known) / len(values),
        typical=float(known[(len(known) - 1) // 2] + known[len(known) // 2]) / 2,
        low=-_rounded_up(-known[0]) + 0.0,
        high=_rounded_up(known[-1]),
        cuts=cuts.tolist(),
        shares=(np.diff([0, *up_to_cut, len(known)]) / len(known)).tolist(),
    )


def _rounded_up(value: float) -> float:
    """To two digits, since an exact extreme is one person's value."""
    if abs(value) < 1e-300:
        return 0.0
    unit = 10.0 ** (math.floor(math.log10(abs(value))) - 1)
    return max(float(f"{math.ceil(value / unit) * unit:.3g}"), float(value))
