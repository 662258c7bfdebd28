"""Margins and exact TreeSHAP values by Gauss-Legendre quadrature. docs/explanations.md derives the formulas.

Each lane is one row at one quadrature point: eight rows at a point for a batch, or one row at eight points.
Within a tree or a bundle of trees, edge 0 leads to the roots, and split i owns
edges 2i + 1 (left) and 2i + 2 (right).
"""

from typing import Any

import numpy as np

from mhrisk.arrays import Flags, Floats, Integers, Table
from mhrisk.compiled import compiled, inlined
from mhrisk.trees.lanes import LANES, if_at_most, load, store

# LightGBM drops values this small from a row before it predicts.
_ZERO = float(np.float32(1e-35))


@compiled
def _aligned(runs: int) -> Floats:
    """A load that straddles two cache lines costs double."""
    buffer = np.zeros((runs + 1) * LANES)
    return buffer[(LANES - buffer.ctypes.data // 8 % LANES) % LANES :]


@inlined
def _prepare(rows: Floats, first: int, points: int, tests: Table, goes_left: Flags, seen: Floats) -> None:
    """What each test sees in each lane. Lanes past the last row repeat it."""
    for index in range(len(tests)):
        test = tests[index]
        for lane in range(0, LANES, points):
            value = rows[min(first + lane // points, len(rows) - 1), test["feature"]]
            if test["categories"] >= 0:
                is_listed = -1 < value < test["categories"] and goes_left[test["first_category"] + int(value)]
                value = -np.inf if is_listed else np.nan
            elif value != value:
                value = test["if_missing"]
            elif abs(value) <= _ZERO:
                value = test["if_zero"]
            for point in range(points):
                seen[index * LANES + lane + point] = value


@inlined
def _add_leaf_value(splits: Table, first: int, count: int, seen: Floats, reached: Floats, margin: Any) -> Any:
    """Adds zeros and one leaf's value, so the sum is LightGBM's to the last bit."""
    store(reached, 0, 1.0)
    for index in range(count):
        split = splits[np.uint64(first + index)]
        here = load(reached, split["edge"])
        left = if_at_most(load(seen, split["test"]), split["threshold"], here, 0.0)
        right = here - left
        store(reached, 2 * index + 1, left)
        store(reached, 2 * index + 2, right)
        margin = margin + (left * split["left_value"] + right * split["right_value"])
    return margin


@inlined
def _add_shap(
    paths: Table, first: int, count: int, seen: Floats, t: Any, weight: Any, edges: Floats, shap: Floats
) -> None:
    """`edges` holds two runs for each edge: C (later H), and g = (o - z) / a, which is negative once off the path."""
    u = 1.0 - t
    g_off = -1.0 / u
    store(edges, 0, weight)
    store(edges, 1, 0.0)
    for index in range(count):
        split = paths[np.uint64(first + index)]
        value, threshold = load(seen, split["test"]), split["threshold"]
        g_before = load(edges, 2 * split["previous"] + 1)
        # C / a', where 1 / a' follows from g' with no division.
        scaled = load(edges, 2 * split["edge"]) * if_at_most(
            0.0, g_before, 1.0 + g_before * u, g_off * split["minus_inverse_z"]
        )
        t_on = if_at_most(0.0, g_before, t, 0.0)
        t_left = if_at_most(value, threshold, t_on, 0.0)
        z_taken = if_at_most(value, threshold, split["left_z"], split["right_z"])
        g_taken = if_at_most(0.0, g_before, (1.0 - z_taken) / (z_taken * u + t), g_off)
        store(edges, 4 * index + 2, scaled * (u * split["left_z"] + t_left))
        store(edges, 4 * index + 3, if_at_most(value, threshold, g_taken, g_off))
        store(edges, 4 * index + 4, scaled * (u * split["right_z"] + (t_on - t_left)))
        store(edges, 4 * index + 5, if_at_most(value, threshold, g_off, g_taken))
    for index in range(count - 1, -1, -1):
        split = paths[np.uint64(first + index)]
        g_before = load(edges, 2 * split["previous"] + 1)
        left = load(edges, 4 * index + 2) * split["left_factor"]
        right = load(edges, 4 * index + 4) * split["right_factor"]
        store(edges, 2 * split["edge"], left + right)
        gain = left * (load(edges, 4 * index + 3) - g_before) + right * (load(edges, 4 * index + 5) - g_before)
        store(shap, split["feature"], load(shap, split["feature"]) + gain)


@compiled
def run_forest(
    rows: Floats,
    points: int,
    tests: Table,
    goes_left: Flags,
    splits: Table,
    trees: Table,
    first_tree: Integers,
    paths: Table,
    bundles: Table,
    first_bundle: Integers,
    rules: Floats,
    margins: Floats,
    shap: Floats,
) -> None:
    """Fills `margins[row, group]` and, unless it is empty, `shap[row, group, feature]`.

    `points` is the lanes that each row takes. `rules` holds nodes and weights for one pass, two passes, and so on.
    """
    features = shap.shape[2]
    seen, sums, total = _aligned(len(tests)), _aligned(features), _aligned(1)
    edges = _aligned(4 * bundles["splits"].max() + 2)
    for first_row in range(0, len(rows), LANES // points):
        _prepare(rows, first_row, points, tests, goes_left, seen)
        for group in range(len(first_tree) - 1):
            total[:] = 0
            sums[:] = 0
            margin = load(total, 0)
            for index in range(first_tree[group], first_tree[group + 1]):
                margin = _add_leaf_value(splits, trees[index]["first"], trees[index]["splits"], seen, edges, margin)
            for index in range(first_bundle[group], first_bundle[group + 1] if features else 0):
                first, count = bundles[index]["first"], bundles[index]["splits"]
                passes = (bundles[index]["points"] + points - 1) // points
                for rule in range(passes * (passes - 1) // 2, passes * (passes + 1) // 2):
                    _add_shap(paths, first, count, seen, load(rules, 2 * rule), load(rules, 2 * rule + 1), edges, sums)
            store(total, 0, margin)
            for row in range(first_row, min(first_row + LANES // points, len(rows))):
                lane = (row - first_row) * points
                margins[row, group] = total[lane]
                for feature in range(features):
                    value = 0.0
                    for point in range(points):
                        value += sums[feature * LANES + lane + point]
                    shap[row, group, feature] = value
