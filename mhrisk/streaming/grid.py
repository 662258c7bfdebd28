"""Where the windows of a stream lie."""

from datetime import date
from typing import Self

import numpy as np

from mhrisk.arrays import Integers, day_number
from mhrisk.errors import InputError
from mhrisk.plan import FeaturePlan, Stored
from mhrisk.study.feeds import USUAL_WEEKS

A_MONDAY = date(1970, 1, 5)
# A record's date may be read a day off before its person's time zone is known.
_SPARE_DAYS = 2


class Grid(Stored):
    """What a checkpoint was started with, and cannot change."""

    days: int
    origin: int | None  # the first date of some window; None where each person's count from their enrolment
    kept_days: int
    streams: list[str]

    @classmethod
    def of(cls, plan: FeaturePlan, origin: date | None) -> Self:
        if origin and not plan.counts_back:
            raise InputError("--origin: this model's windows count from each enrolment; leave it out")
        # The window before gives `previous_risk_score`, and the check of the feeds needs the usual weeks.
        kept_days = plan.days + max(plan.history_days, 7 * USUAL_WEEKS) + _SPARE_DAYS
        first = day_number(origin or A_MONDAY) % plan.days if plan.counts_back else None
        return cls(days=plan.days, origin=first, kept_days=kept_days, streams=sorted(plan.streams))

    def last_closing(self, day: int) -> int:
        """The latest date, up to this one, on which anyone's window can end."""
        return day if self.origin is None else day - (day + 1 - self.origin) % self.days

    def last_ends(self, enrolled: Integers, closed: int) -> Integers:
        """The end of each person's latest closed window."""
        return closed - (closed + 1 - enrolled) % self.days if self.origin is None else np.full_like(enrolled, closed)
