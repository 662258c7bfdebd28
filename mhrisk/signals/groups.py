"""Statistics of consecutive groups of values. NaN is "no value".

Each group is summed alone and in order, so a window's figures are the same to the last bit in any batch.
"""

from functools import cached_property

import numpy as np

from mhrisk.arrays import Flags, Floats, Integers
from mhrisk.compiled import compiled

_COUNT, _TOTAL, _MEAN, _SD, _MIN, _MAX, _FIRST, _LAST = range(8)


@compiled
def _summarise(values: Floats, offsets: Integers) -> Floats:
    summary = np.full((8, len(offsets) - 1), np.nan)
    for group in range(len(offsets) - 1):
        count, total, low, high, first, last = 0, 0.0, np.inf, -np.inf, np.nan, np.nan
        for row in range(offsets[group], offsets[group + 1]):
            value = values[row]
            if value == value:
                first = value if count == 0 else first
                count, total, low, high, last = count + 1, total + value, min(low, value), max(high, value), value
        summary[_COUNT, group], summary[_TOTAL, group] = count, total
        if count == 0:
            continue
        # Equal values have exactly that mean and no spread, whatever rounding did to their sum.
        mean = low if low == high else total / count
        squares = 0.0
        for row in range(offsets[group], offsets[group + 1]):
            if values[row] == values[row]:
                squares += (values[row] - mean) ** 2
        summary[_MEAN, group], summary[_SD, group] = mean, np.sqrt(squares / (count - 1)) if count > 1 else np.nan
        summary[_MIN, group], summary[_MAX, group] = low, high
        summary[_FIRST, group], summary[_LAST, group] = first, last
    return summary


@compiled
def _quartiles(values: Floats, offsets: Integers) -> Floats:
    quartiles = np.full((3, len(offsets) - 1), np.nan)
    present = np.empty(len(values))
    for group in range(len(offsets) - 1):
        count = 0
        for row in range(offsets[group], offsets[group + 1]):
            present[count] = values[row]
            count += values[row] == values[row]
        present[:count].sort()
        for quartile in range(3 if count else 0):
            place = (count - 1) * (quartile + 1) / 4
            below, above = present[int(place)], present[min(int(place) + 1, count - 1)]
            quartiles[quartile, group] = below + (above - below) * (place - int(place))
    return quartiles


@compiled
def _steps(values: Floats, offsets: Integers) -> Floats:
    steps = np.full(len(values), np.nan)
    for group in range(len(offsets) - 1):
        previous = np.nan
        for row in range(offsets[group], offsets[group + 1]):
            if values[row] == values[row]:
                steps[row], previous = abs(values[row] - previous), values[row]
    return steps


def ratio(numerator: Floats, denominator: Floats) -> Floats:
    """NaN where the denominator is 0."""
    return numerator / np.where(denominator != 0, denominator, np.nan)


class Groups:
    """Group `i` is `values[offsets[i]:offsets[i + 1]]`."""

    def __init__(self, values: Floats | Integers | Flags, offsets: Integers) -> None:
        self.values: Floats = np.ascontiguousarray(values, dtype=np.float64)
        self.offsets = offsets

    def where(self, rows: Flags) -> "Groups":
        return Groups(np.where(rows, self.values, np.nan), self.offsets)

    def share(self, rows: Flags) -> Floats:
        """Of the rows that have a value, the share that are in `rows`."""
        return Groups(np.where(np.isnan(self.values), np.nan, rows), self.offsets).mean

    @cached_property
    def steps(self) -> "Groups":
        """The size of the change from each value to the next."""
        return Groups(_steps(self.values, self.offsets), self.offsets)

    @cached_property
    def quartiles(self) -> Floats:
        return _quartiles(self.values, self.offsets)

    @cached_property
    def _summary(self) -> Floats:
        return _summarise(self.values, self.offsets)

    @property
    def count(self) -> Floats:
        return self._statistic(_COUNT)

    @property
    def total(self) -> Floats:
        return self._statistic(_TOTAL)

    @property
    def mean(self) -> Floats:
        return self._statistic(_MEAN)

    @property
    def sd(self) -> Floats:
        return self._statistic(_SD)

    @property
    def min(self) -> Floats:
        return self._statistic(_MIN)

    @property
    def max(self) -> Floats:
        return self._statistic(_MAX)

    @property
    def first(self) -> Floats:
        return self._statistic(_FIRST)

    @property
    def last(self) -> Floats:
        return self._statistic(_LAST)

    @property
    def median(self) -> Floats:
        median: Floats = self.quartiles[1]
        return median

    def _statistic(self, row: int) -> Floats:
        statistic: Floats = self._summary[row]
        return statistic
