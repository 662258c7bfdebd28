"""A study as the sequence model sees it: its question, its claims and who was followed for how long."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from mhrisk.arrays import NEVER, Flags, Integers
from mhrisk.code_sets import CodeSet
from mhrisk.errors import InputError
from mhrisk.model.manifest_parts import Question
from mhrisk.sequence.table import read_claims
from mhrisk.sequence.timelines import Rules, Timelines
from mhrisk.study.survey import Study
from mhrisk.windows import Windows
from training.instances import Instances
from training.labels.coverage import Coverage, read_coverage
from training.labels.from_records import lists_of
from training.sequence.presets import PRESETS

_CODES_NAMED = 5


def question_of(study: Study) -> Question:
    outcome, cohort, sequence = study.settings.outcome, study.settings.cohort, study.settings.sequence
    if not (outcome.preset or outcome.codes):
        raise InputError('a sequence model needs outcome.codes, such as ["cpt:90935"], or an outcome.preset')
    preset = lists_of(study).patterns() if outcome.preset == "mental_health" else PRESETS.get(outcome.preset or "", [])
    names = [f"{outcome.preset.replace('_', ' ')} (model-labelled codes)"] if outcome.preset else []
    names += [*outcome.codes[:_CODES_NAMED], *["others"] * (len(outcome.codes) > _CODES_NAMED)]
    return Question(
        outcome=[*preset, *outcome.codes],
        outcome_name=", ".join(names),
        gap_days=outcome.gap_days,
        horizon_days=outcome.horizon_days,
        cohort=[*PRESETS.get(cohort.preset or "", []), *cohort.codes],
        cohort_times=cohort.times,
        cohort_days=cohort.within_days,
        **sequence.model_dump(include={"history_days", "min_records", "max_records"}),
    )


@dataclass(frozen=True)
class Claimants:
    study: Study
    timelines: Timelines
    as_of: int
    coverage: Coverage | None

    @classmethod
    def read(cls, study: Study, question: Question) -> Self:
        claims, as_of = read_claims(study)
        for pattern in (*study.settings.outcome.codes, *study.settings.cohort.codes):
            if not any(map(CodeSet([pattern.removeprefix("-")]).__contains__, claims.tokens)):
                study.reports[-1].note(f"no claim matches {pattern}")
        return cls(study, Timelines(claims, Rules(question)), as_of, read_coverage(study, ["claims"]))

    @property
    def question(self) -> Question:
        return self.timelines.question

    @cached_property
    def first_claim(self) -> Integers:
        return self.timelines.claims.first_day(self.timelines.claims.is_dated)

    @cached_property
    def outcome_day(self) -> Integers:
        """NEVER for someone who has not had it by `as_of`."""
        return np.where(self.timelines.outcome_day <= self.as_of, self.timelines.outcome_day, NEVER)

    def can_ask(self, person: Integers, end: Integers) -> Flags:
        return np.asarray(self.timelines.status(person, end) == 0)

    def followed_until(self, person: Integers, since: Integers) -> Integers:
        """The last date on which an outcome would have been seen."""
        last = np.minimum(self.study.participants.left[person], self.as_of)
        return np.minimum(last, self.coverage.unbroken_until(person, since)) if self.coverage else last

    def days_observed(self, person: Integers, end: Integers) -> Integers:
        return np.minimum(end - self.first_claim[person] + 1, self.question.history_days)

    def instances(self, person: Integers, end: Integers, label: Flags) -> Instances:
        """Their columns are the attributes, which the network does not see and the report audits by."""
        order, people, plan = np.lexsort((end, person)), self.study.participants, self.study.plan
        windows = Windows(person[order], end[order], self.question.history_days)
        columns = {
            name: people.attribute(name, windows.person, windows.end, plan.plausible) for name in plan.attributes
        }
        return Instances(columns, np.arange(len(order)), windows, label[order].astype(np.float64))
