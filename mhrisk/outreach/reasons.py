"""A window's largest upward contributions, in words. Only behaviours are reasons; demographics are summed apart."""

import re

import numpy as np
import polars as pl

from mhrisk.arrays import Floats
from mhrisk.model.window_model import WindowModel
from mhrisk.signals.catalogue import DEMOGRAPHICS

REASONS = 3
_CANDIDATES = 8
_SLOT = re.compile(r"\{%?\}")


def in_words(value: float, *, is_share: bool) -> str:
    if is_share:
        return f"{value:z.0%}"
    return f"{value:z,.0f}" if abs(value) >= 100 else f"{value:.3g}" if abs(value) >= 10 else f"{value:z.2g}"


def phrase_parts(phrase: str) -> tuple[str, bool, str]:
    """The words before a signal's value, whether it is a share, and the words after it."""
    before, after = _SLOT.split(phrase, maxsplit=1)
    return before, "{%}" in phrase, after


class ReasonWriter:
    def __init__(self, model: WindowModel) -> None:
        self._is_signal = np.array(model.preparation.families) != DEMOGRAPHICS
        self._templates: dict[int, tuple[str, bool, str | None, str]] = {}
        for place, feature in enumerate(model.inputs):
            typical = model.manifest.summaries[feature.name].typical
            if feature.signal and isinstance(typical, float):
                before, is_share, after = phrase_parts(feature.signal.phrase)
                usual = in_words(typical, is_share=is_share)
                self._templates[place] = before, is_share, usual, f"{after}; typical is {usual}"

    def columns(self, raw: Floats, contributions: Floats) -> list[pl.Series]:
        # A missing value can raise a score, but "no average" tells a care team nothing; its count says the same.
        of_inputs = contributions[:, : raw.shape[1]]  # a derived column is no behaviour that can be named
        upward = np.where(self._is_signal[: raw.shape[1]] & ~np.isnan(raw + of_inputs), of_inputs, 0)
        ranked = np.argsort(-upward, axis=1, kind="stable")[:, :_CANDIDATES]
        values, sizes = (np.take_along_axis(matrix, ranked, axis=1).tolist() for matrix in (raw, upward))
        reasons = [self._reasons(*row) for row in zip(ranked.tolist(), values, sizes, strict=True)]
        return [
            *(pl.Series(f"reason_{rank + 1}", [row[rank] for row in reasons], pl.String) for rank in range(REASONS)),
            *(
                pl.Series(name, (contributions * among).sum(axis=1), nan_to_null=True)
                for name, among in (
                    ("behaviour_contribution", self._is_signal),
                    ("demographics_contribution", ~self._is_signal),
                )
            ),
        ]

    def _reasons(self, places: list[int], values: list[float], sizes: list[float]) -> list[str | None]:
        reasons: list[str | None] = []
        for place, value, size in zip(places, values, sizes, strict=True):
            if size <= 0 or len(reasons) == REASONS:
                break
            if place in self._templates:
                before, is_share, usual, after = self._templates[place]
                if (own := in_words(value, is_share=is_share)) != usual:
                    reasons.append(f"{before}{own}{after}")
        return reasons + [None] * (REASONS - len(reasons))
