"""The list's real job: among people not yet known as cases, does it find those who become cases later?"""

import numpy as np

from mhrisk.arrays import NEVER
from mhrisk.pages import Figures
from training.evaluation.auc import auc, auc_measure, interval, resampled
from training.evaluation.measures import top_shares
from training.evaluation.scored import Scored
from training.evaluation.subgroups import SMALLEST_GROUP
from training.labels.verdict import CASE_WITHOUT_DATE, GroundTruth


def later_cases(scored: Scored, truth: GroundTruth) -> Figures | None:
    """Each person's first window. None where labels have no dates; no AUC where too few became cases."""
    if not truth.is_dated:
        return None
    first = scored[np.unique(scored.instances.windows.person, return_index=True)[1]]
    person, end, verdicts = first.instances.windows.person, first.instances.windows.end, truth.verdicts
    outcome_known = ~np.isnan(verdicts.label[person]) & (truth.followed_until[person] > end)
    outcome_known &= (verdicts.case_from[person] != CASE_WITHOUT_DATE) & (truth.followed_until[person] != NEVER)
    at_risk = first[(verdicts.doubt_from[person] > end) & outcome_known]
    became = (verdicts.case_from[at_risk.instances.windows.person] != NEVER) * 1.0
    figures: Figures = {"participants": len(became), "became_cases": int(became.sum())}
    if min(became.sum(), len(became) - became.sum()) < SMALLEST_GROUP:
        return figures
    scores = {"model": at_risk.risk_score, "demographics_only": at_risk.demographics_only}
    aucs = resampled([auc_measure(became, score, np.arange(len(became))) for score in scores.values()], len(became))
    for (name, score), values in zip(scores.items(), aucs, strict=True):
        figures[name] = {"auc": auc(became, score), "auc_ci": interval(values), "top_shares": top_shares(became, score)}
    return figures | {"gain_ci": interval(aucs[0] - aucs[1])}
