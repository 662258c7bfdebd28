"""A clinical rule as a baseline, such as two readings on different dates above 140 systolic or 90 diastolic."""

from collections.abc import Iterator

import numpy as np

from mhrisk.arrays import Floats
from mhrisk.conditions import Condition
from mhrisk.errors import InputError
from mhrisk.signals.catalogue import Feature
from mhrisk.signals.signal import Signal
from mhrisk.signals.view import View
from mhrisk.study.survey import Study
from training.cleaning import value_column

RULE = "(rule)"


def rule_features(study: Study) -> Iterator[Feature]:
    """1 where any condition holds on enough of the window's dates. It is never an input of a model."""
    settings = study.settings.compare
    conditions = [Condition.parse(text) for text in settings.rule]
    columns = [value_column(study, condition.column, "compare.rule") for condition in conditions]
    if len({stream for stream, _ in columns}) > 1:
        raise InputError("setting compare.rule: expected conditions on one stream")

    def holds(view: View) -> Floats:
        met = [
            condition.holds(view.value(column).values)
            for condition, (_, column) in zip(conditions, columns, strict=True)
        ]
        dates = view.over_days(view.by_day(np.logical_or.reduce(met)).max).total
        return (dates >= settings.rule_occasions).astype(np.float64)

    if conditions:
        yield Feature(RULE, "number", "", columns[0][0], Signal(RULE, "", "", holds))
