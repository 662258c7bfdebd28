"""Who takes part, for how long, and who is a case."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from training.simulation.sampling import Flags, Integers, as_dates, choose, happens, null_unless, sigmoid

_LAST_DATE = np.datetime64("2020-02-28")
_LAST_DAY = int(_LAST_DATE.astype(np.int64))
_MEAN_DAYS_UNTIL_LEAVING = 2_500
_CLAIMS_SHARE = 0.061

_GENDERS = {"female": 0.49, "male": 0.51}
_RACES = {"white": 0.64, "black": 0.15, "asian": 0.10, "other": 0.11}
_ETHNICITIES = {"not_hispanic": 0.86, "hispanic": 0.14}
_SMOKING = {"never": 0.64, "former": 0.25, "current": 0.11}
_MISSING_SHARES = {"age": 0.002, "gender": 0.005, "race": 0.05, "ethnicity": 0.05, "bmi": 0.03, "smoking": 0.03}

# The signs follow the paper's correlations; the intercept gives about one case to two controls.
_CASE_LOG_ODDS = (
    -1.22
    + 0.66 * (pl.col("gender") == "female")
    + pl.col("race").replace_strict({"white": 0.3, "black": -0.2, "asian": -0.8, "other": 0.0})
    - 0.1 * (pl.col("ethnicity") == "hispanic")
    + pl.col("smoking").replace_strict({"never": 0.0, "former": 0.1, "current": 0.35})
    + 0.025 * (pl.col("bmi") - 33)
    - 0.004 * (pl.col("age") - 54)
)


@dataclass(frozen=True)
class Cohort:
    """The `participants` table, and what is true of each of its rows but is not written there."""

    participants: pl.DataFrame
    first_day: Integers
    last_day: Integers
    is_case: Flags
    smokes: Flags
    has_claims: Flags

    @property
    def size(self) -> int:
        return self.participants.height

    def records(self, person: Integers, **columns: pl.Series) -> pl.DataFrame:
        """A table with one row for each entry of `person`, a position in this cohort."""
        return pl.DataFrame({"participant_id": self.participants["participant_id"].gather(person), **columns})


def draw_cohort(rng: np.random.Generator, serials: range, months: int) -> Cohort:
    size = len(serials)
    attributes = _draw_attributes(rng, size)
    first_day = _draw_enrolment_days(rng, size, months)
    leaving_day = first_day + rng.geometric(1 / _MEAN_DAYS_UNTIL_LEAVING, size)
    participants = pl.DataFrame(
        {
            "participant_id": [f"P{serial:08d}" for serial in serials],
            "enrolled_on": as_dates(first_day),
            "left_on": null_unless(leaving_day < _LAST_DAY, as_dates(leaving_day)),
            **{
                name: null_unless(rng.random(size) >= share, attributes[name])
                for name, share in _MISSING_SHARES.items()
            },
        }
    )
    return Cohort(
        participants=participants,
        first_day=first_day,
        last_day=np.minimum(leaving_day, _LAST_DAY),
        is_case=happens(rng, sigmoid(attributes.select(_CASE_LOG_ODDS).to_series().to_numpy())),
        smokes=(attributes["smoking"] == "current").to_numpy(),
        has_claims=rng.random(size) < _CLAIMS_SHARE,
    )


def _draw_attributes(rng: np.random.Generator, size: int) -> pl.DataFrame:
    return pl.DataFrame(
        {
            "age": rng.normal(54, 12, size).clip(18, 90).astype(np.int64),
            "gender": choose(rng, _GENDERS, size),
            "race": choose(rng, _RACES, size),
            "ethnicity": choose(rng, _ETHNICITIES, size),
            "bmi": rng.lognormal(np.log(32), 0.2, size).clip(16, 70).round(1),
            "smoking": choose(rng, _SMOKING, size),
        }
    )


def _draw_enrolment_days(rng: np.random.Generator, size: int, months: int) -> Integers:
    first_month = _LAST_DATE.astype("datetime64[M]") - np.timedelta64(months - 1, "M")
    opening_day = int(first_month.astype("datetime64[D]").astype(np.int64))
    # The programme grows slowly: of 26 months, the last eight weeks bring about 8% of its people.
    progress = rng.random(size) ** 0.85
    return opening_day + (progress * (_LAST_DAY - opening_day + 1)).astype(np.int64)
