"""Spark and the stream on this machine's cores, beside the local engine."""

import shutil
import subprocess
import time
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path

import polars as pl

from benchmarks.harness import COMMAND, ROOT, Row, mhrisk
from benchmarks.reference import Bench
from benchmarks.scaling import FULL_SIZE

_LAST_DAY = date(2020, 2, 28)
_STREAMED_PEOPLE = 50_000


def run(bench: Bench) -> Iterator[Row]:
    model, out = bench.folder / "default-model", bench.folder / "out.parquet"
    jobs: list[tuple[str, int, tuple[Path, ...], Path]] = [("train", 3000, (), model)]
    for people in (3000, FULL_SIZE):
        jobs += [("features", people, (), out), ("score", people, (model,), out)]
    for command, people, before, after in jobs:
        words = command, *before, bench.study(people), "--out", after
        local, spark = mhrisk(*words), mhrisk(*words, "--engine", "spark")
        note = f"the driver's Python takes {spark.megabytes:,.0f} MB"
        yield Row(f"`{command} --engine spark`, {people:,} people", spark.seconds, "local", local.seconds, note=note)
    shutil.rmtree(bench.study(FULL_SIZE))
    yield from _streaming(bench, model, out)


def _streaming(bench: Bench, model: Path, out: Path) -> Iterator[Row]:
    study, source, sink = bench.study(_STREAMED_PEOPLE, parquet=True), bench.folder / "source", bench.folder / "sink"
    tables = {name: pl.scan_parquet(study / f"{name}.parquet") for name in ("glucose", "coaching", "events")}

    def deliver(first: int, last: int) -> int:
        """The records from so many days before the last, to so many."""
        days = pl.col("timestamp").dt.date().is_between(_LAST_DAY - timedelta(first), _LAST_DAY - timedelta(last))
        parts = {name: table.filter(days).collect() for name, table in tables.items()}
        for name, rows in parts.items():
            (source / name).mkdir(parents=True, exist_ok=True)
            rows.write_parquet(source / name / ".part")
        for name in parts:
            (source / name / ".part").rename(source / name / f"{last}.parquet")
        return sum(map(len, parts.values()))

    def seconds_until(last: int) -> float:
        started, status = time.perf_counter(), sink / "_status.json"
        while not status.exists() or status.read_text().count(str(_LAST_DAY - timedelta(last))) < len(tables):
            if job.poll() is not None:
                raise RuntimeError("the stream stopped")
            time.sleep(0.02)
        return time.perf_counter() - started

    deliver(120, 2)
    shutil.copy(study / "participants.parquet", source)
    words = "stream", model, "--source", source, "--sink", sink, "--origin", _LAST_DAY - timedelta(3), "--every", 0.2
    with subprocess.Popen([*COMMAND, *map(str, words)], cwd=ROOT, stderr=subprocess.DEVNULL) as job:
        try:
            seconds_until(2)
            time.sleep(5)
            records, taking = deliver(1, 1), seconds_until(1)
            deliver(0, 0)
            closing = seconds_until(0)
        finally:
            job.terminate()
    kept = sum(path.stat().st_size for path in (bench.folder / ".sink.checkpoint").rglob("*")) / 2**20
    batch, peer = mhrisk("score", model, study, "--out", out).seconds, "`score` on all 26 months"
    yield Row(
        f"`stream`, {_STREAMED_PEOPLE:,} people, taking in a day", taking, peer, batch, note=f"{records:,} records"
    )
    yield Row("The same, when it closes a window", closing, peer, batch, note=f"the checkpoint holds {kept:,.0f} MB")
