"""Reads a Medical Event Data Standard data set: Parquet shards of subject, time, code and value."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from mhrisk.errors import InputError
from mhrisk.importing.export import Export
from mhrisk.importing.meds_codes import Meaning, meaning_of
from mhrisk.importing.options import is_usable_id
from mhrisk.importing.records import CODED_COLUMNS, coded_records, glucose_readings, unit_column
from mhrisk.reading.cells import cell_text
from mhrisk.reading.files import readable

_ATTRIBUTES = ("gender", "race", "ethnicity", "birth_year")
_MEANINGS = dict.fromkeys(("code", *Meaning._fields), pl.String)
_MOST_FOLDERS_UP = 4


def read_meds(shards: Sequence[Path]) -> Export:
    more = f" and {len(shards) - 1:,} more" if len(shards) > 1 else ""
    export = Export(f"{shards[0]}{more}", "MEDS", names_participants=True)
    interpreter = cache(_interpreter)
    for shard in shards:
        folders = shard.absolute().parents[:_MOST_FOLDERS_UP]
        metadata = next(filter(Path.exists, (folder / "metadata" / "codes.parquet" for folder in folders)), None)
        events = _wanted_events(shard, interpreter(metadata), export)
        _add_people(events.filter(pl.col("table").is_in(_ATTRIBUTES)), export)
        _add_glucose(events.filter(table="glucose"), str(shard), export)
        for table, (date, *_) in CODED_COLUMNS.items():
            chosen = events.filter(table=table)
            text = "drug" if table == "prescriptions" else "code"
            cells = chosen.select("participant_id", "system", pl.col("time").alias(date), pl.col("text").alias(text))
            if len(chosen):
                rows = export.rows(table, str(shard), cells.to_dict(), chosen["place"].to_numpy(), are_lines=False)
                export.add(table, coded_records(rows, table))
    return export


def _interpreter(metadata: Path | None) -> Callable[[str], Meaning | None]:
    entries = {}
    if metadata:
        with readable(metadata):
            entries = {row.get("code"): row for row in pl.read_parquet(metadata, glob=False).iter_rows(named=True)}

    def interpret(code: str) -> Meaning | None:
        entry = entries.get(code, {})
        parents = entry.get("parent_codes") or []
        parents = [cell_text(parent) for parent in (parents if isinstance(parents, list) else [parents])]
        return meaning_of(code, cell_text(entry.get("description")), parents)

    return cache(interpret)


def _wanted_events(shard: Path, interpret: Callable[[str], Meaning | None], export: Export) -> pl.DataFrame:
    """Most events are of no use here, so they are dropped before the shard is in memory."""
    with readable(shard):
        scan = pl.scan_parquet(shard, glob=False)
        names = scan.collect_schema().names()
        # The first versions of the standard said patient_id.
        subject = "subject_id" if "subject_id" in names else "patient_id"
        if not {subject, "time", "code"} <= set(names):
            raise InputError(f"{shard} is not a MEDS shard; expected the columns subject_id, time and code")
        optional = [
            (pl.col(name) if name in names else pl.lit(None)).cast(pl.String).alias(name)
            for name in ("numeric_value", "text_value", "unit")
        ]
        scan = scan.select(subject, "time", pl.col("code").cast(pl.String), *optional).with_row_index("place", 1)
        subjects = scan.select(pl.col(subject).drop_nulls().unique()).collect().to_series()
        codes = scan.group_by("code").len().collect()
        meanings = [(code, *meaning) for code in codes["code"].drop_nulls() if (meaning := interpret(code))]
        events = scan.join(pl.LazyFrame(meanings, _MEANINGS, orient="row"), on="code").sort("place").collect()
    ids = {value: cell_text(value) for value in subjects}
    if events[subject].has_nulls() or not all(map(is_usable_id, ids.values())):
        raise InputError(f"{shard}: some events have no usable {subject}")
    for participant in ids.values():
        export.people.setdefault(participant, {})
    if others := int(codes["len"].sum()) - len(events):
        export.leave_out("glucose", "an event of another kind", others)
    return events.with_columns(participant_id=pl.col(subject).replace_strict(ids, return_dtype=pl.String))


def _add_people(events: pl.DataFrame, export: Export) -> None:
    year = pl.col("time").cast(pl.String).str.extract(r"^(\d{4})")
    stated = pl.when(pl.col("text") != "").then("text").otherwise("text_value")
    value = pl.when(table="birth_year").then(year).otherwise(stated).alias("value")
    for participant, name, text in events.select("participant_id", "table", value).drop_nulls().iter_rows():
        export.people[participant].setdefault(name, text)


def _add_glucose(events: pl.DataFrame, file: str, export: Export) -> None:
    if events.is_empty():
        return
    events = events.with_columns(
        timestamp="time",
        value=pl.coalesce(pl.col("numeric_value").replace("NaN", None), "text_value"),
        unit=pl.coalesce(pl.col("unit").replace("", None), "stated_unit"),
    )
    rows = export.rows("glucose", file, events.to_dict(), events["place"].to_numpy(), are_lines=False)
    # De-identification leaves underscores where a result was.
    rows.skip(rows.apply("value", lambda text: not text.strip("_"), bool), "a glucose test with no result")
    units = np.where(rows.text("unit") == "", rows.text("usual_unit"), rows.apply("unit", unit_column, object))
    readings = glucose_readings(rows, rows.timestamps("timestamp"), rows.text("value"), units, rows.text("kind"))
    export.add("glucose", readings)
