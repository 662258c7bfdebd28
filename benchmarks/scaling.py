"""The commands at the paper's full size, at a tenth of it, and on studies of odd shapes."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import Finished, Row, mhrisk
from benchmarks.reference import Bench

FULL_SIZE = 142_432


def _row(work: str, done: Finished, tenth: Finished | None = None) -> Row:
    note = f"{done.megabytes:,.0f} MB"
    if tenth:
        note += f"; a tenth of the people takes {tenth.seconds:.1f} s and {tenth.megabytes:,.0f} MB"
    return Row(work, done.seconds, note=note)


def run(bench: Bench) -> Iterator[Row]:
    model, out = bench.folder / "full-size-model", bench.folder / "out.parquet"
    for parquet in (False, True):
        whole, tenth = bench.study(FULL_SIZE, parquet=parquet), None if parquet else bench.study(FULL_SIZE // 10)
        size = f"{FULL_SIZE:,} people, {'Parquet' if parquet else 'CSV'}"
        for command, before, after in (("features", (), out), ("train", (), model), ("score", (model,), out)):
            smaller = mhrisk(command, *before, tenth, "--out", after) if tenth else None
            yield _row(f"`{command}`, {size}", mhrisk(command, *before, whole, "--out", after), smaller)
        shutil.rmtree(whole)
    million = bench.study(1_000_000, months=2, parquet=True)
    yield _row("`features`, a million people over two months", mhrisk("features", million, "--out", out))
    yield _row("`score`, the same", mhrisk("score", model, million, "--out", out, "--set", "scoring.check_feeds=false"))
    yield _row(
        "`features`, one person, ten years of five-minute readings",
        mhrisk("features", _one_sensor(bench), "--out", out),
    )


def _one_sensor(bench: Bench) -> Path:
    study = bench.folder / "one-sensor"
    study.mkdir()
    (study / "participants.csv").write_text("participant_id,enrolled_on\na,2010-01-01\n")
    times = np.arange("2010-01-01", "2020-01-01", np.timedelta64(5, "m"), dtype="datetime64[ms]")
    glucose = np.random.default_rng(bench.seed).integers(60, 300, len(times))
    pl.DataFrame({"participant_id": "a", "timestamp": times, "glucose_mg_dl": glucose}).write_csv(study / "glucose.csv")
    return study
