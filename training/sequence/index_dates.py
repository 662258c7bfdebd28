"""The two ways to choose the last date that the model sees of a person: matched to the cases, and blind to them."""

import numpy as np

from mhrisk.arrays import NEVER, Integers, ranges
from training.instances import Instances
from training.sequence.population import Population

_MOST_CONTROLS_FOR_A_CASE = 10
_TRIES = 150
_DAYS_OBSERVED_APART = 21
_MOST_BLIND_DATES = 300_000


def matched(population: Population, gap: int, seed: int) -> Instances:
    """The paper's design: each case up to `gap` days before the outcome, and controls on the dates of random cases.

    A control has been observed for as long as their case, and is followed as far, so neither says who is which.
    """
    random, outcome = np.random.default_rng([seed, 7, gap]), population.outcome_day
    cases = np.flatnonzero(outcome != NEVER)
    cases = cases[population.can_ask(cases, outcome[cases] - gap - 1)]
    ends = outcome[cases] - gap - 1
    observed = population.days_observed(cases, ends)
    free = np.flatnonzero((outcome == NEVER) & (population.first_claim != NEVER))
    people, dates = [cases], [ends]
    # One control for every case, then another, so that dates which are easy to match do not get them all.
    for _ in range(_MOST_CONTROLS_FOR_A_CASE):
        wanting = np.arange(len(cases))
        for _ in range(_TRIES):
            pairs = min(len(wanting), len(free))
            tried, drawn = (
                random.choice(len(wanting), pairs, replace=False),
                random.choice(len(free), pairs, replace=False),
            )
            person, case = free[drawn], wanting[tried]
            fits = np.abs(population.days_observed(person, ends[case]) - observed[case]) <= _DAYS_OBSERVED_APART
            fits &= population.can_ask(person, ends[case])
            fits &= population.followed_until(person, ends[case]) > ends[case] + gap
            people.append(person[fits])
            dates.append(ends[case][fits])
            wanting, free = np.delete(wanting, tried[fits]), np.delete(free, drawn[fits])
            if not pairs:
                break
        if len(wanting) > len(cases) / 2:
            break
    person = np.concatenate(people)
    return population.instances(person, np.concatenate(dates), outcome[person] != NEVER)


def outcome_blind(population: Population, seed: int) -> Instances:
    """Dates a horizon apart, from a random start for each person: the dates on which the model will really be asked.

    Someone whose outcome falls within the gap is left out. Follow-up that ends within the horizon shows only a part of
    the outcomes, so the same part of the others is kept, as in a life table.
    """
    random, gap, horizon = (
        np.random.default_rng([seed, 8]),
        population.question.gap_days,
        population.question.horizon_days,
    )
    person, end = _grid(population, random)
    can_ask = population.can_ask(person, end)
    person, end = person[can_ask], end[can_ask]
    opens, outcome, followed = end + gap, population.outcome_day[person], population.followed_until(person, end)
    is_case = (outcome > opens) & (outcome <= opens + horizon)
    # Counted even after `left_on` or the end of coverage, which the outcome itself may have brought about.
    is_control = (outcome > opens + horizon) & (random.random(len(end)) * horizon < followed - opens)
    kept = np.flatnonzero(is_case | is_control)
    kept = random.choice(kept, min(len(kept), _MOST_BLIND_DATES), replace=False)
    return population.instances(person[kept], end[kept], is_case[kept])


def _grid(population: Population, random: np.random.Generator) -> tuple[Integers, Integers]:
    """From each person's first claim until a history after their last, when they can no longer have one."""
    claims, step = population.timelines.claims, population.question.horizon_days
    people = np.flatnonzero(population.first_claim <= population.as_of)
    last_claim = claims.day[claims.places_after(people, np.full(len(people), population.as_of)) - 1]
    last = np.minimum(last_claim + population.question.history_days, population.as_of)
    first = population.first_claim[people] + random.integers(step, size=len(people))
    counts = np.maximum((last - first) // step + 1, 0)
    return people.repeat(counts), first.repeat(counts) + step * ranges(np.zeros_like(counts), counts)
