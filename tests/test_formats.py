"""A model folder and a study of each released format still open, and still give the same scores.

Each folder under `formats/` was written by its release, from made-up data. Never regenerate one.
"""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from mhrisk.model.manifest import FORMAT
from tests.support import ROOT, table_from


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_released_format_scores_as_it_did(version, tmp_path):
    stored = ROOT / f"tests/formats/{version}"
    expected = pl.read_csv(stored / "scores.csv")
    found = table_from("score", stored / "model", stored / "study", folder=tmp_path)
    assert_frame_equal(found.select(expected.columns), expected, rel_tol=1e-9)
