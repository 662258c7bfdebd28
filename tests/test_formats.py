"""A model folder and a study of each released format still open, and still give the same scores.

Each folder under `formats/` was written by its release, from made-up data. Never regenerate one.
"""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from mhrisk.model.manifest import FORMAT
from tests.support import ROOT, table_from


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
@pytest.mark.parametrize("kind", [".", "segments", pytest.param("sequence", marks=pytest.mark.slow)])
def test_a_released_format_scores_as_it_did(version, kind, tmp_path):
    stored = ROOT / f"tests/formats/{version}" / kind
    expected = pl.read_csv(stored / "scores.csv")
    found = table_from("score", stored / "model", stored / "study", folder=tmp_path)
    # A network is in single precision, and its last digits depend on the processor.
    assert_frame_equal(found.select(expected.columns), expected, rel_tol=1e-4 if kind == "sequence" else 1e-9)
