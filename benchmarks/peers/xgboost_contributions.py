"""Prints XGBoost's version and its seconds a row for SHAP values, on a forest of the given size."""

import statistics
import sys
import timeit

import numpy as np
import xgboost

if __name__ == "__main__":
    data, (members, trees, leaves) = np.load(sys.argv[1]), map(int, sys.argv[2:])
    params = {
        "objective": "binary:logistic",
        "eta": 0.1,
        "grow_policy": "lossguide",
        "max_depth": 0,
        "max_leaves": leaves,
    }
    # The members cost the same each, so one is fitted and explained that many times.
    booster = xgboost.train(params | {"nthread": 1}, xgboost.DMatrix(data["matrix"], data["label"]), trees)
    rows = data["rows"]
    seconds = timeit.repeat(
        lambda: booster.predict(xgboost.DMatrix(rows), pred_contribs=True), number=members, repeat=3
    )
    print(xgboost.__version__, statistics.median(seconds) / len(rows))
