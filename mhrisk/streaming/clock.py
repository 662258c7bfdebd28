"""How far each stream's records have come, and where they began. A few devices with the wrong date move neither."""

import math
from dataclasses import dataclass
from datetime import date
from typing import Self

import numpy as np

from mhrisk.arrays import NEVER, Integers, date_of, day_number
from mhrisk.settings import ScoringSettings
from mhrisk.streaming.checkpoint import Checkpoint
from mhrisk.study.survey import Study

_FEWEST_PEOPLE, _SHARE_OF_PEOPLE = 3, 0.01
# A stream of fewer people can fall silent by chance.
_PEOPLE_TO_KEEP_TIME = 5
_DAYS_TO_A_FIRST_RECORD = 14


def _quorum(people: int) -> int:
    return min(max(_FEWEST_PEOPLE, math.ceil(_SHARE_OF_PEOPLE * people)), (people + 1) // 2)


@dataclass(frozen=True)
class Clock:
    reached: dict[str, int]  # by stream
    limits: ScoringSettings

    @classmethod
    def of(cls, checkpoint: Checkpoint, limits: ScoringSettings) -> Self:
        newest = {stream: checkpoint.days_of(stream)["day"].to_numpy() for stream in checkpoint.state.grid.streams}
        fewest, today = min(_PEOPLE_TO_KEEP_TIME, max(1, *map(len, newest.values()))), day_number(date.today())
        reached = {
            stream: min(int(np.sort(days)[-_quorum(len(days))]), today)
            for stream, days in newest.items()
            if len(days) >= fewest
        }
        return cls(reached, limits)

    @property
    def now(self) -> int:
        return (min if self.limits.check_feeds else max)(self.reached.values(), default=-NEVER)

    @property
    def fastest(self) -> int:
        return max(self.reached.values(), default=-NEVER)

    def straggler(self) -> str | None:
        if self.fastest - self.now <= self.limits.max_lag_days:
            return None
        slowest = min(self.reached, key=self.reached.__getitem__)
        return f"{slowest} is stale: it has reached {date_of(self.now)}, and another stream {date_of(self.fastest)}"


def whole_since(study: Study) -> int:
    """The date from which every stream is there, or -NEVER if each goes back to its people's enrolment."""
    return max(_start_if_cut(stream.first_day, study.participants.enrolled) for stream in study.streams.values())


def _start_if_cut(first_day: Integers, enrolled: Integers) -> int:
    """A history was cut where many who have records enrolled long before any began, longer than newcomers take."""
    first_day, enrolled = first_day[first_day != NEVER], enrolled[first_day != NEVER]
    if not (people := len(first_day)):
        return -NEVER
    start = int(np.sort(first_day)[_quorum(people) - 1])
    waits = (first_day - enrolled)[enrolled >= start]
    early = (enrolled < start - _DAYS_TO_A_FIRST_RECORD - (np.median(waits) if len(waits) else 0)).sum()
    return start if early > min(3 * _quorum(people), people // 2) else -NEVER
