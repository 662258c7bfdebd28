"""Scores a study's windows, and gives everyone who has no score a status."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from mhrisk.arrays import Flags, date_of
from mhrisk.features import WindowFeatures, study_features, study_windows
from mhrisk.frames import as_dates, as_series
from mhrisk.model.model import Model
from mhrisk.outreach.reasons import ReasonWriter
from mhrisk.progress import SILENT, Progress
from mhrisk.signals.catalogue import WINDOW_COLUMNS
from mhrisk.study.feeds import check_feeds
from mhrisk.study.survey import Study
from mhrisk.windows import ELIGIBLE, INACTIVE, LEFT, NO_DATA, NO_WINDOW, STATUSES


@dataclass(frozen=True)
class OutreachList:
    table: pl.DataFrame  # highest risk first, then everyone who has no score
    silent: pl.DataFrame  # who has just gone silent, most recently heard from first


def outreach_list(
    model: Model,
    study: Study,
    left_out: Flags,
    *,
    all_windows: bool = False,
    contributions: bool = False,
    top: int | None = None,
    progress: Progress = SILENT,
) -> OutreachList:
    check_feeds(study)
    windows = study_windows(study)
    windows = windows[~left_out[windows.person]]
    windows = windows if all_windows else windows.latest(2)
    scorer = _Scorer(model, study, all_windows, contributions)
    parts = []
    with progress.stage("Scoring", len(windows)) as advance:
        for part in study_features(study, windows, model.inputs):
            parts.append(scorer.score(part))
            advance(len(part.windows))
    absent = ~left_out
    absent[windows.person] = False
    statuses = np.where(scorer.has_left[absent], LEFT, NO_WINDOW)
    no_window = pl.DataFrame([study.participants.id_column.filter(absent), pl.Series("status", statuses, pl.String)])
    table = pl.concat([*parts, no_window], how="diagonal").with_columns(
        pl.col("just_went_silent").fill_null(False),
        model_version=pl.lit(model.version),
        simulated_model=model.manifest.simulated,
        as_of=date_of(study.as_of),
    )
    order = ["risk_score", "just_went_silent", "participant_id", "window_end"]
    table = table.sort(order, descending=[True, True, False, True], nulls_last=True)
    silent = table.filter("just_went_silent").sort("last_interaction", descending=True, maintain_order=True)
    explanation = pl.col("^(base_value|shap_.*|class_.*)$")
    table = table.select(pl.exclude("^(base_value|shap_.*|class_.*)$"), explanation)
    return OutreachList(
        table if top is None else table.filter(status=ELIGIBLE).head(top),
        silent.select(
            *WINDOW_COLUMNS, "last_interaction", "previous_risk_score", "model_version", "simulated_model", "as_of"
        ),
    )


class _Scorer:
    def __init__(self, model: Model, study: Study, all_windows: bool, contributions: bool) -> None:
        self._model, self._study, self._reasons = model, study, ReasonWriter(model)
        self._all_windows, self._contributions = all_windows, contributions
        self.has_left = (study.participants.left < study.as_of) & (study.plan.anchor != "enrolment")

    def score(self, part: WindowFeatures) -> pl.DataFrame:
        model, plan, windows = self._model, self._study.plan, part.windows
        raw = model.encoder.raw(part.columns.__getitem__, len(windows))
        is_latest = np.diff(windows.person, append=-1) != 0
        has_left = self.has_left[windows.person]
        status = np.where(has_left & (not self._all_windows), STATUSES.index(LEFT), part.status)
        shown = np.flatnonzero(is_latest | self._all_windows)
        # The window before the latest needs a score but no explanation.
        previous = np.append(np.nan, model.run(raw, status, scale=None).risk_score)[shown]
        previous[np.append(True, is_latest)[shown]] = np.nan
        predictions = model.run(raw[shown], status[shown])
        is_quiet = np.isin(predictions.status, [STATUSES.index(INACTIVE), STATUSES.index(NO_DATA)])
        is_recent = (windows.end - part.latest_interaction < plan.days + plan.inactivity_days) & is_latest & ~has_left
        unscored, names = predictions.status != 0, np.array(model.encoder.names)
        imputed = pl.Series("imputed", [None] * len(shown), pl.String)
        rows = np.flatnonzero(predictions.imputed.any(axis=1))
        imputed.scatter(rows, pl.Series([",".join(names[predictions.imputed[row]]) for row in rows], dtype=pl.String))
        numbers = {"previous_risk_score": previous, "change": predictions.risk_score - previous}
        features = model.preparation.names if self._contributions else []
        if self._contributions:
            numbers["base_value"] = np.where(unscored, np.nan, predictions.base_value)
            numbers |= {
                f"shap_{name}": values for name, values in zip(features, predictions.contributions.T, strict=True)
            }
        return part.identity(self._study.participants)[shown].with_columns(
            pl.Series("status", STATUSES).gather(predictions.status),
            pl.Series("risk_score", predictions.risk_score, nan_to_null=True),
            pl.Series("probability", predictions.probability, nan_to_null=True),
            pl.when(pl.Series(~unscored)).then(pl.Series(predictions.flagged)).alias("flagged"),
            *self._reasons.columns(raw[shown], predictions.contributions),
            *(as_series(name, values) for name, values in (numbers | predictions.class_columns(features)).items()),
            as_dates("last_interaction", part.latest_interaction[shown]),
            pl.Series("just_went_silent", is_quiet & is_recent[shown]),
            imputed,
        )
