"""Each person's lasting habits, and the days on which they use the programme at all."""

from dataclasses import dataclass

import numpy as np

from training.simulation.cohort import Cohort
from training.simulation.sampling import Flags, Floats, happens, sigmoid

_WEEKLY_RETURN_CHANCE = 0.07


@dataclass(frozen=True)
class Habits:
    """One value a person, except that `engaged` also has a column for each day since enrolment."""

    engaged: Flags
    check_chance: Floats
    weekend_factor: Floats
    extra_checks_per_day: Floats
    waking_hour: Floats
    night_chance: Floats
    typical_glucose: Floats
    glucose_log_sd: Floats
    answer_chance: Floats
    unwell_chance: Floats
    contacts_per_day: Floats
    reach_chance: Floats
    sessions_per_day: Floats
    session_seconds: Floats
    web_chance: Floats
    share_chance: Floats
    reminders_per_day: Floats
    open_chance: Floats


def draw_habits(rng: np.random.Generator, cohort: Cohort) -> Habits:
    def trait(case_shift: float = 0.0) -> Floats:
        """A standard normal, moved for cases. Shifts are small, so that cases and controls mostly overlap."""
        return rng.standard_normal(cohort.size) + case_shift * cohort.is_case

    # Shared traits make the signals correlate, as one person's do.
    engagement, control = trait(-0.3), trait(-0.2)
    weekly_lapse_chance = sigmoid(-3.7 - 0.6 * engagement + 0.5 * trait())
    return Habits(
        engaged=_draw_engaged_days(rng, cohort, weekly_lapse_chance),
        check_chance=sigmoid(0.5 + 1.1 * engagement + 0.5 * trait()),
        weekend_factor=sigmoid(2.0 + 0.8 * trait(-0.1)),
        extra_checks_per_day=np.exp(-1.9 + 0.4 * engagement + 0.7 * trait()),
        waking_hour=7.3 + trait(0.3),
        night_chance=sigmoid(-3.4 + 0.9 * trait(0.35)),
        typical_glucose=np.exp(np.log(138) - 0.14 * control + 0.1 * trait()),
        glucose_log_sd=np.exp(np.log(0.21) - 0.15 * control + 0.22 * trait(0.1)),
        answer_chance=sigmoid(0.2 + 1.3 * trait()),
        unwell_chance=sigmoid(-2.3 + 1.2 * trait(0.6)),
        contacts_per_day=np.exp(-4.0 - 0.4 * control + 0.4 * trait()),
        reach_chance=sigmoid(0.2 + 0.4 * engagement + 0.8 * trait(-0.2)),
        sessions_per_day=np.exp(-2.4 + 0.6 * engagement + 0.8 * trait()),
        session_seconds=np.exp(np.log(110) + 0.45 * trait(-0.1)),
        web_chance=sigmoid(-1.6 + 1.4 * trait()),
        share_chance=sigmoid(-3.3 + trait(-0.15)),
        reminders_per_day=np.exp(-2.8 + 0.6 * trait()),
        open_chance=sigmoid(0.5 * engagement + 0.8 * trait(-0.15)),
    )


def _draw_engaged_days(rng: np.random.Generator, cohort: Cohort, lapse_chance: Floats) -> Flags:
    """Everyone starts engaged; each week they may lapse, or come back from a lapse."""
    days_enrolled = cohort.last_day - cohort.first_day + 1
    weeks = int(days_enrolled.max()) // 7 + 1
    engaged: Flags = np.ones((weeks, cohort.size), dtype=np.bool_)
    for week in range(1, weeks):
        engaged[week] = happens(rng, np.where(engaged[week - 1], 1 - lapse_chance, _WEEKLY_RETURN_CHANCE))
    still_enrolled: Flags = np.arange(weeks * 7) < days_enrolled[:, np.newaxis]
    return engaged.T.repeat(7, axis=1) & still_enrolled
