"""`fit_ensemble`: tune, calibrate on out-of-fold votes, then fit on everyone."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

import lightgbm as lgb
import numpy as np

from mhrisk.arrays import Floats, Integers
from mhrisk.errors import InputError
from mhrisk.model.inputs import InputEncoder
from mhrisk.model.manifest import Manifest
from mhrisk.model.model import Model
from mhrisk.parallel import in_threads
from mhrisk.plan import FeaturePlan
from mhrisk.progress import Advance
from mhrisk.settings import ModelSettings
from mhrisk.signals.catalogue import Feature
from training.baseline import fit_baseline
from training.ensemble.boosting import Binned, Validated, grow
from training.ensemble.calibration import choose_threshold, fit_calibration
from training.ensemble.recipe import Params, Recipe, Shape, params_at, user_params
from training.ensemble.search import Search, Trial, best_trial
from training.folds import fold_of_row, spread_sample
from training.instances import Instances
from training.journal import NO_JOURNAL, Journal
from training.summaries import describe_inputs, summarise_numbers

SEARCH_ROWS = 20_000
# Two parameters need no more people than this, so a large study predicts only some folds, from a sample.
_PEOPLE_TO_CALIBRATE = 10_000
_ROWS_TO_CALIBRATE_FROM = 300_000
# A trial stops where one member on four fifths of the people starts to fit noise. The vote averages much of that noise
# away, and the members see everyone, so they go on for longer.
_LONGER = 1.5
_BINS_IN_A_SEARCH = {"max_bin": 63}


@dataclass(frozen=True)
class Task:
    """What is fixed about a model before it sees any instance."""

    plan: FeaturePlan
    features: Sequence[Feature]
    settings: ModelSettings
    journal: Journal = NO_JOURNAL

    @property
    def steps(self) -> int:
        return self.settings.members * (self.settings.trials + 2)


@dataclass(frozen=True)
class Fitted:
    model: Model
    trials: list[Trial]
    chosen: list[Trial]


def raw_matrix(encoder: InputEncoder, instances: Instances) -> Floats:
    return encoder.raw(instances.column, len(instances))


def fit_ensemble(task: Task, instances: Instances, seed: int, advance: Advance = lambda _: None) -> Fitted:
    try:
        return _fit(task, instances, seed, advance)
    except lgb.basic.LightGBMError as error:
        if not task.settings.params:
            raise
        raise InputError(f"setting model.params: LightGBM says: {str(error).split(' at /')[0].strip()}") from None


def _fit(task: Task, instances: Instances, seed: int, advance: Advance) -> Fitted:
    settings, fixed, random = task.settings, user_params(task.settings.params), np.random.default_rng(seed)
    inputs, summaries = describe_inputs(task.features, instances)
    manifest = Manifest(plan=task.plan, inputs=inputs, features=inputs, summaries=summaries)
    matrix = raw_matrix(InputEncoder(inputs, summaries, {}), instances)
    matrix[:, [not feature.is_learnt_from for feature in task.features]] = 0
    given = {name: value for name, value in fixed.items() if name != "num_iterations"}
    data = Binned(matrix, instances.label, inputs, (_BINS_IN_A_SEARCH if settings.trials else {}) | given)
    del matrix
    shape = shape_of(task, instances)
    # LightGBM's own leaf of 20 rows would leave the folds of a small study with no split.
    roomy = {"min_data_in_leaf": min(20, max(2, shape.rows_in_draw // 6))}
    trials, chosen, recipes = [], [], [Recipe(roomy | given, fixed.get("num_iterations", 100))] * settings.members
    if settings.trials:
        trials = _search(task, instances, data, fixed, random, advance)
        chosen = [best_trial(trials, member) for member in range(settings.members)]
        recipes = [
            Recipe(params_at(trial.point, shape) | given, fixed.get("num_iterations", round(_LONGER * trial.rounds)))
            for trial in chosen
        ]
    seeds = random.integers(2**31, size=settings.members).tolist()
    fold = fold_of_row(instances, settings.folds, random)
    rows, votes = _out_of_fold_votes(instances, data, recipes, seeds, fold)
    advance(settings.members)

    def fit_member(member: int) -> str:
        recipe, own_seed = recipes[member], seeds[member]
        text = task.journal.remember((data.fingerprint, recipe, own_seed), lambda: _member_text(data, recipe, own_seed))
        advance(1)
        return text

    members, predicted = in_threads(fit_member, range(settings.members)), instances[rows]
    _check_splits(members, votes, fold[rows])
    learnt = {
        "calibration": fit_calibration(votes, predicted.label, *map(predicted.people_in_class, (1, 0))),
        "threshold": choose_threshold(votes, predicted.label, settings),
        "training_participants": len(instances.people),
        "score_summary": summarise_numbers(votes),
        "demographics_only": fit_baseline(manifest, instances[spread_sample(instances, 10 * SEARCH_ROWS, random)]),
    }
    return Fitted(Model(manifest.model_copy(update=learnt), members), trials, chosen)


def _check_splits(members: list[str], votes: Floats, fold: Integers) -> None:
    """LightGBM would give a constant model without a word. In the folds that would spoil the calibration unseen."""
    folds_vary = any(np.ptp(votes[fold == index]) for index in np.unique(fold))
    if not folds_vary or not all(re.search(r"\nsplit_feature=\d", text) for text in members):
        raise InputError(
            "a member found no split, so it would give everyone the same score: either no feature varies, "
            "or model.params are too strict for so few windows (lower min_data_in_leaf, or raise model.trials)"
        )


def _member_text(data: Binned, recipe: Recipe, seed: int) -> str:
    draw = data.undersampled(np.arange(len(data.label)), np.random.default_rng(seed))
    return grow(data.booster(draw, recipe.params, seed), recipe.rounds).model_to_string()


def shape_of(task: Task, instances: Instances) -> Shape:
    smaller_class = min(instances.label.sum(), len(instances) - instances.label.sum())
    is_signal = [feature.signal is not None for feature in task.features]
    return Shape(len(instances) / len(instances.people), 2 * int(smaller_class), is_signal)


def _search(
    task: Task, instances: Instances, data: Binned, fixed: Params, random: np.random.Generator, advance: Advance
) -> list[Trial]:
    rows = spread_sample(instances, SEARCH_ROWS, random)
    sample, settings = instances[rows], task.settings
    fold = fold_of_row(sample, settings.folds, random)
    search = Search(data, rows, fold, shape_of(task, sample), fixed, int(random.integers(2**31)))
    return search.run(settings.members, settings.trials, advance, task.journal)


def _out_of_fold_votes(
    instances: Instances, data: Binned, recipes: list[Recipe], seeds: list[int], fold: Integers
) -> tuple[Integers, Floats]:
    """Some rows, and the vote of members fitted without those rows' participants."""
    folds = int(fold.max()) + 1
    needed = min(folds, -(-_PEOPLE_TO_CALIBRATE * folds // len(instances.people)))
    validation_rows = [np.flatnonzero(fold == index) for index in range(needed)]
    sample = spread_sample(instances, _ROWS_TO_CALIBRATE_FROM, np.random.default_rng(seeds))
    validation = [data.subset(rows) for rows in validation_rows]

    def predict(pair: tuple[int, int]) -> Floats:
        index, member = pair
        draw = data.undersampled(sample[fold[sample] != index], np.random.default_rng([seeds[member], index + 1]))
        booster = data.booster(draw, recipes[member].params, seeds[member])
        return Validated(booster, validation[index]).predictions_after(recipes[member].rounds)

    members = len(recipes)
    predictions = in_threads(predict, list(itertools.product(range(needed), range(members))))
    votes = [np.mean(predictions[index * members : (index + 1) * members], axis=0) for index in range(needed)]
    return np.concatenate(validation_rows), np.concatenate(votes)
