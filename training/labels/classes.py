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
# A word this common is a class; a rarer one is a slip.
_CLASS_ROWS, _CLASS_SHARE = 10, 0.1


def label_word(text: str) -> str:
    """Empty for no label. `None` may be a class, so it is no blank."""
    if is_blank(text) and text.casefold() != "none":
        return ""
    word = category_name(text) or ""
    return word if re.fullmatch(r"-\d+", word) else feature_name(word) or word


def settle_classes(words: Counter[str], given: list[str], where: str) -> tuple[dict[str, int], list[str]]:
    """The index that each word stands for, and the classes' names; none for yes and no. The first is the reference."""
    names = [label_word(name) for name in given]
    common = [word for word, rows in words.items() if word and rows >= min(_CLASS_ROWS, _CLASS_SHARE * words.total())]
    if not names and (set(common) <= set(_YES_OR_NO) or _are_slips(words)):
        return _YES_OR_NO, []
    if not names:
        is_numbered = all(map(str.isdecimal, common))
        names = sorted(common, key=lambda word: (int(word) if is_numbered else -words[word], word))
    if not 2 + (not given) <= len(set(names)) == len(names) <= MOST_CLASSES:
        raise InputError(
            f"{where}: label is not 1 or 0, nor 3 to {MOST_CLASSES} classes. Name the classes in labels.classes, the "
            "healthy one first; or, for a score, set labels.score and labels.cutoff"
        )
    return {name: index for index, name in enumerate(names)}, names


def _are_slips(words: Counter[str]) -> bool:
    """In a short table, one slip is a large share."""
    odd = [rows for word, rows in words.items() if word and word not in _YES_OR_NO]
    return max(odd) == 1 and len(odd) < words.total() / 2
