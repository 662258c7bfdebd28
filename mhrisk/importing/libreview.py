"""LibreView's export. The rows above its header vary, hold the patient's name, and are never read."""

import numpy as np
import polars as pl

from mhrisk.importing.device_tables import DeviceFormat, Field, Headers
from mhrisk.importing.records import METER, SCAN, SENSOR, device_clock, glucose_readings, unit_of_header
from mhrisk.reading.rows import Rows

# LibreView writes in the account's language.
_RECORD_TYPE = ("recordtype", "aufzeichnungstyp", "tipoderegistro", "typedenregistrement", "tipodiregistrazione")
_KIND_OF_RECORD_TYPE = {0: SENSOR, 1: SCAN, 2: METER}


def _glucose_field(kind: str, words: str) -> Field:
    return Field(kind, rf"(?!.*(keton|c[eé]ton|cheton)).*({words}).*(mgdl|mmoll)", "number")


def _read(rows: Rows, headers: Headers) -> pl.DataFrame:
    record_type = rows.numbers("record_type")
    values, units, kinds = (np.full(len(rows), "", dtype=object) for _ in range(3))
    has_value = np.zeros(len(rows), dtype=bool)
    for number, kind in _KIND_OF_RECORD_TYPE.items():
        chosen, written = record_type == number, rows.text(kind)
        values[chosen], units[chosen], kinds[chosen] = written[chosen], unit_of_header(headers.get(kind, "")), kind
        has_value |= ~np.isnan(rows.numbers(kind))
    rows.skip((kinds == "") & ~has_value, "not a reading (notes, insulin, food, ketones)")
    rows.reject(kinds == "", "the record type is not 0, 1 or 2")
    return glucose_readings(rows, device_clock(rows), values, units, kinds)


LIBREVIEW = DeviceFormat(
    "LibreView",
    (*_RECORD_TYPE, "devicetimestamp", "historicglucosemgdl", "historicglucosemmoll"),
    (
        Field("record_type", "|".join(_RECORD_TYPE)),
        Field("timestamp", r".*(timestamp|zeitstempel|sellodetiempo|marcadehora|horodatage).*|time|hora", "date"),
        _glucose_field(SENSOR, "hist[oó]ri|verlauf|storico"),
        _glucose_field(SCAN, "scan|leída"),
        _glucose_field(METER, "strip|streifen|tira|bandelette|striscia"),
    ),
    lambda headers: {"record_type", "timestamp"} <= headers.keys() and bool({SENSOR, SCAN, METER} & headers.keys()),
    _read,
)
