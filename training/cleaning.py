"""The 3H paper's rules for leaving people out of training. Each is off until it is set."""

from collections.abc import Iterator

import numpy as np

from mhrisk.arrays import DAY, Flags, Integers, person_day_key
from mhrisk.errors import InputError
from mhrisk.names import header_key
from mhrisk.study.stream_rules import VALUE
from mhrisk.study.survey import Study


def cleaning_steps(study: Study) -> Iterator[tuple[str, Flags]]:
    """Each rule in words, and who passes it."""
    rules, participants = study.settings.cleaning, study.participants
    if rules.min_upload_days:
        yield f"Fewer than {rules.min_upload_days} days of uploads", _upload_days(study) >= rules.min_upload_days
    for name in rules.required_attributes:
        if name not in participants.attributes:
            raise InputError(f"setting cleaning.required_attributes: {name} is not an attribute of this study")
        values = participants.attribute(name, np.arange(len(participants)), participants.enrolled, study.plan.plausible)
        yield f"No usable {name}", np.array([value is not None and value == value for value in values], dtype=bool)
    for name in rules.constant:
        stream, column = value_column(study, name, "cleaning.constant")
        yield (
            f"The same {name} for over {rules.constant_days} days",
            _longest_constant(study, stream, column) <= rules.constant_days,
        )


def value_column(study: Study, name: str, setting: str) -> tuple[str, str]:
    """`STREAM.COLUMN`, as the plan spells it."""
    stream, _, column = name.partition(".")
    values = study.plan.streams[stream].values if stream in study.plan.streams else []
    for value in [*values, *["glucose_mg_dl"] * (stream == "glucose" and stream in study.streams)]:
        if header_key(value) == header_key(column):
            return stream, value
    raise InputError(f"setting {setting}: expected STREAM.COLUMN, one of a stream's values, and found {name}")


def _upload_days(study: Study) -> Integers:
    days = np.zeros(len(study.participants), dtype=np.int64)
    for people in max((stream.slices() for stream in study.streams.values()), key=len):
        keys = []
        for stream in study.streams.values():
            records = stream.store.read(people, ("person", "local", "interaction"))
            day = records["local"] // DAY
            # Shifted, so that a date before 1970 does not borrow from the person.
            keys.append(person_day_key(records["person"], day + 2**30)[records["interaction"] & (day <= study.as_of)])
        days += np.bincount(np.unique(np.concatenate(keys)) >> 32, minlength=len(days))
    return days


def _longest_constant(study: Study, name: str, column: str) -> Integers:
    """Each person's most dates in a row, among those with a value, on which it never changed."""
    stream, longest = study.streams[name], np.zeros(len(study.participants), dtype=np.int64)
    for people in stream.slices():
        records = stream.ordered(people)
        known = ~np.isnan(records[VALUE + column]) & (records["day"] <= study.as_of)
        person, day, value = (records[key][known] for key in ("person", "day", VALUE + column))
        starts_run = (np.diff(person, prepend=-1) != 0) | (np.diff(value, prepend=np.nan) != 0)
        dates = np.bincount(np.cumsum(starts_run) - 1, starts_run | (np.diff(day, prepend=0) != 0))
        np.maximum.at(longest, person[starts_run], dates.astype(np.int64))
    return longest
