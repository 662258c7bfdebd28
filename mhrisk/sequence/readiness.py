"""Whether a study's claims can be scored: late claims look like less care, and another code system like other care."""

from collections import Counter

import numpy as np

from mhrisk.arrays import date_of
from mhrisk.errors import InputError
from mhrisk.model.manifest_parts import StoredSequence
from mhrisk.sequence.claims import Claims
from mhrisk.study.feeds import TRICKLE, is_short_of
from mhrisk.study.survey import Study

_USUAL_WEEKS = 52
# In a week. Fewer come in lumps, a visit at a time.
_FEWEST_USUAL_CLAIMS = 100


def date_to_score(study: Study, claims: Claims, as_of: int) -> int:
    """The last date, up to `as_of`, whose week has about the usual number of claims."""
    days, limits = claims.day[claims.is_dated & (claims.day <= as_of)], study.settings.scoring
    if not limits.check_feeds or not len(days):
        return as_of
    daily = np.bincount(as_of - days)  # newest first
    weekly = np.add.reduceat(daily, np.arange(0, len(daily), 7))
    usual = float(np.median(weekly[weekly > TRICKLE * np.quantile(weekly[weekly > 0], 0.9)][:_USUAL_WEEKS]))
    in_week = np.convolve(daily, np.ones(7))[6:]
    is_short = is_short_of(in_week, usual, limits.min_volume)
    if usual < _FEWEST_USUAL_CLAIMS or not is_short[0]:
        return as_of
    whole = as_of - int(np.argmax(~is_short & (daily > TRICKLE * usual / 7)))
    finding = f"the week to {date_of(as_of)} has {in_week[0] / usual:.0%} of the usual claims"
    if study.settings.windows.as_of:
        raise InputError(
            f"claims is incomplete: {finding}. Load the missing claims, or set windows.as_of to {date_of(whole)}. "
            "If the drop is real, set scoring.check_feeds = false"
        )
    study.reports[-1].note(f"{finding}, so the list is as of {date_of(whole)} (scoring.check_feeds)")
    return whole


def check_systems(claims: Claims, stored: StoredSequence) -> None:
    """The outcome's own codes could be among them, and then known cases would be scored."""
    known, foreign = stored.systems, Counter[str]()
    for token, count in zip(
        claims.tokens, np.bincount(claims.token, minlength=len(claims.tokens)).tolist(), strict=True
    ):
        if (system := token.partition(":")[0]) not in known:
            foreign[system] += count
    if foreign.total() > stored.max_unknown_share / 2 * len(claims.token):
        raise InputError(
            f"claims: {foreign.total() / len(claims.token):.0%} are in systems that the model does not know, such as "
            f"{foreign.most_common(1)[0][0]}; it knows {', '.join(known)}. "
            "Map yours with tables.claims.recode.system"
        )
