"""A first look at new files: whether they can be read, how far they reach, and how many of their records are late."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from mhrisk.arrays import DAY, NEVER, Integers, day_number
from mhrisk.errors import InputError
from mhrisk.plan import FeaturePlan
from mhrisk.reading.report import TableReport
from mhrisk.reading.table import ID, Column, TableReader
from mhrisk.streaming.checkpoint import DAYS_OF_PEOPLE, FORGOTTEN, Checkpoint, Copy
from mhrisk.study.glucose_values import MG_DL, WRONG_METER, in_wrong_unit
from mhrisk.study.matching import IdMatcher, Matches
from mhrisk.study.participants import Participants
from mhrisk.study.stream_rules import BUILT_IN_COLUMNS, TIMESTAMP, VALUE, StreamCleaner, stream_columns
from mhrisk.study.streams import count_days
from mhrisk.study.survey import Study


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    files: list[tuple[int, int, int]] = field(default_factory=list)  # a file's place, a last line and a newest day
    people: list[pl.DataFrame] = field(default_factory=list)  # as DAYS_OF_PEOPLE
    new_on_day: Counter[int] = field(default_factory=Counter)
    matches: Matches | None = None
    wrong_meter: str | None = None  # the first such file and line


def columns_to_take_in(stream: str, plan: FeaturePlan) -> list[Column]:
    """One small file may lack an optional column that the model uses. When a window closes, some file must have it."""
    return [ID, TIMESTAMP, *(BUILT_IN_COLUMNS.get(stream) or stream_columns(stream, plan.streams[stream]))]


def take_in(
    study: Study, checkpoint: Checkpoint, copies: Mapping[str, Copy], *, strict: bool
) -> tuple[list[TableReport], Counter[int]]:
    """Adds the copies to the state, or raises and adds none. Also returns the new records on each date."""
    state, reports, tallies, taken = checkpoint.state, [], [], dict[str, Copy]()
    for stream in state.grid.streams:
        if own := {name: copy for name, copy in copies.items() if copy.stream == stream}:
            report, found = look_at(study, checkpoint, own, stream)
            if strict:
                _refuse_faults(study, report, found)
            taken |= _with_reach(own, found)
            reports.append(report)
            tallies += found
    if tallies:
        checkpoint.note_days([days for tally in tallies for days in tally.people])
    replaced = {(copy.origin, copy.extends) for copy in taken.values()}
    state.copies = {name: old for name, old in state.copies.items() if (old.origin, old.digest) not in replaced} | taken
    state.counts = sum((tally.counts for tally in tallies), state.counts)
    return reports, sum((tally.new_on_day for tally in tallies), Counter[int]())


def _refuse_faults(study: Study, report: TableReport, tallies: Sequence[Tally]) -> None:
    """Now, while the source's file can still be corrected."""
    matcher = IdMatcher(study.participants, report)
    for tally in tallies:
        if tally.wrong_meter:
            raise InputError(f"{tally.wrong_meter}: {WRONG_METER}")
        if tally.matches:
            matcher.absorb(tally.matches)
    try:
        matcher.finish(is_whole=False)
    except InputError as error:
        raise InputError(f"{error}\n  The new files are {', '.join(report.files[:10])}") from None


def look_at(
    study: Study, checkpoint: Checkpoint, copies: Mapping[str, Copy], noted_as: str
) -> tuple[TableReport, list[Tally]]:
    """Reads copies of one stream."""
    stream, state, people = next(iter(copies.values())).stream, checkpoint.state, study.participants
    paths, columns = [checkpoint.records / name for name in copies], columns_to_take_in(stream, study.plan)
    last_ends = state.grid.last_ends(people.enrolled, state.open_after)
    seen = [copy.last_line for copy in copies.values()]
    work = partial(_tally, study.plan, people.for_reading, study.settings.glucose.unit, last_ends, seen, noted_as)
    try:
        reader = TableReader(stream, paths, columns, study.settings.table(stream), study.engine.open_files)
        reader.recode_by_default(study.plan.streams[stream].recode)
        reader.report.files = [copy.origin for copy in copies.values()]
        return reader.report, list(study.engine.read(reader, work))
    except InputError as error:
        raise InputError(with_origins(str(error), copies, checkpoint.records)) from None


def with_origins(message: str, copies: Mapping[str, Copy], folder: Path) -> str:
    """The user knows the source's files, not their copies."""
    for name, copy in copies.items():
        message = message.replace(str(folder / name), copy.origin).replace(f"{folder.name}/{name}", copy.origin)
    return message


def _with_reach(copies: Mapping[str, Copy], tallies: Sequence[Tally]) -> dict[str, Copy]:
    reach = np.full((len(copies), 2), (0, -NEVER))
    for place, *found in (file for tally in tallies for file in tally.files):
        reach[place] = np.maximum(reach[place], found)
    return {
        name: copy.model_copy(update={"last_line": line, "newest_day": day})
        for (name, copy), (line, day) in zip(copies.items(), reach.tolist(), strict=True)
    }


def _tally(
    plan: FeaturePlan,
    participants: Participants,
    unit: str | None,
    last_ends: Integers,
    seen_lines: Sequence[int],
    noted_as: str,
    reader: TableReader,
) -> Tally:
    matcher = IdMatcher(participants, reader.report)

    cleaner, tally = StreamCleaner(reader.name, plan, reader.settings.timezone, unit), Tally()
    newest, tomorrow = np.full(len(participants), -NEVER), day_number(date.today()) + 1
    for rows in reader.batches():
        faulty = reader.report.faulty
        records = cleaner.clean(rows, participants, matcher.find)
        person, day, is_new = records["person"], records["local"] // DAY, rows.lines > seen_lines[rows.file_place]
        # Someone may join the participants table after their first records, so those are kept.
        known = rows.usable & (person >= 0)
        if reader.name == "glucose" and not unit:
            wrong = in_wrong_unit(person[known], records[VALUE + MG_DL][known], plan.meter_low, plan.meter_high)
            if wrong.any() and not tally.wrong_meter:
                tally.wrong_meter = f"{rows.file} line {rows.lines[known][wrong][0]}"
        tally.new_on_day.update(count_days(day[is_new & known]))
        tally.counts += Counter(
            records=int((is_new & rows.usable).sum()),
            late=int((is_new & known & (day <= last_ends[person])).sum()),
            of_unknown_people=int((is_new & rows.usable & (person < 0)).sum()),
            set_aside=min(reader.report.faulty - faulty, int((is_new & ~rows.usable).sum())),
        )
        reach = min(int(day[rows.usable].max(initial=-NEVER)), tomorrow)
        tally.files.append((rows.file_place, int(rows.lines.max()), reach))
        noted = known & (day <= tomorrow) & (records["interaction"] | (noted_as != FORGOTTEN))
        np.maximum.at(newest, person[noted], day[noted])
    days = pl.DataFrame({"participant_id": participants.ids, "stream": noted_as, "day": newest}, DAYS_OF_PEOPLE)
    tally.people.append(days.filter(pl.col("day") > -NEVER))
    tally.matches = matcher.matches
    return tally
