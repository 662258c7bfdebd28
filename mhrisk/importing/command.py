"""`mhrisk import`: reads every export, works out every change, and only then writes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path

import polars as pl

from mhrisk.errors import InputError
from mhrisk.importing.changes import sole_writer, write_together
from mhrisk.importing.export import Attributes, Export
from mhrisk.importing.merging import Merge, merge_coded, merge_glucose
from mhrisk.importing.options import advising_flags, checked_options, checked_participant, with_flags
from mhrisk.importing.recognising import read_exports
from mhrisk.importing.records import CODED_COLUMNS
from mhrisk.importing.roster import Roster
from mhrisk.importing.shelves import Shelf
from mhrisk.settings_file import load_settings
from mhrisk.study.matching import loose_id

_ID = "participant_id"
Tables = Mapping[str, pl.DataFrame]


def import_files(
    files: Sequence[Path],
    study: Path,
    participant: str | None = None,
    *,
    date_format: str | None = None,
    timezone: str | None = None,
    encoding: str | None = None,
) -> list[str]:
    """Adds the exports to the study, creating it if needed, and returns the lines that say what was done."""
    options, participant = checked_options(date_format, timezone, encoding), checked_participant(participant)
    if not files:
        raise InputError("name at least one file to import")
    with advising_flags():
        exports = read_exports(files, options)
    tables, people = _gathered(exports, participant)
    with sole_writer(study):
        outcome = _add_to_study(study, tables, people, timezone)
    return [with_flags(line) for export in exports for line in export.describe()] + outcome


def _gathered(exports: Sequence[Export], participant: str | None) -> tuple[Tables, dict[str, Attributes]]:
    frames: dict[str, list[pl.DataFrame]] = {}
    people: dict[str, Attributes] = {}
    for export in exports:
        if participant is None and not export.names_participants:
            raise InputError(f"{export.source} is one person's {export.format} export; say whose with --participant")
        records = {table: pl.concat(parts) for table, parts in export.records.items()}
        named = {person: Attributes() for frame in records.values() for person in frame[_ID].unique()} | export.people
        if participant is not None and len(named) > 1:
            raise InputError(
                f"{export.source} holds {len(named):,} people under their own ids; leave out --participant"
            )
        for person, attributes in named.items():
            people.setdefault(participant or person, {}).update(attributes)
        for table, frame in records.items():
            renamed = frame.with_columns(pl.lit(participant).alias(_ID)) if participant else frame
            frames.setdefault(table, []).append(renamed)
    return {table: pl.concat(parts) for table, parts in frames.items()}, people


def _add_to_study(study: Path, tables: Tables, people: dict[str, Attributes], timezone: str | None) -> list[str]:
    settings = load_settings(study)
    roster = Roster(study, settings)
    zones = {person: roster.zone(person) or timezone for person in people}
    for person in people:
        if timezone and roster.takes_zone(person):
            people[person]["timezone"] = zones[person] = timezone
    shelves = {table: Shelf(study, table, settings) for table in ("glucose", *CODED_COLUMNS)}
    merges = {"glucose": merge_glucose(shelves["glucose"], tables.get("glucose"), zones, settings.glucose)}
    if tables.keys() & CODED_COLUMNS:
        merges |= {table: merge_coded(shelves[table], tables.get(table), people) for table in CODED_COLUMNS}
    first_dates = _first_dates(merges)
    changes, outcomes = roster.enrol(people, first_dates, otherwise=max(first_dates.values()))
    for table, merge in merges.items():
        if len(merge.added):
            changes |= shelves[table].with_rows(merge.added)
    write_together(changes)
    lines = [_describe_merge(table, merges[table]) for table in merges if table in tables]
    lines += _describe_enrolment(outcomes, people, first_dates)
    lines += _warnings(tables, zones, timezone, roster)
    return lines if changes else [*lines, f"{study} is unchanged"]


def _first_dates(merges: Mapping[str, Merge]) -> dict[str, date]:
    """The first reading's date or, for someone who has none, the first prescription's or claim's."""
    others = [pair for table in CODED_COLUMNS if table in merges for pair in merges[table].first_dates.items()]
    return dict(sorted(others, reverse=True)) | merges["glucose"].first_dates


def _describe_merge(table: str, merge: Merge) -> str:
    repeated = f", {merge.repeated:,} repeated within the import" if merge.repeated else ""
    return f"{table}: {len(merge.added):,} added, {merge.already_there:,} already there{repeated}"


def _describe_enrolment(outcomes: Counter[str], people: Mapping[str, Attributes], first: dict[str, date]) -> list[str]:
    on = f" on {first[next(iter(people))]}" if len(people) == 1 else ""
    sentences = {
        "new": f"added, enrolled{on or ' on the date of their first record'}",
        "moved": f"now enrolled{on or ' on another date'}, to match their first reading",
        "before_enrolment": "with records from before the enrolled_on that you gave, which is kept",
    }
    return [f"participants: {outcomes[key]:,} {sentence}" for key, sentence in sentences.items() if outcomes[key]]


def _warnings(tables: Tables, zones: Mapping[str, str | None], timezone: str | None, roster: Roster) -> list[str]:
    warnings = []
    if "glucose" in tables:
        unzoned = [person for person, zone in zones.items() if not zone]
        if in_utc := len(tables["glucose"].filter(pl.col(_ID).is_in(unzoned), offset=0)):
            warnings.append(
                f"{in_utc:,} readings are timed in UTC; if that is not the participant's own clock, "
                "set their timezone in participants (--timezone does so for someone whom an import added)"
            )
    if "claims" in tables and (snomed := len(tables["claims"].filter(system="snomed"))):
        warnings.append(f"{snomed:,} claims are in SNOMED, which no shipped list covers; see labels.code_lists")
    if timezone and (overruled := sum(zone != timezone for zone in zones.values())):
        warnings.append(f"--timezone was not used for {overruled:,} whom the study gives another time zone")
    lookalikes = {loose_id(person): person for person in roster.entries}
    for person in sorted(zones.keys() - roster.entries.keys()):
        if (other := lookalikes.get(loose_id(person))) is not None:
            warnings.append(f"{person} was added beside {other}; ids are text, so these are two people")
            break
    return warnings
