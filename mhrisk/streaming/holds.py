"""Reasons not to close a window yet. A streamed score is final, so these are stricter than `score` is."""

from dataclasses import replace

import numpy as np
import polars as pl

from mhrisk.arrays import date_of
from mhrisk.streaming.checkpoint import Checkpoint
from mhrisk.study.feeds import TRICKLE, USUAL_WEEKS, feed_problems
from mhrisk.study.survey import Study

_MIN_VOLUME = 0.75
_FEWEST_USUAL_RECORDS = 30
_FEW_PEOPLE, _FEW_PEOPLE_SHARE = 5, 0.02
ADVICE = "Send what is missing or, if the drop is real, set scoring.check_feeds = false"


def reason_to_hold(study: Study, checkpoint: Checkpoint) -> str | None:
    """Of the history that a stream starts with, only the latest window is checked."""
    limits, closed, days = study.settings.scoring, checkpoint.state.closed, study.plan.days
    if not limits.check_feeds:
        return None
    if "min_volume" not in limits.model_fields_set:
        limits = limits.model_copy(update={"min_volume": _MIN_VOLUME})
    stricter = replace(study, settings=study.settings.model_copy(update={"scoring": limits}))
    ends = range(study.as_of, study.as_of - 1 if closed is None else closed, -days)
    thin = (problem for end in ends for problem in feed_problems(replace(stricter, newest_day=end)))
    reason = _people_gone(study, checkpoint) or next(thin, None) or _empty_day(study, ends[-1] - days + 1)
    return reason and f"{reason}. {ADVICE}"


def _people_gone(study: Study, checkpoint: Checkpoint) -> str | None:
    """A participants table that was cut short would lose their scores for good."""
    recent = checkpoint.people.filter(pl.col("day") > study.as_of - study.plan.days)["participant_id"].unique()
    gone = int((study.participants.find(recent) < 0).sum())
    is_many = gone > max(_FEW_PEOPLE, _FEW_PEOPLE_SHARE * len(recent))
    return f"participants has lost {gone:,} people who have recent records" if is_many else None


def _empty_day(study: Study, first: int) -> str | None:
    """One day's file that has not come, though later ones have. Coaches have holidays, so their calls do not count."""
    for stream in (stream for stream in study.streams.values() if stream.name != "coaching"):
        for day in range(first, study.as_of + 1):
            usual = np.median([stream.records_on_day[day - 7 * weeks] for weeks in range(1, USUAL_WEEKS // 2)])
            if usual >= _FEWEST_USUAL_RECORDS and stream.records_on_day[day] < TRICKLE * usual:
                return f"{stream.name} has next to no records of {date_of(day)}"
    return None
