"""Who is in the study, whom an import enrolled, and the changes to the participants table.

`imported_enrolments.csv` remembers the date that an import gave to each person whom it added. While the participants
table still has that date, it is the import's to move. Any other date is the user's.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import polars as pl

from mhrisk.arrays import NEVER, date_of, day_number
from mhrisk.importing.changes import Changes, with_escapes
from mhrisk.importing.export import Attributes
from mhrisk.importing.participants_file import ParticipantsFile
from mhrisk.importing.shelves import refuse_unsafe_settings
from mhrisk.reading.sources import find_table, imported_folder, own_files
from mhrisk.reading.table import ID, Column, TableReader
from mhrisk.settings import Settings, TableSettings
from mhrisk.study.participants import open_participants, read_zone_names

LEDGER = "imported_enrolments.csv"
_ENROLLED_ON = "enrolled_on"


@dataclass(frozen=True)
class Entry:
    enrolled: int  # NEVER where the row has no usable date
    left: int
    zone: str | None
    editable_line: int | None


class Roster:
    def __init__(self, study: Path, settings: Settings) -> None:
        self._study, self._settings, self._table = study, settings, settings.table("participants")
        self._has_dates = settings.participants.enrolment == "column"
        self._paths = find_table(study, "participants", self._table.file)
        self._editable = self._editable_file()
        self._header = [ID.name, _ENROLLED_ON] if self._has_dates else [ID.name]
        self.entries = self._read_entries() if self._paths else {}
        self._ledger = self._read_ledger()

    def _editable_file(self) -> Path:
        """The user's file where it is one plain table. One that study.toml names may serve other tables too."""
        own = own_files(self._study, "participants", self._table.file)
        if not self._paths:
            return self._study / "participants.csv"
        is_plain = len(own) == 1 and own[0].parent == self._study and own[0].suffix.lower() in (".csv", ".tsv")
        if is_plain and self._table.file is None and all(len(names) == 1 for names in self._table.columns.values()):
            return own[0]
        return imported_folder(self._study, "participants") / "participants.csv"

    def _read_entries(self) -> dict[str, Entry]:
        """Faulty rows count too: adding such a person again would put a date of ours in place of the user's."""
        reader = open_participants(self._study, self._settings, None)
        # Every file of the table must have the attributes that the study or its model uses.
        self._header += [c.name for c in reader.columns if c.name not in self._header and reader.has(c.name)]
        editable = dict(zip(self._paths, reader.report.files, strict=True)).get(self._editable)
        entries: dict[str, Entry] = {}
        for rows in reader.batches():
            days = [rows.dates(name, required=False).tolist() for name in (_ENROLLED_ON, "left_on")]
            zones = read_zone_names(rows, None)
            for place, participant in enumerate(rows.text(ID.name)):
                zone, line = zones[place] if rows.usable[place] else None, int(rows.lines[place])
                if earlier := entries.get(participant):
                    entries[participant] = Entry(earlier.enrolled, earlier.left, earlier.zone or zone, None)
                else:
                    is_editable = rows.file == editable and rows.usable[place]
                    entries[participant] = Entry(days[0][place], days[1][place], zone, line if is_editable else None)
        return entries

    def _read_ledger(self) -> dict[str, int]:
        if not (path := self._study / LEDGER).exists():
            return {}
        reader = TableReader(LEDGER, [path], [ID, Column(_ENROLLED_ON, "date")], TableSettings())
        return {
            participant: int(day)
            for rows in reader.batches()
            for participant, day in zip(rows.text(ID.name), rows.dates(_ENROLLED_ON), strict=True)
            if day != NEVER
        }

    def _own_line(self, participant: str) -> int | None:
        """The line of a row that an import wrote."""
        return self.entries[participant].editable_line if participant in self._ledger else None

    def takes_zone(self, participant: str) -> bool:
        """Whether `--timezone` will be written in this participant's row."""
        entry = self.entries.get(participant)
        return not entry or (not entry.zone and self._own_line(participant) is not None)

    def zone(self, participant: str) -> str | None:
        entry = self.entries.get(participant)
        return (entry.zone if entry else None) or self._settings.participants.timezone

    def enrol(
        self, people: Mapping[str, Attributes], first_dates: Mapping[str, date], otherwise: date
    ) -> tuple[Changes, Counter[str]]:
        """The changed files, and how many people are `new`, `moved`, or have readings `before_enrolment`."""
        ledger, outcomes = self._ledger.copy(), Counter[str]()
        new_rows, moves, fills = [], {}, {}
        for participant, attributes in sorted(people.items()):
            entry, first = self.entries.get(participant), first_dates.get(participant)
            attributes = _possible(attributes, first or otherwise)
            if not entry:
                enrolment = {_ENROLLED_ON: str(first or otherwise)} if self._has_dates else {}
                new_rows.append({ID.name: participant, **enrolment, **attributes})
                ledger[participant] = day_number(first or otherwise)
                outcomes["new"] += 1
                continue
            if (line := self._own_line(participant)) and attributes:
                fills[line] = attributes
            if first and entry.enrolled not in (day_number(first), NEVER):
                if line and ledger[participant] == entry.enrolled and day_number(first) <= entry.left:
                    moves[line], ledger[participant] = {_ENROLLED_ON: str(first)}, day_number(first)
                    outcomes["moved"] += 1
                elif day_number(first) < entry.enrolled:
                    outcomes["before_enrolment"] += 1
        changes = {self._study / LEDGER: _ledger_text(ledger)} if ledger != self._ledger else {}
        if new_rows or moves or fills:
            refuse_unsafe_settings("participants", self._table, self._header)
            content = ParticipantsFile(self._editable, self._table, self._header).edited(new_rows, moves, fills)
            if not self._editable.exists() or content != self._editable.read_bytes():
                changes[self._editable] = content
        return changes, outcomes


def _possible(attributes: Attributes, enrolled: date) -> Attributes:
    """The study takes a year of birth as 1 July, and sets aside anyone who enrols before that."""
    year = attributes.get("birth_year")
    is_sound = year is None or (int(year) >= 1850 and date(int(year), 7, 1) <= enrolled)
    return attributes if is_sound else {name: value for name, value in attributes.items() if name != "birth_year"}


def _ledger_text(ledger: Mapping[str, int]) -> bytes:
    rows = [(participant, date_of(day)) for participant, day in sorted(ledger.items())]
    return with_escapes(pl.DataFrame(rows, [ID.name, _ENROLLED_ON], orient="row")).write_csv().encode()
