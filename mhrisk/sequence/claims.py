"""Everyone's claims as tokens, in the one order that the model sees."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from mhrisk.arrays import NEVER, Flags, Integers, person_day_key, ranges
from mhrisk.code_sets import tokens_of
from mhrisk.reading.cells import distinct, is_blank
from mhrisk.study.claim_rows import UNDATED, not_reversed


@dataclass(frozen=True)
class Claims:
    """Sorted by person, date and token, with each once. So the order of a file's rows says nothing."""

    people: int
    person: Integers
    day: Integers  # UNDATED comes first
    token: Integers
    tokens: list[str]  # sorted

    @cached_property
    def _key(self) -> Integers:
        return person_day_key(self.person, self.day)

    def places_after(self, person: Integers, day: Integers) -> Integers:
        """Where each person's claims after a date begin."""
        return np.searchsorted(self._key, person_day_key(person, day), side="right")

    def first_day(self, rows: Flags | Integers) -> Integers:
        """Each person's first date among these rows, or NEVER."""
        first = np.full(self.people, NEVER)
        np.minimum.at(first, self.person[rows], self.day[rows])
        return first

    @property
    def is_dated(self) -> Flags:
        return np.asarray(self.day != UNDATED)


class ClaimsBuilder:
    """Takes what `claim_rows` gives, a batch at a time."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._known: dict[str, list[int]] = {}
        self._parts: list[pl.DataFrame] = []

    def add(self, rows: pl.DataFrame) -> None:
        written, place = distinct(rows["system"] + ":" + rows["code"])
        numbers = list(map(self._numbers_of, written))
        sizes = np.array(list(map(len, numbers)), dtype=np.int64)
        flat = np.array([number for some in numbers for number in some], dtype=np.int32)
        rows = rows.drop("system", "code")
        if (sizes != 1).any():
            rows, place = (
                rows[np.repeat(np.arange(len(rows)), sizes[place])],
                ranges((sizes.cumsum() - sizes)[place], sizes[place]),
            )
        self._parts.append(rows.hstack([pl.Series("token", flat[place])]))

    def _numbers_of(self, written: str) -> list[int]:
        if written not in self._known:
            system, _, cell = written.partition(":")
            tokens = [] if is_blank(cell) else tokens_of(system, cell)
            self._known[written] = [self._numbers.setdefault(token, len(self._numbers)) for token in tokens]
        return self._known[written]

    def build(self, people: int) -> Claims:
        tokens = sorted(self._numbers)
        rank = np.argsort([self._numbers[token] for token in tokens]).astype(np.int32)
        if not tokens:
            return Claims(people, rank, rank, rank, [])
        rows = not_reversed(pl.concat(self._parts), "token")
        person, day, token = rows["person"].to_numpy(), rows["day"].to_numpy(), rank[rows["token"].to_numpy()]
        # One number to sort by: each person's dates are numbered first, so that it cannot overflow.
        keys, visit = np.unique(person_day_key(person, day + NEVER), return_inverse=True)
        visit, token = np.divmod(np.unique(visit * len(tokens) + token), len(tokens))
        person, day = np.divmod(keys[visit], 1 << 32)
        return Claims(people, person.astype(np.int32), (day - NEVER).astype(np.int32), token.astype(np.int32), tokens)
