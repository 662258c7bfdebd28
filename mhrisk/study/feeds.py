"""Checks that each stream is fresh and whole. A late feed looks exactly like everyone stopping at once."""

from typing import Any

import numpy as np

from mhrisk.arrays import DAY, Integers, date_of, sorted_once
from mhrisk.errors import InputError
from mhrisk.study.stream_rules import Records
from mhrisk.study.streams import Stream
from mhrisk.study.survey import Study

USUAL_WEEKS = 8
# Fewer people than this can all fall silent by chance. With no earlier weeks to go by, it takes more.
_FEWEST_PEOPLE, _FEWEST_WITH_NO_HISTORY = 5, 20
_FEWEST_EXPECTED = 15
_STANDARD_DEVIATIONS = 4
# A week with less than this share of the busiest one's volume is a trickle, and no guide to the usual.
TRICKLE = 0.1


def check_feeds(study: Study) -> None:
    if problems := feed_problems(study):
        advice = "Load the missing records, or set windows.as_of to a date that every stream reaches"
        raise InputError("\n".join([*problems, f"{advice}. If the drop is real, set scoring.check_feeds = false"]))


def feed_problems(study: Study) -> list[str]:
    streams = study.streams.values() if study.settings.scoring.check_feeds and study.plan.anchor != "waves" else ()
    return [problem for stream in streams if (problem := _problem(study, stream))]


def is_short_of(found: Any, expected: float, share: float) -> Any:
    """Whether a count, or each of an array of them, is under that share of the usual by more than chance explains."""
    return (found < share * expected) & (expected - found > _STANDARD_DEVIATIONS * expected**0.5)


def _problem(study: Study, stream: Stream) -> str | None:
    as_of, limits = study.as_of, study.settings.scoring
    if not (days := sorted(day for day in stream.records_on_day if day <= as_of)):
        stream.report.note("no records, so it is scored as no activity by anyone")
        return None
    # Whole weeks that end on as_of, reaching back to before the bulk of the stream stopped.
    so_far, recent_weeks = np.cumsum([stream.records_on_day[day] for day in days]), -(-study.plan.days // 7)
    weeks = (as_of - days[np.searchsorted(so_far, 0.9 * so_far[-1])]) // 7 + recent_weeks + USUAL_WEEKS
    first = as_of + 1 - 7 * weeks
    active, people = _people_active_each_day(stream, first, as_of)
    enrolled = _people_enrolled_each_day(study, first, as_of)
    if min(people, enrolled[-study.plan.days :].max()) < _FEWEST_PEOPLE:
        return None
    weekly_active, weekly_enrolled = (daily.reshape(weeks, 7).sum(axis=1) for daily in (active, enrolled))
    busy = np.flatnonzero(weekly_active > TRICKLE * weekly_active.max())
    earlier = busy[busy < weeks - recent_weeks][-USUAL_WEEKS:]
    if not len(earlier) and people < _FEWEST_WITH_NO_HISTORY:
        return None
    usual_rate = float(np.median((weekly_active / np.maximum(weekly_enrolled, 1))[earlier if len(earlier) else busy]))
    lag = int(np.argmax(active[::-1] > 0))
    if lag > limits.max_lag_days and usual_rate * enrolled[-lag:].sum() >= _FEWEST_EXPECTED:
        return (
            f"{stream.name} is stale: its newest interaction is on {date_of(as_of - lag)}, {lag} days before "
            f"as_of ({date_of(as_of)}); scoring.max_lag_days allows {limits.max_lag_days}"
        )
    for week in range(weeks - 1, weeks - 1 - max(study.plan.days // 7, 1), -1):
        expected, found = usual_rate * weekly_enrolled[week], weekly_active[week]
        if is_short_of(found, expected, limits.min_volume):
            return (
                f"{stream.name} is incomplete: in the week to {date_of(first + 7 * week + 6)} its volume is "
                f"{found / expected:.0%} of the usual; scoring.min_volume allows {limits.min_volume:.0%}"
            )
    return None


def _people_active_each_day(stream: Stream, first: int, last: int) -> tuple[Integers, int]:
    """People, not rows, so that one sensor or a re-uploaded file does not move the figure."""
    span = last + 1 - first

    def count(records: Records) -> tuple[Integers, int]:
        person, day = records["person"].astype(np.int64), records["local"] // DAY
        counted = (day >= first) & (day <= last) & records["interaction"]
        person_days = sorted_once((person * span + day - first)[counted])
        people = int(np.count_nonzero(np.diff(person_days // span, prepend=-1)))
        return np.bincount(person_days % span, minlength=span), people

    active, people = np.zeros(span, dtype=np.int64), 0
    for daily, some in stream.scan(count, "person", "local", "interaction"):
        active, people = active + daily, people + some
    return active, people


def _people_enrolled_each_day(study: Study, first: int, last: int) -> Integers:
    days, participants = np.arange(first, last + 1), study.participants
    joined = np.searchsorted(np.sort(participants.enrolled), days, side="right")
    enrolled: Integers = joined - np.searchsorted(np.sort(participants.left), days)
    return enrolled.clip(min=0)
