"""Names of time zones."""

import zoneinfo
from functools import cache

import polars as pl


@cache
def _names() -> dict[str, str]:
    # `localtime` is a file of the machine, whose zone must never matter.
    return {name.casefold(): name for name in zoneinfo.available_timezones() - {"localtime"}}


@cache
def _converts(name: str) -> bool:
    """Polars does the converting, and has a database of its own."""
    try:
        pl.Series([0], dtype=pl.Datetime("us", "UTC")).dt.convert_time_zone(name)
    except pl.exceptions.PolarsError:
        return False
    return True


def zone_named(text: str) -> str | None:
    """The IANA name, from any letter case, or None."""
    name = _names().get(text.casefold())
    return name if name and _converts(name) else None
