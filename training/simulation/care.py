"""Prescriptions and claims: the only tables from which cases can be told for certain."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from training.simulation import vocabulary
from training.simulation.cohort import Cohort
from training.simulation.sampling import Flags, as_dates, choose

_DAYS_OF_SUPPLY = 90
_UNMEDICATED_SHARE_OF_CASES_WITH_CLAIMS = 0.15


def draw_prescriptions(rng: np.random.Generator, cohort: Cohort) -> pl.DataFrame:
    # Claims find some cases that prescriptions miss, as in the paper's third test set.
    is_unmedicated = cohort.has_claims & (rng.random(cohort.size) < _UNMEDICATED_SHARE_OF_CASES_WITH_CLAIMS)
    takers_and_drugs = [
        (np.ones(cohort.size, dtype=np.bool_), vocabulary.DIABETES_DRUGS),
        (rng.random(cohort.size) < 0.35, vocabulary.DIABETES_DRUGS),
        (rng.random(cohort.size) < 0.7, vocabulary.OTHER_DRUGS),
        (cohort.is_case & ~is_unmedicated, vocabulary.MENTAL_HEALTH_DRUGS),
        (rng.random(cohort.size) < np.where(cohort.is_case, 0.15, 0.05), vocabulary.AMBIGUOUS_DRUGS),
    ]
    return distinct_in_order([_draw_fills(rng, cohort, takers, drugs) for takers, drugs in takers_and_drugs])


def draw_claims(rng: np.random.Generator, cohort: Cohort, prescriptions: pl.DataFrame) -> pl.DataFrame:
    def among_claimants(share: float) -> Flags:
        return cohort.has_claims & (rng.random(cohort.size) < share)

    cases = cohort.has_claims & cohort.is_case
    coded = [
        _draw_codes(rng, cohort, cohort.has_claims, "icd10", vocabulary.ROUTINE_DIAGNOSES, per_year=6),
        _draw_codes(rng, cohort, cohort.has_claims, "cpt", vocabulary.ROUTINE_PROCEDURES, per_year=6),
        _draw_codes(rng, cohort, among_claimants(0.2), "icd10", vocabulary.SCREENING_DIAGNOSES, per_year=0.3),
        _draw_codes(rng, cohort, among_claimants(0.3), "cpt", vocabulary.SCREENING_PROCEDURES, per_year=0.3),
        _draw_codes(rng, cohort, cohort.smokes & among_claimants(0.6), "icd10", vocabulary.NICOTINE_DIAGNOSES, 1),
        _draw_codes(rng, cohort, cases, "icd10", vocabulary.MENTAL_HEALTH_DIAGNOSES, per_year=2),
        _draw_codes(rng, cohort, cases & among_claimants(0.4), "cpt", vocabulary.MENTAL_HEALTH_PROCEDURES, per_year=6),
    ]
    claimants = cohort.participants.filter(cohort.has_claims)
    fills = prescriptions.join(claimants, on="participant_id", how="semi").select(
        "participant_id", date="filled_on", system=pl.lit("drug"), code="drug"
    )
    return distinct_in_order([*coded, fills])


def _draw_fills(rng: np.random.Generator, cohort: Cohort, takers: Flags, drugs: Mapping[str, float]) -> pl.DataFrame:
    """Gives each taker one drug, filled at least once and then whenever the supply runs out."""
    first_fill = rng.integers(cohort.first_day, np.minimum(cohort.first_day + _DAYS_OF_SUPPLY, cohort.last_day + 1))
    fill_counts = takers * ((cohort.last_day - first_fill) // _DAYS_OF_SUPPLY + 1)
    person, refill = np.nonzero(np.arange(fill_counts.max()) < fill_counts[:, np.newaxis])
    return cohort.records(
        person,
        filled_on=as_dates(first_fill[person] + refill * _DAYS_OF_SUPPLY),
        drug=choose(rng, drugs, cohort.size).gather(person),
    )


def _draw_codes(
    rng: np.random.Generator, cohort: Cohort, people: Flags, system: str, codes: Mapping[str, float], per_year: float
) -> pl.DataFrame:
    """Gives each of `people` one claim, and `per_year` more on average."""
    years = (cohort.last_day - cohort.first_day) / 365
    person = np.arange(cohort.size).repeat(people * (1 + rng.poisson(per_year * years)))
    return cohort.records(
        person,
        date=as_dates(rng.integers(cohort.first_day[person], cohort.last_day[person], endpoint=True)),
        system=pl.repeat(system, len(person), eager=True),
        code=choose(rng, codes, len(person)),
    )


def distinct_in_order(parts: list[pl.DataFrame]) -> pl.DataFrame:
    # Sorting on every column leaves no tie for threads to break differently from run to run.
    records = pl.concat(parts).unique()
    return records.sort(records.columns)
