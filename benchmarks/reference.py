"""The reference ensemble: 10 members x 200 trees x 31 leaves over 83 features."""

import lightgbm as lgb
import numpy as np

from mhrisk.arrays import Floats, Integers

FEATURES, MEMBERS, TREES = 83, 10, 200
CATEGORIES = {0: 2, 1: 6, 2: 3}


def reference_data(rows: int, seed: int) -> tuple[Floats, Integers]:
    """Weak signal, three categories and missing values, as in a real study."""
    random = np.random.default_rng(seed)
    matrix = random.normal(size=(rows, FEATURES))
    for column, levels in CATEGORIES.items():
        matrix[:, column] = random.integers(levels, size=rows)
    weights = np.random.default_rng(0).normal(size=FEATURES) / np.arange(2, FEATURES + 2)
    labels = (matrix @ weights + 0.3 * matrix[:, 3] * matrix[:, 4] + random.logistic(size=rows) > 0.7).astype(np.int64)
    matrix[:, 10::4][random.random(matrix[:, 10::4].shape) < 0.15] = np.nan
    return matrix, labels


def reference_members(seed: int, leaves: int = 31) -> list[lgb.Booster]:
    params = {"objective": "binary", "num_leaves": leaves, "verbose": -1}
    draws = (reference_data(12_000, seed + member) for member in range(MEMBERS))
    return [lgb.train(params, lgb.Dataset(*draw, categorical_feature=list(CATEGORIES)), TREES) for draw in draws]
