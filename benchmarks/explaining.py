"""Score and SHAP on one core, beside LightGBM's and XGBoost's own."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lightgbm as lgb
import numpy as np

from benchmarks.harness import Row, finish, median_seconds, on_core, peer_python
from benchmarks.reference import MEMBERS, TREES, Bench

_BATCH = 2000
# The peers' time per row does not fall with the size of the batch, so they get a shorter one.
_PEER_BATCH = 100
_RUN = 40
_PEER = "LightGBM `pred_contrib`"


def run(bench: Bench) -> Iterator[Row]:
    for leaves in (31, 127):
        yield from _rows(bench, leaves)


def _rows(bench: Bench, leaves: int) -> Iterator[Row]:
    model = bench.model(leaves)
    matrix, frame = bench.unseen_matrix(model), bench.unseen.to_pandas()
    boosters = [lgb.Booster(model_str=text) for text in model.members]

    def theirs(rows: slice) -> Any:
        return np.mean(
            [booster.predict(matrix[rows], pred_contrib=True, num_threads=1) for booster in boosters], axis=0
        )

    np.testing.assert_allclose(
        model.run(matrix[:9], scale="log_odds").contributions, theirs(slice(9))[:, :-1], atol=1e-9
    )
    with on_core(0):
        # Rows one after another, as a service would: taking turns row by row would empty the cache for both.
        alone, alone_in_pandas, peer_alone = median_seconds(
            [
                lambda n: [model.run(matrix[row : row + 1]) for row in range(_RUN * n, _RUN * (n + 1))],
                lambda n: [model.predict(frame[row : row + 1]) for row in range(_RUN * n, _RUN * (n + 1))],
                lambda n: [theirs(slice(row, row + 1)) for row in range(_RUN * n, _RUN * (n + 1))],
            ],
            rounds=5 if leaves == 31 else 1,
        )
        peer_rows = _PEER_BATCH * 31 // leaves
        batch, batch_in_pandas, peer_batch = median_seconds(
            [
                lambda n: model.run(matrix[100 * n :][:_BATCH]),
                lambda n: model.predict(frame[100 * n :][:_BATCH]),
                lambda n: theirs(slice(100 * n, 100 * n + peer_rows)),
            ],
            rounds=3,
        )
        xgboost = _xgboost_seconds(bench, leaves, matrix[: 2 * peer_rows])
    size, peer_batch = f"{leaves} leaves", peer_batch / peer_rows
    if leaves == 31:
        yield Row("Score and SHAP, one row", alone / _RUN, _PEER, peer_alone / _RUN, 20)
        yield Row("The same through `load_model().predict`", alone_in_pandas / _RUN, _PEER, peer_alone / _RUN)
    yield Row(f"Score and SHAP, a row of a batch, {size}", batch / _BATCH, _PEER, peer_batch, 60)
    yield Row("The same through `load_model().predict`", batch_in_pandas / _BATCH, _PEER, peer_batch, 60)
    yield Row("The same", batch / _BATCH, *xgboost, 15)


def _xgboost_seconds(bench: Bench, leaves: int, rows: np.ndarray) -> tuple[str, float | None]:
    if not (python := peer_python("xgboost", "xgboost-cpu>=3.4")):
        return "XGBoost 3.4: not run, as it needs Python 3.12 (set PEER_PYTHON)", None
    matrix, label = bench.training_matrix(bench.model(leaves))
    np.savez(bench.folder / "xgboost.npz", matrix=matrix, label=label, rows=rows)
    script = Path(__file__).parent / "peers/xgboost_contributions.py"
    version, seconds = finish(
        [python, "-P", script, bench.folder / "xgboost.npz", MEMBERS, TREES, leaves]
    ).output.split()
    return f"XGBoost {version}", float(seconds)
