"""Claims as *tokens*, `system:code` in one spelling, and the sets of them that settings name."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from mhrisk.codes import (
    Words,
    canonical_system,
    claimed_code,
    codes_in,
    is_drug_name,
    listed_code,
    longest_names_in,
    most_specific_first,
    word_list,
    written_code,
)

_CPT_WIDTH = 5
TOKENS_REMEMBERED = 200_000


@lru_cache(TOKENS_REMEMBERED)
def tokens_of(system: str, cell: str) -> Sequence[str]:
    """`system` is canonical. A cell may hold several codes."""
    if is_drug_name(system, cell):
        return [f"drug:{' '.join(word_list(cell))}"]
    # pandas writes 90834 as 90834.0, and a spreadsheet writes 00100 as 100.
    codes = (code if system.startswith("icd") else code.removesuffix(".0") for code in codes_in(cell))
    bare = filter(None, (claimed_code(system, code) for code in codes))
    return [f"{system}:{code.zfill(_CPT_WIDTH) if system == 'cpt' and code.isdigit() else code}" for code in bare]


@lru_cache(TOKENS_REMEMBERED)
def as_written(token: str) -> str:
    system, _, code = token.partition(":")
    return f"{system}:{written_code(system, code)}"


class CodeSet:
    """Patterns are `system:code` or `system:prefix*`. A leading `-` makes an exception, and the most specific wins.

    A drug's name matches wherever all of its words appear. A pattern that could never match is a ValueError.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        self._codes: dict[tuple[str, str], bool] = {}
        self._names: dict[Words, bool] = {}
        for pattern in patterns:
            is_in, (system, _, code) = not pattern.startswith("-"), map(str.strip, pattern.partition(":"))
            if not (system := canonical_system(system)) or not code:
                raise ValueError(f"{pattern!r} is not SYSTEM:CODE, such as cpt:90935 or icd10:N18*")
            if not is_drug_name(system, code):
                self._codes[system, listed_code(system, code)] = is_in
            elif code.endswith("*"):
                self._codes["drug", f"{' '.join(word_list(code))}*"] = is_in
            else:
                self._names[frozenset(word_list(code))] = is_in

    def __contains__(self, token: str) -> bool:
        system, _, code = token.partition(":")
        if system == "drug" and (names := longest_names_in(frozenset(code.split()), self._names)):
            return any(self._names[name] for name in names)
        keys = ((system, key) for key in most_specific_first(code))
        return next((self._codes[key] for key in keys if key in self._codes), False)
