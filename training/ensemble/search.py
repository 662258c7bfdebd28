"""Tunes each member with hyperopt's TPE, on cross-validation grouped by participant.

Members search in step and pool their results, so TPE has a history to learn from after two rounds rather than twenty.
Each member still scores its own trials on its own draws, and keeps the best of its own.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from hyperopt import JOB_STATE_DONE, Domain, Trials, tpe
from hyperopt.fmin import generate_trial

from mhrisk.arrays import Integers
from mhrisk.model.manifest import checksum
from mhrisk.parallel import in_threads
from mhrisk.progress import Advance
from training.ensemble.boosting import Binned, Validated
from training.ensemble.recipe import SPACE, START, Params, Point, Shape, params_at
from training.evaluation.auc import auc
from training.journal import Journal

_CHECKPOINTS = (50, 100, 150, 200, 300, 400, 550, 700, 1000)
# AUCs this close are a tie, which the smaller model wins.
TIE = 0.0005
_HOPELESS = 0.03
_RANDOM_TRIALS = 15


@dataclass(frozen=True)
class Trial:
    member: int
    point: Point
    rounds: int
    auc: float

    @property
    def size(self) -> float:
        return self.rounds * self.point["num_leaves"]


class Search:
    def __init__(self, data: Binned, rows: Integers, fold: Integers, shape: Shape, fixed: Params, seed: int) -> None:
        """`fold` is that of each of `rows`, and `fixed` are the user's parameters, which no trial changes."""
        self._data, self._shape, self._seed = data, shape, seed
        self._fixed = {name: value for name, value in fixed.items() if name != "num_iterations"}
        self._checkpoints = (fixed["num_iterations"],) if "num_iterations" in fixed else _CHECKPOINTS
        self._folds = [(rows[fold != index], rows[fold == index]) for index in np.unique(fold)]
        self._key = data.fingerprint, checksum(rows.tobytes() + fold.tobytes()), shape, fixed, seed
        self._validation = [data.subset(validation) for _, validation in self._folds]

    def run(self, members: int, trials_each: int, advance: Advance, journal: Journal) -> list[Trial]:
        domain, history, trials = Domain(lambda _: 0, SPACE), Trials(), list[Trial]()
        for turn in range(trials_each):
            best = max((trial.auc for trial in trials), default=0)
            points = [
                self._suggest(domain, history, len(trials) + member) if turn else START for member in range(members)
            ]

            def attempt(member: int, points: list[Point] = points, best: float = best) -> Trial:
                attempted = member, points[member], best
                rounds, score = journal.remember((self._key, attempted), lambda: self._attempt(*attempted))
                advance(1)
                return Trial(member, points[member], rounds, score)

            for trial in in_threads(attempt, range(members)):
                history.insert_trial_doc(_document(len(trials), trial))
                trials.append(trial)
            history.refresh()
        return trials

    def _suggest(self, domain: Any, history: Any, number: int) -> Point:
        seed = np.random.SeedSequence([self._seed, number]).generate_state(1)[0]
        (document,) = tpe.suggest([number], domain, history, seed, n_startup_jobs=_RANDOM_TRIALS, verbose=False)
        # Rounded, so that the last bits of exp and log cannot change a model from one machine to the next.
        return {name: float(f"{values[0]:.3g}") for name, values in document["misc"]["vals"].items()}

    def _attempt(self, member: int, point: Point, best_so_far: float) -> tuple[int, float]:
        """Grows all folds together until more trees no longer help, and gives the best rounds and their AUC."""
        random = np.random.default_rng([self._seed, member])  # the same draws for all of a member's trials
        params = params_at(point, self._shape) | self._fixed
        folds = [
            Validated(self._data.booster(self._data.undersampled(train, random), params, member), validation)
            for (train, _), validation in zip(self._folds, self._validation, strict=True)
        ]
        labels = [self._data.label[validation] for _, validation in self._folds]
        best, misses = Trial(member, point, self._checkpoints[0], 0), 0
        for rounds in self._checkpoints:
            aucs = [auc(label, fold.predictions_after(rounds)) for label, fold in zip(labels, folds, strict=True)]
            score = float(np.mean(np.nan_to_num(aucs, nan=0.5)))
            best, misses = (Trial(member, point, rounds, score), 0) if score > best.auc + TIE else (best, misses + 1)
            if misses == 2 or (rounds >= 150 and best.auc < best_so_far - _HOPELESS):
                break
        return best.rounds, best.auc


def _document(number: int, trial: Trial) -> Any:
    document = generate_trial(number, trial.point | {"extra_trees": int(trial.point["extra_trees"])})
    return document | {"state": JOB_STATE_DONE, "result": {"status": "ok", "loss": -trial.auc}}


def best_trial(trials: list[Trial], member: int) -> Trial:
    own = [trial for trial in trials if trial.member == member]
    best = max(trial.auc for trial in own)
    return min((trial for trial in own if trial.auc >= best - TIE), key=lambda trial: trial.size)
