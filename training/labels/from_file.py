"""Ground truth from a table of labels or of questionnaire scores."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from mhrisk.arrays import NEVER, Floats, date_of
from mhrisk.errors import InputError
from mhrisk.reading.rows import Rows
from mhrisk.reading.table import ID, Column, TableReader
from mhrisk.study.matching import IdMatcher
from mhrisk.study.survey import Study
from training.labels.classes import label_word, settle_classes
from training.labels.verdict import CASE_WITHOUT_DATE, Assessments, GroundTruth, Verdicts

_SCHEMA = {"person": pl.Int32, "day": pl.Int64, "label": pl.Float64, "line": pl.UInt32}


def truth_from_file(study: Study, paths: Sequence[Path], *, is_own_table: bool) -> GroundTruth:
    settings, people = study.settings.labels, len(study.participants)
    reader = TableReader("labels", paths, [ID, Column("date", "date", required=False)], study.settings.table("labels"))
    score = settings.score if settings.score and (is_own_table or reader.has(settings.score)) else None
    reader.columns.append(Column(score, "number") if score else Column("label"))
    study.reports.append(reader.report)
    uses_dates = study.plan.anchor == "label" or settings.timing in ("known", "new")
    batches = list(reader.batches())
    words = Counter(word for rows in batches for word in rows.apply("label", label_word, object))
    meanings, classes = ({}, []) if score else settle_classes(words, settings.classes, reader.report.files[0])
    if len(classes) > 2 and settings.timing == "new":
        raise InputError('labels.timing = "new" needs two classes; merge yours with tables.labels.recode')
    table = _read(
        study,
        reader,
        batches,
        lambda rows: _labels(rows, score, settings.cutoff or 0, meanings),
        dates_required=uses_dates and reader.has("date"),
    )
    if uses_dates or study.plan.anchor == "waves":
        _refuse_conflicts(reader, table, ["person", "day"], "on one date; keep one of them")
    elif settings.timing is None:
        choices = 'set labels.timing to "ever", "known" or "new", or windows.anchor = "label"'
        _refuse_conflicts(reader, table, ["person"], f"and no timing is chosen; {choices}")
    table = table.unique(["person", "day", "label"]).sort("person", "day")
    person, day, label = (table[name].to_numpy() for name in ("person", "day", "label"))
    case_from, last_day = np.full(people, NEVER), np.full(people, -NEVER)
    np.minimum.at(case_from, person[label >= 1], np.minimum(day[label >= 1], CASE_WITHOUT_DATE))
    np.maximum.at(last_day, person, day)
    observed, is_dated = last_day > -NEVER, bool((day != NEVER).any())
    rule = f"a {score} of {settings.cutoff:g} or more" if score else f"the label {' or '.join(classes[1:]) or 1}"
    highest = np.full(people, np.nan)
    np.fmax.at(highest, person, label)
    return GroundTruth(
        definition=f"From a table of labels: a case has {rule}. People absent from it are left out.",
        verdicts=Verdicts(case_from, case_from, observed),
        evidence=pl.Series("evidence", np.where(observed, reader.report.files[0], "not in the labels")),
        followed_until=last_day,
        is_dated=is_dated,
        classes=classes if len(classes) > 2 else (),
        class_of_person=highest if len(classes) > 2 else None,
        assessments=Assessments(person, day, label) if is_dated else None,
    )


def _read(
    study: Study, reader: TableReader, batches: list[Rows], labels: Callable[[Rows], Floats], *, dates_required: bool
) -> pl.DataFrame:
    report, matcher = reader.report, IdMatcher(study.participants, reader.report)
    frames = [pl.DataFrame(schema=_SCHEMA)]
    for rows in batches:
        label = labels(rows)
        day = rows.dates("date", required=False)
        person = matcher.match(rows)
        rows.skip(np.isnan(label), "no label")
        rows.reject((day == NEVER) & dates_required, "date is empty")
        frames.append(pl.DataFrame([person, day, label, rows.lines], _SCHEMA, orient="col").filter(rows.usable))
    matcher.finish()
    table = pl.concat(frames)
    report.used = len(table)
    report.note(f"{matcher.matched_rows:,} of {report.read:,} rows match a participant")
    if len(days := table.filter(pl.col("day") != NEVER)["day"].to_numpy()):
        report.first_date, report.last_date = date_of(days.min()), date_of(days.max())
    return table


def _labels(rows: Rows, score: str | None, cutoff: float, meanings: dict[str, int]) -> Floats:
    if score:
        scores = rows.checked_numbers(score)
        return np.where(np.isnan(scores), np.nan, scores >= cutoff)
    label = rows.apply(
        "label", lambda text: meanings.get(word, math.inf) if (word := label_word(text)) else math.nan, np.float64
    )
    rows.reject(np.isinf(label), "label is not 1 or 0, or a class (map yours with tables.labels.recode)")
    return label


def _refuse_conflicts(reader: TableReader, table: pl.DataFrame, keys: list[str], remedy: str) -> None:
    conflicts = table.filter(pl.col("label").n_unique().over(keys) > 1)
    if len(conflicts):
        lines = conflicts.join(conflicts.head(1), on=keys, how="semi").unique("label", keep="first")["line"].sort()
        raise InputError(
            f"{reader.report.files[0]} lines {lines[0]} and {lines[1]}: a participant has conflicting labels "
            f"({conflicts['person'].n_unique():,} do) {remedy}"
        )
