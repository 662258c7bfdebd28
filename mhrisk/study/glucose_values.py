"""Glucose readings in mg/dL, whatever the unit or the meter's words for "off the scale"."""

import re

import numpy as np

from mhrisk.arrays import Flags, Floats, Integers
from mhrisk.errors import InputError
from mhrisk.reading.numbers import read_number
from mhrisk.reading.rows import Rows

MG_DL, MMOL_L, NO_UNIT = "glucose_mg_dl", "glucose_mmol_l", "glucose"
MG_DL_PER_MMOL_L = 18.016
HIGHEST_USABLE = 1000
SENSOR_LOW, SENSOR_HIGH = 40, 400

# Nobody's readings stay under this in mg/dL, and no meter reads over it in mmol/L.
UNIT_BOUNDARY = 35
ENOUGH_READINGS = 5
_OFF_SCALE = re.compile(
    r"[0'\"]*\s*(?:(?P<high>hi|high|above range|>=?\s*[\d.,]+)|lo|low|below range|<=?\s*[\d.,]+)[!'\"]*"
)
_HIGH, _LOW = -1e17, -2e17
_SET_UNIT = 'set glucose.unit to "mg/dL" or "mmol/L"'
WRONG_METER = (
    f"this participant's readings look like mmol/L; put them under {MMOL_L}, "
    'or set glucose.unit = "mg/dL" if they are right'
)


def _read_column(rows: Rows, name: str) -> Floats:
    def rule(text: str) -> float:
        if off_scale := _OFF_SCALE.fullmatch(text.casefold()):
            return _HIGH if off_scale["high"] else _LOW
        return read_number(text, rows.decimal_mark)

    return rows.numbers(name, rule)


def _check_unit(values: Floats, name: str, file: str) -> None:
    numbers = values[(values > 0) & np.isfinite(values)]
    small = numbers < UNIT_BOUNDARY
    enough = len(numbers) >= ENOUGH_READINGS
    if name == MG_DL and small.any() and small.mean() > 0.9 and (enough or (numbers % 1).any()):
        raise InputError(f"{file}: the values under {MG_DL} look like mmol/L; name the column {MMOL_L}, or {_SET_UNIT}")
    if name == MMOL_L and enough and small.mean() < 0.1:
        raise InputError(f"{file}: the values under {MMOL_L} look like mg/dL; name the column {MG_DL}, or {_SET_UNIT}")


def read_glucose(rows: Rows, unit: str | None, low: Floats, high: Floats) -> Floats:
    """NaN where blank. `unit` is the user's word for the whole table; `low` and `high` are each row's device limits."""
    names = [name for name in (MG_DL, MMOL_L) if name in rows.cells]
    if not names and NO_UNIT not in rows.cells:
        raise InputError(
            f"{rows.file} has no column {MG_DL} or {MMOL_L}. "
            f'If yours has another name, set tables.glucose.columns.{MG_DL} = "YOUR NAME"'
        )
    if not names and not unit:
        raise InputError(f"{rows.file}: the column glucose has no unit; name it {MG_DL} or {MMOL_L}, or {_SET_UNIT}")
    glucose = np.full(len(rows), np.nan)
    for name in names or [NO_UNIT]:
        written = _read_column(rows, name)
        if not unit:
            _check_unit(written, name, rows.file)
        in_mmol = unit == "mmol/L" if unit and len(names) < 2 else name == MMOL_L
        values = np.floor(written * MG_DL_PER_MMOL_L + 0.5) if in_mmol else written
        values = np.where(written == _HIGH, high, np.where(written == _LOW, low, values))
        glucose = np.where(np.isnan(glucose), values, glucose)
    rows.reject(np.isinf(glucose), "glucose is not a number")
    rows.reject((glucose <= 0) | (glucose > HIGHEST_USABLE), "glucose is not above 0 and up to 1,000 mg/dL")
    return glucose


def in_wrong_unit(person: Integers, glucose: Floats, low: float, high: float) -> Flags:
    """Marks the readings that are too low to be mg/dL, of people whose meter is set to mmol/L among many."""

    def of_person(rows: Flags) -> Integers:
        return np.bincount(person[rows], minlength=person.max(initial=0) + 1)

    small: Flags = (glucose < UNIT_BOUNDARY) & (glucose != low)
    if not small.any():
        return small
    with_decimals = of_person(small & (glucose > 2) & (glucose % 1 > 0))
    only_small = of_person((glucose >= UNIT_BOUNDARY) & (glucose != high)) == 0
    wrong = (with_decimals >= ENOUGH_READINGS) | (
        only_small & ((of_person(small) >= ENOUGH_READINGS) | (with_decimals > 0))
    )
    marked: Flags = small & wrong[person]
    return marked
