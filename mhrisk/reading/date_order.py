"""Settles day or month first from a whole file's dates, or says that it cannot be done."""

import re
from collections.abc import Callable, Iterable

from mhrisk.errors import InputError
from mhrisk.reading.dates import INVALID, both_readings, midnight

_SHORT_ISO = re.compile(r"(\d\d)[-/.](\d\d)[-/.](\d\d)")
# Read in the wrong order, days become months or years, and the dates spread at least this many times wider.
_MUCH_WIDER = 5
_FEWEST_DATES = 4


def _span(days: Iterable[int]) -> int:
    days = list(days)
    return max(days) - min(days)


def orders_shown(dates: Iterable[str]) -> set[bool]:
    """True if some date can only be day first, and False if some date can only be month first."""
    readings = filter(None, map(both_readings, dates))
    return {
        month_first == INVALID
        for day_first, month_first in readings
        if (day_first == INVALID) != (month_first == INVALID)
    }


def settle_day_first(dates: Iterable[str], where: str, shown_by_table: Callable[[], set[bool]]) -> bool:
    """A file that shows no order takes that of the table's other files."""

    def ambiguous(cause: str) -> InputError:
        return InputError(
            f"{where}: the order of day and month is ambiguous ({cause}); "
            'set reading.date_format (or tables.NAME.date_format) to "%d/%m/%Y" or "%m/%d/%Y"'
        )

    readings = {text: both for text in set(dates) if (both := both_readings(text))}
    own = orders_shown(readings)
    if len(shown := own or shown_by_table()) != 1:
        raise ambiguous("some dates are day first and others month first" if shown else "no day is above 12")
    (day_first,) = shown
    chosen = {text: both[not day_first] for text, both in readings.items() if both[not day_first] != INVALID}
    either = [both for both in readings.values() if INVALID not in both]
    if len(either) >= max(_FEWEST_DATES, _MUCH_WIDER * (len(chosen) - len(either))):
        spans = [_span(both[place] for both in either) for place in (not day_first, day_first)]
        if spans[0] > _MUCH_WIDER * spans[1]:
            raise ambiguous("hardly any date shows it, and the rest fit the other order better")
    year_first = [midnight(*match.groups()) if (match := _SHORT_ISO.fullmatch(text)) else INVALID for text in chosen]
    could_be_year_first = len(chosen) >= _FEWEST_DATES and INVALID not in year_first
    if could_be_year_first and _span(chosen.values()) > _MUCH_WIDER * _span(year_first):
        raise ambiguous('the year may come first, as in "%y-%m-%d"')
    return day_first
