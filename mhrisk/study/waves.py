"""A study whose moments are waves: each person has one window, which ends at their last wave that may be used."""

from collections import Counter

import numpy as np

from mhrisk.arrays import DAY, NEVER, Flags, Integers
from mhrisk.errors import InputError
from mhrisk.plan import WAVE
from mhrisk.study.stream_rules import VALUE
from mhrisk.study.streams import Stream

MOST_WAVES = 12
_FEWEST_SHARE = 0.05
# Someone scored later may have waited longer between waves than anyone in training did.
_SPARE = 1.5


def usable_waves(stream: Stream, *, with_last: bool) -> list[float]:
    """The label is taken at the last wave, whose own measurements may simply define it."""
    records_in = Counter(wave for records in stream.scan(VALUE + WAVE) for wave in records[VALUE + WAVE].tolist())
    # A mistyped wave 4 must not turn the label's wave into a feature.
    found = sorted(wave for wave, count in records_in.items() if count >= _FEWEST_SHARE * max(records_in.values()))
    waves = found if with_last else found[:-1]
    if not 2 <= len(waves) <= MOST_WAVES:
        raise InputError(
            f"{stream.name} has {len(found)} waves; expected 2 to {MOST_WAVES} besides the last, which has the label. "
            "If its measurements do not define the label, set features.use_last_wave = true"
        )
    return waves


def wave_dates(stream: Stream, waves: list[float], as_of: int) -> tuple[Integers, Integers]:
    """Each person's first and last date in these waves; NEVER and -NEVER if they have none."""
    first, last = np.full(len(stream.first_day), NEVER), np.full(len(stream.first_day), -NEVER)
    for records in stream.scan("person", "local", VALUE + WAVE):
        day = records["local"] // DAY
        used = np.isin(records[VALUE + WAVE], waves) & (day <= as_of)
        np.minimum.at(first, records["person"][used], day[used])
        np.maximum.at(last, records["person"][used], day[used])
    return first, last


def days_to_hold(first: Integers, last: Integers) -> int:
    return int(_SPARE * (last - first).max(initial=0)) + 1


def came_to_a_later_wave(stream: Stream, waves: list[float]) -> Flags:
    came = np.zeros(len(stream.first_day), dtype=bool)
    for records in stream.scan("person", VALUE + WAVE):
        came[records["person"][records[VALUE + WAVE] > max(waves)]] = True
    return came
