"""Reads a stream's files into a store, and notes on the way what the survey needs."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mhrisk.arrays import DAY, NEVER, Integers, date_of
from mhrisk.errors import InputError
from mhrisk.names import feature_name, header_key
from mhrisk.plan import WAVE, ActivityPlan, FeaturePlan, StreamPlan
from mhrisk.reading.report import TableReport
from mhrisk.reading.rows import Rows
from mhrisk.reading.sources import find_table
from mhrisk.reading.table import ID, TableReader
from mhrisk.settings import Settings, StreamSettings
from mhrisk.study.glucose_values import MG_DL, MMOL_L, NO_UNIT, in_wrong_unit
from mhrisk.study.intensities import read_intensities
from mhrisk.study.matching import IdMatcher
from mhrisk.study.ordering import in_order_once, take
from mhrisk.study.participants import Participants
from mhrisk.study.store import RecordStore, slices_of_people
from mhrisk.study.stream_rules import (
    BUILT_IN_COLUMNS,
    READING_TYPE,
    TIMESTAMP,
    VALUE,
    Levels,
    Records,
    StreamCleaner,
    stream_columns,
)

SLICE_ROWS = 500_000
_FEWEST_TIMED_SHARE = 0.02
_PLACE = ("file", "line")
_LEVELS_THAT_SIGNALS_READ = {"feeling": {"well", "unwell"}, "meal": {"before", "after"}, "kind": {"session"}}


@dataclass
class Stream:
    name: str
    report: TableReport
    store: RecordStore
    levels: Levels
    records_on_day: Counter[int]
    first_day: Integers  # of each person's interactions, or NEVER
    timed_on_day: Counter[int]  # records with a time other than midnight

    def has_times(self, as_of: int) -> bool | None:
        """Dates saved as midnights are still dates, even beside a stray time. None if there is no record."""
        records, timed = (
            sum(rows for day, rows in tally.items() if day <= as_of)
            for tally in (self.records_on_day, self.timed_on_day)
        )
        return timed > _FEWEST_TIMED_SHARE * records if records else None

    def ordered(self, people: range) -> Records:
        return in_order_once(self.store.read(people, [name for name in self.store.names if name not in _PLACE]))

    def scan(self, *names: str) -> Iterator[Records]:
        """The named columns, a slice of people at a time."""
        for people in self.slices():
            yield self.store.read(people, names)

    def slices(self) -> list[range]:
        return slices_of_people(self.store.rows_of_block, len(self.first_day), SLICE_ROWS)

    def count_duplicates(self) -> None:
        """Brings the report up to date. It costs a sort, so only `check` asks."""
        stored = int(self.store.rows_of_block.sum())
        if duplicates := stored - sum(len(self.ordered(people)["person"]) for people in self.slices()):
            self.report.skipped["duplicate"] = duplicates
            self.report.used -= duplicates


def open_stream(
    folder: Path, name: str, settings: Settings, remembered: StreamPlan | None
) -> tuple[TableReader, StreamPlan] | None:
    """The stream's reader and its columns, or None where the study may lack it and does."""
    table, declared = settings.table(name), settings.streams.get(name)
    if not (paths := find_table(folder, name, table.file)):
        if remembered:
            raise InputError(f"the model needs a {name} table, which {folder} lacks; a header alone means no activity")
        if declared:
            raise InputError(f"streams.{name} is declared, but {folder} has no {name} table")
        return None
    reader = TableReader(name, paths, [ID, TIMESTAMP], table)
    if remembered:
        plan = remembered
        reader.recode_by_default(plan.recode)
    elif declared:
        plan = _declared_plan(reader, declared, folder, settings)
    else:
        special = (MG_DL, MMOL_L, NO_UNIT, READING_TYPE)
        present = [c for c in BUILT_IN_COLUMNS[name] if c.name not in special and (c.required or reader.has(c.name))]
        plan = StreamPlan(
            values=[column.name for column in present if column.kind == "number"],
            categories={column.name: [] for column in present if column.kind == "text"},
        )
    # In a folder, older files may lack a column that newer ones have.
    reader.columns += [
        column.optional() if name in BUILT_IN_COLUMNS and len(paths) > 1 and reader.has(column.name) else column
        for column in stream_columns(name, plan)
    ]
    return reader, plan if remembered else plan.model_copy(update={"recode": reader.recodes})


def _declared_plan(reader: TableReader, declared: StreamSettings, folder: Path, settings: Settings) -> StreamPlan:
    categories = [column for pattern in declared.categories for column in reader.matching(pattern)]
    values = [column for pattern in declared.values for column in reader.matching(pattern)]
    activity = None
    if given := declared.activity:
        intensities = read_intensities(folder / given.intensities if given.intensities else None)
        activity = ActivityPlan(
            kind=feature_name(given.kind), minutes=feature_name(given.minutes), intensities=intensities
        )
        categories, values = [*categories, activity.kind], [*values, activity.minutes]
    anchor = settings.windows.anchor if "anchor" in settings.windows.model_fields_set else None
    has_waves = (anchor == "waves" or (not anchor and settings.features.evolution)) and reader.has(WAVE)
    taken = {header_key(column) for column in (*categories, ID.name, TIMESTAMP.name, *[WAVE] * has_waves)}
    return StreamPlan(
        values=list({header_key(column): column for column in values if header_key(column) not in taken}.values()),
        categories={column: [] for column in {header_key(column): column for column in categories}.values()},
        active_if=declared.active_if,
        activity=activity,
        waves=[] if has_waves else None,
    )


def read_stream(reader: TableReader, plan: FeaturePlan, participants: Participants, unit: str | None) -> Stream:
    name, report = reader.name, reader.report
    cleaner, matcher = StreamCleaner(name, plan, reader.settings.timezone, unit), IdMatcher(participants, report)
    empty = cleaner.clean(Rows.in_memory(name, {MG_DL: []}), participants, lambda _: np.empty(0, np.int32))
    store = RecordStore(len(participants), empty | {"file": np.empty(0, np.int32), "line": np.empty(0, np.uint32)})
    stream = Stream(name, report, store, cleaner.levels, Counter(), np.full(len(participants), NEVER), Counter())
    for rows in reader.batches():
        records = cleaner.clean(rows, participants, matcher.match)
        records |= {"file": np.full(len(rows), report.files.index(rows.file), np.int32), "line": rows.lines}
        _add(stream, records if rows.usable.all() else take(records, rows.usable))
    matcher.finish()
    if stream.records_on_day:
        report.first_date, report.last_date = date_of(min(stream.records_on_day)), date_of(max(stream.records_on_day))
    if name == "glucose" and not unit:
        _check_each_meter(stream, plan)
    for column, expected in _LEVELS_THAT_SIGNALS_READ.items():
        if name in BUILT_IN_COLUMNS and cleaner.levels.get(column) and expected.isdisjoint(cleaner.levels[column]):
            report.note(f"no {column} is {' or '.join(sorted(expected))}; map yours with tables.{name}.recode.{column}")
    return stream


def _add(stream: Stream, records: Records) -> None:
    if not len(records["person"]):
        return
    day, clock = np.divmod(records["local"], DAY)
    first = int(day.min())
    for tally, days in ((stream.records_on_day, day), (stream.timed_on_day, day[records["timed"] & (clock != 0)])):
        counts = np.bincount(days - first)
        tally.update({first + int(at): int(counts[at]) for at in np.flatnonzero(counts)})
    np.minimum.at(stream.first_day, records["person"], np.where(records["interaction"], day, NEVER))
    stream.report.used += len(day)
    stream.store.append(records)


def _check_each_meter(stream: Stream, plan: FeaturePlan) -> None:
    for records in stream.scan("person", VALUE + MG_DL, *_PLACE):
        wrong = in_wrong_unit(records["person"], records[VALUE + MG_DL], plan.meter_low, plan.meter_high)
        if wrong.any():
            row = wrong.argmax()
            raise InputError(
                f"{stream.report.files[records['file'][row]]} line {records['line'][row]}: this participant's "
                f'readings look like mmol/L; put them under {MMOL_L}, or set glucose.unit = "mg/dL" if they are right'
            )
