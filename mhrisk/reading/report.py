"""What was read from a table, and what was set aside and why. It holds places and counts, never values."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import numpy as np

from mhrisk.arrays import Integers
from mhrisk.errors import InputError

MOST_FAULTY_SHARE = 0.05
MOST_FAULTY_ROWS = 5


@dataclass
class TableReport:
    name: str
    files: list[str] = field(default_factory=list)
    paths: list[Path] = field(default_factory=list)
    read: int = 0
    used: int = 0
    skipped: Counter[str] = field(default_factory=Counter)  # rows that are sound but not needed, by reason
    unmatched_ids: int = 0
    first_date: date | None = None
    last_date: date | None = None
    ignored_columns: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _faults: defaultdict[tuple[str, str], list[Integers]] = field(default_factory=lambda: defaultdict(list))

    def set_aside(self, file: str, lines: Integers, reason: str) -> None:
        if len(lines):
            self._faults[file, reason].append(lines)

    def absorb(self, piece: "TableReport") -> None:
        """Adds the report of a piece that was read apart."""
        self.read, self.used = self.read + piece.read, self.used + piece.used
        self.skipped.update(piece.skipped)
        for file, lines, reason in piece.faults():
            self.set_aside(file, lines, reason)
        for note in piece.notes:
            self.note(note)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def faults(self) -> Iterator[tuple[str, Integers, str]]:
        """File, lines and reason."""
        for (file, reason), lines in self._faults.items():
            yield file, np.concatenate(lines), reason

    @property
    def faulty(self) -> int:
        return sum(len(lines) for _, lines, _ in self.faults())

    def describe_faults(self, most_lines: int = 10) -> list[str]:
        described = []
        for file, lines, reason in self.faults():
            shown = ", ".join(map(str, lines[:most_lines]))
            more = f" and {len(lines) - most_lines:,} more" if len(lines) > most_lines else ""
            described.append(f"{file} line{'s' * (len(lines) > 1)} {shown}{more}: {reason}")
        return described

    def stop_if_too_faulty(self) -> None:
        faulty = self.faulty
        if faulty > MOST_FAULTY_ROWS and faulty > MOST_FAULTY_SHARE * self.read:
            summary = f"{self.name}: {faulty:,} of {self.read:,} rows cannot be used, more than {MOST_FAULTY_SHARE:.0%}"
            raise InputError("\n  ".join([summary, *self.describe_faults(5)[:10]]))


def summarise_tables(reports: Iterable[TableReport]) -> dict[str, dict[str, object]]:
    """For a model's report, which names no file and no line."""
    return {
        report.name: {"read": report.read, "set_aside": report.faulty, "skipped": dict(report.skipped)}
        for report in reports
    }
