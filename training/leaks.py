"""Finds attributes that identify a person or give the label away."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mhrisk.arrays import Floats
from mhrisk.study.attributes import BUILT_IN_ATTRIBUTES
from mhrisk.study.participants import Participants
from training.evaluation.auc import auc

MOST_CATEGORIES = 250
_ENOUGH_PEOPLE = 20
_GIVEAWAY_AUC = 0.95
_IDENTIFYING_NAME = re.compile(r"(^|_)(id|mrn|ssn|nhs|phone|telephone)(_?(no|number))?$", re.IGNORECASE)


def identifiers(participants: Participants) -> list[str]:
    return [
        f"the attribute {name} looks like an identifier (too few people share a value), and would be copied into the "
        "model; remove it from participants.extra_attributes, or group its values with tables.participants.recode"
        for name, values in participants.attributes.items()
        if is_identifier(name, values)
    ]


def is_identifier(name: str, values: NDArray[Any]) -> bool:
    if values.dtype == object:
        known = [value for value in values if value is not None]
        levels = len(set(known))
        return levels > MOST_CATEGORIES or (levels > len(known) / 2 and levels >= _ENOUGH_PEOPLE)
    numbers = values[~np.isnan(values)]
    is_key = len(numbers) >= _ENOUGH_PEOPLE and len(np.unique(numbers)) == len(numbers) and not (numbers % 1).any()
    if name in BUILT_IN_ATTRIBUTES or not is_key:
        return False
    # Steps a day can all differ too; a key is also dense like a row number, or long and of one width, or so named.
    is_one_width = numbers.min() >= 1e5 and len(str(int(numbers.min()))) == len(str(int(numbers.max())))
    return bool(np.ptp(numbers) < 2 * len(numbers) or is_one_width or _IDENTIFYING_NAME.search(name))


def giveaways(participants: Participants, label: Floats) -> list[str]:
    """Only declared attributes are suspects: the built-in ones are known before any label."""
    labelled = ~np.isnan(label)
    if min((label == 0).sum(), (label == 1).sum()) < _ENOUGH_PEOPLE // 2:
        return []
    return [
        f"the attribute {name} gives the label away: alone it has an AUC of {separation:.2f}. "
        "If it is recorded after the diagnosis, remove it from participants.extra_attributes"
        for name, values in participants.attributes.items()
        if name not in BUILT_IN_ATTRIBUTES
        and not is_identifier(name, values)
        and (separation := _separation(values[labelled], label[labelled])) >= _GIVEAWAY_AUC
    ]


def _separation(values: NDArray[Any], label: Floats) -> float:
    if values.dtype == object:
        _, level = np.unique(values.astype(str), return_inverse=True)
        cases, people = np.bincount(level, label), np.bincount(level)
        # A level of one or two people would predict their labels by chance.
        return auc(label, np.where(people > 2, cases / people, label.mean())[level])
    return max(abs(auc(label, np.nan_to_num(values, nan=end)) - 0.5) + 0.5 for end in (-1e300, 1e300))
