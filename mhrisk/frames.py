"""From this package's arrays to Polars columns."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mhrisk.arrays import NEVER, Integers


def as_series(name: str, values: NDArray[Any]) -> pl.Series:
    if values.dtype == object:
        return pl.Series(name, values.tolist(), pl.String)
    return pl.Series(name, values, nan_to_null=True)


def as_dates(name: str, days: Integers) -> pl.Series:
    """NEVER, in either direction, is null."""
    return pl.Series(name, np.where(np.abs(days) >= NEVER, np.nan, days), nan_to_null=True).cast(pl.Int32).cast(pl.Date)
