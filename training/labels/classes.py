"""What the words in a column of labels mean: yes and no, or the names of classes."""

import re
from collections import Counter

from mhrisk.errors import InputError
from mhrisk.names import category_name, feature_name
from mhrisk.reading.cells import is_blank

MOST_CLASSES = 10
_YES_OR_NO = {
    **dict.fromkeys(("1", "1_0", "1_00", "true", "t", "yes", "y", "case", "positive"), 1),
    **dict.fromkeys(("0", "0_0", "0_00", "false", "f", "no", "n", "control", "negative"), 0),
}
_HEALTHY = ("none", "no", "normal", "healthy", "control", "negative", "absent", "minimal", "low")
# A word this common is a class; a rarer one is a slip.
_CLASS_ROWS, _CLASS_SHARE = 10, 0.1


def label_word(text: str) -> str:
    """Empty for no label. `None` may be a class, so it is no blank."""
    if is_blank(text) and text.casefold() != "none":
        return ""
    if re.fullmatch(r"\d(\.\d+)?[eE]\+\d+", text):  # as numpy.savetxt writes 1
        text = f"{float(text):g}"
    word = category_name(text) or ""
    return word if re.fullmatch(r"-\d+", word) else feature_name(word) or word


def settle_classes(words: Counter[str], given: list[str], where: str) -> tuple[dict[str, int], list[str]]:
    """The index that each word stands for, and the classes' names; none for yes and no. The first is the reference."""
    names = [label_word(name) for name in given]
    common = [word for word, rows in words.items() if word and rows >= min(_CLASS_ROWS, _CLASS_SHARE * words.total())]
    is_named = names and set(common) <= set(names)
    if not is_named and (set(common) <= set(_YES_OR_NO) or _are_slips(words)):
        return _YES_OR_NO, []
    names = names or _in_order(sorted(common, key=lambda word: (-words[word], word)))
    if not 2 + (not given) <= len(set(names)) == len(names) <= MOST_CLASSES:
        raise InputError(
            f"{where}: label is not 1 or 0, nor 3 to {MOST_CLASSES} classes of which one is plainly the healthy one. "
            "Name the classes in labels.classes, the healthy one first; blank a code for no answer with "
            "tables.labels.recode; or, for a score, set labels.score and labels.cutoff"
        )
    return {name: index for index, name in enumerate(names)}, names


def _in_order(names: list[str]) -> list[str]:
    """None where the order would be a guess: a wrong first class inverts the score, and 9 may mean "no answer"."""
    for first in (0, 1):
        if set(names) == set(numbers := [str(number) for number in range(first, first + len(names))]):
            return numbers
    healthy = [name for name in names if name in _HEALTHY]
    return sorted(names, key=lambda name: name not in healthy) if len(healthy) == 1 else []


def _are_slips(words: Counter[str]) -> bool:
    """In a short table, one slip is a large share."""
    odd = [rows for word, rows in words.items() if word and word not in _YES_OR_NO]
    return max(odd) == 1 and len(odd) < words.total() / 2
