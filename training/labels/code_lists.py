"""The editable lists that decide what is evidence of a mental-health condition, and matching against them."""

import csv
import difflib
import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, TypeVar

from mhrisk.codes import (
    Words,
    canonical_system,
    claimed_code,
    letters_and_digits,
    listed_code,
    longest_names_in,
    most_specific_first,
    words_of,
    written_code,
)
from mhrisk.errors import InputError

BUILT_IN_MEDICINES = Path(__file__).parent / "lists" / "medicines.csv"
BUILT_IN_CODES = Path(__file__).parent / "lists" / "codes.csv"

_Evidence = Literal["case", "unclear", "none"]
_Kind = Literal["medicine", "diagnosis", "procedure"]
_Key = TypeVar("_Key")

_EVIDENCE: dict[str, _Evidence] = {"": "case", "case": "case", "unclear": "unclear", "none": "none"}
_KINDS: dict[str, _Kind] = {
    "ndc": "medicine",
    "rxnorm": "medicine",
    "atc": "medicine",
    "cpt": "procedure",
    "icd9pcs": "procedure",
    "icd10pcs": "procedure",
}


@dataclass(frozen=True)
class Match:
    """What one prescription or claim says about a person."""

    evidence: Literal["case", "unclear"]
    name: str  # the generic name, or e.g. "icd10 F32.9": what a clinician sees in a count of cases per drug and code
    kind: Literal["medicine", "diagnosis", "procedure"]


@dataclass(frozen=True)
class _Medicine:
    generic: str
    evidence: _Evidence


@dataclass(frozen=True)
class _Row:
    place: str  # the file and line, for messages
    cells: dict[str, str]

    @property
    def evidence(self) -> _Evidence:
        text = self.cells.get("evidence", "")
        if text.lower() not in _EVIDENCE:
            raise InputError(f"{self.place}: evidence is {text!r}; expected case, unclear or none")
        return _EVIDENCE[text.lower()]


class CodeLists:
    """Medicine names and codes, each with the evidence that it gives. Build one with `load`."""

    def __init__(self) -> None:
        self._medicines: dict[Words, _Medicine] = {}
        self._names_by_word: dict[str, set[Words]] = defaultdict(set)
        self._codes: dict[str, dict[str, _Evidence]] = {}  # by system, then by bare code; a prefix keeps its *

    @classmethod
    def load(cls, medicines: Sequence[Path] = (), codes: Sequence[Path] = (), *, built_in: bool = True) -> "CodeLists":
        """Read the shipped lists, then the user's. Each list adds to, and overrides, those before it."""
        lists = cls()
        for path in [BUILT_IN_MEDICINES, *medicines] if built_in else medicines:
            lists._add_medicines(_read_list(path, required=("name",)), name_column="name")
        for path in [BUILT_IN_CODES, *codes] if built_in else codes:
            rows_by_system: dict[str, list[_Row]] = defaultdict(list)
            for row in _read_list(path, required=("system", "code")):
                rows_by_system[canonical_system(row.cells["system"])].append(row)
            lists._add_medicines(rows_by_system.pop("drug", []), name_column="code")
            for system, rows in rows_by_system.items():
                lists._add_codes(system, rows)
        return lists

    def match(self, system: str, code: str) -> Match | None:
        """The evidence that a code gives, if any. In the system "drug", `code` is a name as a pharmacy writes it."""
        system = canonical_system(system)
        return self._match_medicine(code) if system == "drug" else self._match_code(system, code)

    def patterns(self) -> list[str]:
        """The clear evidence, as a `CodeSet` takes it."""
        listed = {f"drug:{' '.join(sorted(name))}": medicine.evidence for name, medicine in self._medicines.items()}
        listed |= {f"{system}:{key}": said for system, codes in self._codes.items() for key, said in codes.items()}
        return [pattern if evidence == "case" else f"-{pattern}" for pattern, evidence in listed.items()]

    def covers(self, system: str) -> bool:
        """Whether any list speaks of this system."""
        system = canonical_system(system)
        return bool(self._medicines) if system == "drug" else system in self._codes

    def _match_medicine(self, text: str) -> Match | None:
        words = words_of(text)
        near = (name for word in words for name in self._names_by_word.get(word, ()))
        longest = [self._medicines[name] for name in longest_names_in(words, near)]
        for evidence in ("case", "unclear"):
            if generics := [medicine.generic for medicine in longest if medicine.evidence == evidence]:
                return Match(evidence, min(generics), "medicine")
        return None

    def _match_code(self, system: str, code: str) -> Match | None:
        listed = self._codes.get(system, {})
        bare = claimed_code(system, code)
        evidence = next((listed[key] for key in most_specific_first(bare) if key in listed), None)
        if evidence is None or evidence == "none":
            return None
        return Match(evidence, f"{system} {written_code(system, bare)}", _KINDS.get(system, "diagnosis"))

    def _add_medicines(self, rows: list[_Row], name_column: str) -> None:
        added: dict[Words, _Row] = {}
        for row in rows:
            _add_once(added, words_of(row.cells[name_column]), row)
        earlier = self._medicines.copy()
        # A new verdict on a generic reaches its brands, but not those listed as exceptions to it.
        for name, medicine in earlier.items():
            generic = words_of(medicine.generic)
            if generic in added and earlier.get(generic) == medicine:
                self._medicines[name] = replace(medicine, evidence=added[generic].evidence)
        for name, row in added.items():
            known_as = earlier[name].generic if name in earlier else row.cells[name_column]
            self._medicines[name] = _Medicine((row.cells.get("generic") or known_as).lower(), row.evidence)
            for word in name:
                self._names_by_word[word].add(name)

    def _add_codes(self, system: str, rows: list[_Row]) -> None:
        added: dict[str, _Row] = {}
        for row in rows:
            _add_once(added, _listed_code(system, row), row)
        # A new prefix replaces the narrower rows under it, or it would silently do nothing.
        # Exceptions stay, so that "F*" does not turn smoking into a case.
        prefixes = tuple(key.removesuffix("*") for key in added if key.endswith("*"))
        earlier = self._codes.get(system, {})
        kept = {
            key: evidence for key, evidence in earlier.items() if evidence == "none" or not key.startswith(prefixes)
        }
        self._codes[system] = kept | {key: row.evidence for key, row in added.items()}


def _listed_code(system: str, row: _Row) -> str:
    try:
        return listed_code(system, row.cells["code"])
    except ValueError as error:
        raise InputError(f"{row.place}: {error}") from None


def _add_once(rows: dict[_Key, _Row], key: _Key, row: _Row) -> None:
    first = rows.setdefault(key, row)
    if first.evidence != row.evidence:
        raise InputError(f"{row.place}: listed as {row.evidence}, but already as {first.evidence} at {first.place}")


def _read_list(path: Path, required: tuple[str, ...]) -> list[_Row]:
    records = list(_read_records(path))
    if not records:
        raise InputError(f"{path}, line 1: the list is empty; expected a header with {' and '.join(required)}")
    (header_place, header), *body = records
    columns = [letters_and_digits(cell).lower() for cell in header]
    _check_header(header_place, columns, required)
    if not body:
        raise InputError(f"{header_place}: the list has a header but no rows")
    rows = []
    for place, cells in body:
        if any(cells[len(columns) :]):
            raise InputError(f"{place}: {len(cells)} cells under a header of {len(columns)}; quote any with a comma")
        row = _Row(place, dict(zip(columns, cells, strict=False)))
        for column in required:
            if not letters_and_digits(row.cells.get(column, "")):
                raise InputError(f"{place}: {column} is empty, or has no letter or digit")
        rows.append(row)
    return rows


def _check_header(place: str, columns: list[str], required: tuple[str, ...]) -> None:
    for column in required:
        if column not in columns:
            raise InputError(f"{place}: no column {column!r}; the header has {columns}")
    for column in (*required, "evidence", "generic"):
        if columns.count(column) > 1:
            raise InputError(f"{place}: the column {column!r} appears more than once")
    # Other columns are notes, but a misspelt "evidence" would make every row a case.
    if "evidence" not in columns and (near := difflib.get_close_matches("evidence", columns, cutoff=0.75)):
        raise InputError(f"{place}: unknown column {near[0]!r}; did you mean 'evidence'?")


def _read_records(path: Path) -> Iterator[tuple[str, list[str]]]:
    """The place and trimmed cells of each line that is neither blank nor a comment."""
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: cannot read the list: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text; save the list as CSV UTF-8") from error
    # Comments are blanked, not dropped, to keep the line numbers. A spreadsheet quotes those that hold a comma.
    lines = ["" if re.match(r'\s*"?#', line) else line for line in io.StringIO(text, newline=None)]
    header = next((line for line in lines if line.strip()), "")
    reader = csv.reader(lines, delimiter=max(",;\t", key=header.count), skipinitialspace=True, strict=True)
    first_line = 1
    try:
        for record in reader:
            if any(cells := [cell.strip() for cell in record]):
                yield f"{path}, line {first_line}", cells
            first_line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {first_line}: not valid CSV ({error}); check the quotes") from error
