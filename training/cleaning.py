"""The 3H paper's rules for leaving people out of training. Each is off until it is set."""

from collections.abc import Iterator

import numpy as np

from mhrisk.arrays import DAY, Flags, Integers, person_day_key
from mhrisk.errors import InputError
from mhrisk.names import header_key
from mhrisk.study.ordering import in_order_once
from mhrisk.study.stream_rules import VALUE, Records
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
    as_of = study.as_of

    def count(streams: dict[str, Records], people: range) -> Integers:
        keys = []
        for records in streams.values():
            day = records["local"] // DAY
            # Shifted, so that a date before 1970 does not borrow from the person.
            keys.append(person_day_key(records["person"], day + 2**30)[records["interaction"] & (day <= as_of)])
        return np.bincount((np.unique(np.concatenate(keys)) >> 32) - people.start, minlength=len(people))

    stores = {name: (stream.store, ("person", "local", "interaction")) for name, stream in study.streams.items()}
    return np.concatenate([*study.engine.over_people(stores, [(each, each) for each in study.slices()], count)])


def _longest_constant(study: Study, name: str, column: str) -> Integers:
    """Each person's most dates in a row, among those with a value, on which it never changed."""
    stream, as_of = study.streams[name], study.as_of

    def longest_runs(records: Records) -> tuple[Integers, Integers]:
        records = in_order_once(records)
        known = ~np.isnan(records[VALUE + column]) & (records["day"] <= as_of)
        person, day, value = (records[key][known] for key in ("person", "day", VALUE + column))
        starts_run = (np.diff(person, prepend=-1) != 0) | (np.diff(value, prepend=np.nan) != 0)
        dates = np.bincount(np.cumsum(starts_run) - 1, starts_run | (np.diff(day, prepend=0) != 0)).astype(np.int64)
        people, first_run = np.unique(person[starts_run], return_index=True)
        return people, np.maximum.reduceat(dates, first_run)

    longest = np.zeros(len(study.participants), dtype=np.int64)
    for people, dates in stream.scan(longest_runs, *stream.columns):
        longest[people] = dates
    return longest
