"""Nightscout's entries, which are always in mg/dL."""

import numpy as np
import polars as pl

from mhrisk.arrays import DAY, SECOND
from mhrisk.importing.records import METER, SENSOR, at_offset, glucose_readings, instants_of, looked_up
from mhrisk.reading.dates import NO_OFFSET
from mhrisk.reading.rows import Rows
from mhrisk.reading.timestamps import Timestamps, read_timestamps
from mhrisk.study.glucose_values import MG_DL

JSON_KEYS = {name: name for name in ("type", "sgv", "mbg", "date", "dateString", "utcOffset")}
_LOWEST_SENSOR_VALUE = 39
_LARGEST_OFFSET_MINUTES = 14 * 60
# From 2001 to 2286. The same numbers a thousand times smaller are seconds.
_MILLISECONDS = (1e12, 1e13)


def read_nightscout(rows: Rows) -> pl.DataFrame:
    sensor_values, meter_values = rows.text("sgv"), rows.text("mbg")
    implied = np.where(sensor_values != "", SENSOR, np.where(meter_values != "", METER, ""))
    kinds = np.where(rows.text("type") == "", implied, looked_up(rows, "type", {"sgv": SENSOR, "mbg": METER}))
    rows.skip(kinds == "", "not a reading (calibration curves, sensor records)")
    is_error_code = (kinds == SENSOR) & (rows.numbers("sgv") < _LOWEST_SENSOR_VALUE)
    rows.skip(is_error_code, f"a sensor's error code (sgv under {_LOWEST_SENSOR_VALUE})")
    values = np.where(kinds == SENSOR, sensor_values, meter_values)
    return glucose_readings(rows, _local_times(rows), values, np.full(len(rows), MG_DL, dtype=object), kinds)


def _local_times(rows: Rows) -> Timestamps:
    """`date` is the instant. `dateString` comes in each uploader's own form, so it is the second choice."""
    epoch = rows.numbers("date")
    epoch = np.where(epoch < _MILLISECONDS[0], epoch * 1000, epoch)
    has_epoch = (epoch >= _MILLISECONDS[0]) & (epoch < _MILLISECONDS[1])
    texts = rows.text("dateString")
    is_iso = rows.apply("dateString", lambda text: text[:4].isdigit(), bool)
    written = read_timestamps(
        pl.Series(np.where(is_iso | ~has_epoch, texts, "").tolist(), dtype=pl.String), rows.date_style
    )
    rows.reject(~has_epoch & ~written.present, "neither date nor dateString is a real time")
    instants = np.where(has_epoch, np.where(has_epoch, epoch, 0).astype(np.int64) * 1000, instants_of(written))
    minutes = rows.numbers("utcOffset")
    # The server writes an offset of 0 where the uploader gave none.
    stated = (np.abs(minutes) <= _LARGEST_OFFSET_MINUTES) & (minutes != 0)
    offset = np.where(stated, minutes, 0).astype(np.int64) * 60 * SECOND
    offset = np.where(~stated & (np.abs(written.offset) < DAY), written.offset, offset)
    stamps = at_offset(instants, offset)
    on_own_clock = ~has_epoch & (written.offset == NO_OFFSET)
    stamps.written[on_own_clock], stamps.offset[on_own_clock] = written.written[on_own_clock], NO_OFFSET
    return stamps
