"""`mhrisk stream` gives the scores of `mhrisk score`, each once."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from datetime import date, timedelta

import polars as pl
import pytest

import mhrisk
from mhrisk.progress import SILENT
from mhrisk.settings import Settings
from tests.cohorts import trained_on, walkers
from tests.support import (
    COMMAND,
    QUICK,
    ROOT,
    assert_same_list,
    eventually,
    kill_group,
    refused,
    run,
    shared,
    table_from,
)

pytestmark = pytest.mark.slow
LAST_DAY = date(2020, 2, 28)
STREAMS = "glucose", "coaching", "events"
KEY = "participant_id", "window_end"


def records(study, name):
    table = pl.read_csv(study / f"{name}.csv", infer_schema=False)
    return table, table["timestamp"].str.head(10)


def deliver(source, name, label, rows):
    (source / name).mkdir(parents=True, exist_ok=True)
    rows.write_csv(source / name / ".arriving")
    (source / name / ".arriving").rename(source / name / f"{label}.csv")


def deliver_days(study, source, first, last, streams=STREAMS):
    for name in streams:
        table, day = records(study, name)
        deliver(source, name, f"to {last}T00:00", table.filter((day >= str(first)) & (day <= str(last))))


def new_source(study, folder):
    (folder / "a source [1]").mkdir()
    for path in (study / "participants.csv", *study.glob("study.toml")):
        shutil.copy(path, folder / "a source [1]")
    return folder / "a source [1]"


def status(sink):
    return json.loads((sink / "_status.json").read_text()) if (sink / "_status.json").exists() else {}


def assert_equals_batch(sink, model, study, *flags):
    batch = table_from("score", model, study, "--all-windows", "--contributions", *flags, folder=sink.parent)
    streamed = pl.concat(pl.read_parquet(path) for path in sink.glob("scores-*"))
    assert streamed.columns == batch.columns
    assert streamed["risk_score"].n_unique() > 20
    # These two speak of the moment at which a list was made.
    ours, theirs = (rows.drop_nulls("window_end").drop("as_of", "just_went_silent") for rows in (streamed, batch))
    assert_same_list(ours.sort(KEY), theirs.sort(KEY))
    return streamed


def arguments(model, source, sink, *flags):
    return ["stream", model, "--source", source, "--sink", sink, "--format", "parquet", "--contributions", *flags]


@contextmanager
def running(*words, log):
    with (
        log.open("ab") as output,
        subprocess.Popen([*COMMAND, *map(str, words)], cwd=ROOT, stderr=output, start_new_session=True) as process,
    ):

        def wait_for(condition):
            eventually(lambda: condition() or (process.poll() is not None and pytest.fail(log.read_text())), 240)

        try:
            yield wait_for
        finally:
            kill_group(process)


def test_a_job_that_is_killed_loses_and_repeats_no_score(model_folder, simulated_study, tmp_path):
    source, sink, log = new_source(simulated_study, tmp_path), tmp_path / "sink", tmp_path / "log"
    words = arguments(model_folder, source, sink, "--origin", LAST_DAY + timedelta(1), "--every", 0.5)
    kept = tmp_path / ".sink.checkpoint"
    deliver_days(simulated_study, source, date.min, date(2019, 8, 20))
    deliver_days(simulated_study, source, date(2019, 8, 21), date(2019, 10, 14))
    with running(*words, log=log) as wait_for:
        # The window to 11 October is still within its allowance.
        wait_for(lambda: status(sink).get("closed_through") == "2019-09-13")
        assert "another `mhrisk stream` is running" in refused(*words)
        deliver_days(simulated_study, source, date(2019, 10, 9), date(2019, 11, 20))
        wait_for(lambda: any(sink.glob(".*scores-2019-11-08*")) or any(sink.glob("scores-2019-11-08*")))
    deliver_days(simulated_study, source, date(2019, 11, 21), date(2020, 1, 20))
    with running(*words, log=log) as wait_for:
        wait_for(lambda: any(kept.glob("records/*2020-01-20*")))
    with running(*words, log=log) as wait_for:
        wait_for(lambda: status(sink).get("closed_through") == "2020-01-03")
    assert status(sink)["late"] == 0
    shutil.rmtree(source / "events")
    deliver_days(simulated_study, source, date(2020, 1, 21), LAST_DAY)
    deliver(
        source, "glucose", "again", records(simulated_study, "glucose")[0].filter(pl.col("timestamp") < "2020").head(7)
    )
    run(*words, "--until", LAST_DAY)
    streamed = assert_equals_batch(sink, model_folder, simulated_study)
    assert (streamed["status"] == "inactive").any()
    assert status(sink)["late"] == 7
    assert not [*kept.glob("records/*2019-*")]
    assert kept.stat().st_mode & 0o077 == 0
    assert "P000" not in log.read_text()


def test_aim94_with_its_faults_in_a_file_that_grows(tmp_path):
    study = shared("studies/aim94")
    source, sink, model = new_source(study, tmp_path), tmp_path / "sink", trained_on(study, tmp_path)
    table, day = records(study, "glucose")
    words = arguments(model, source, sink, "--set", "scoring.check_feeds=false")
    table.filter(day < "1991").write_csv(source / "glucose.csv")
    run(*words, "--once")
    with (source / "glucose.csv").open("ab") as file:
        table.filter(day >= "1991").write_csv(file, include_header=False)
    run(*words, "--until", day.max())
    assert_equals_batch(sink, model, study, "--set", "scoring.check_feeds=false")
    found = status(sink)
    assert (found["late"], found["files_kept"], found["records"] + found["set_aside"]) == (0, 1, len(table))


def test_a_missing_thin_or_unreadable_feed_closes_nothing(model_folder, simulated_study, tmp_path):
    source, sink = new_source(simulated_study, tmp_path), tmp_path / "sink"
    words = arguments(model_folder, source, sink, "--origin", LAST_DAY + timedelta(1), "--until", LAST_DAY)
    deliver_days(simulated_study, source, date.min, LAST_DAY, ["coaching", "events"])
    assert "needs glucose" in refused(*words)
    deliver_days(simulated_study, source, date.min, date(2020, 2, 10), ["glucose"])
    assert "glucose is stale" in refused(*words)
    (source / "glucose/rest.csv").write_text("who,when\n1,2\n")
    assert f"{source}/glucose/rest.csv has no column" in refused(*words)
    assert not [*sink.glob("scores-*")]
    table, day = records(simulated_study, "glucose")
    deliver(source, "glucose", "rest", table.filter(day > "2020-02-10"))
    run(*words)
    assert_equals_batch(sink, model_folder, simulated_study)
    assert "another origin" in refused(*words, "--origin", LAST_DAY)
    assert "would repeat" in refused(*words, "--checkpoint", tmp_path / "other")


def test_kafkas_messages_are_scored_as_files_are(tmp_path):
    """The connector is not at hand, so the batch is a frame of the shape that it gives."""
    from mhrisk.spark.session import spark_engine
    from mhrisk.streaming.job import Job
    from mhrisk.streaming.kafka_source import KafkaSource
    from mhrisk.streaming.sink import Sink
    from mhrisk.streaming.starting import resume

    study = walkers(tmp_path)
    run("train", study, "--out", tmp_path / "model", *QUICK)
    model, sink = mhrisk.load_model(tmp_path / "model"), Sink(tmp_path / "sink", "parquet")
    messages = [json.dumps(row | {"stream": "walk"}).encode() for row in records(study, "walk")[0].to_dicts()]
    source = KafkaSource("kafka://127.0.0.1:9/records", [], model.manifest.plan)
    checkpoint = resume(tmp_path / "kept", source, sink, model.manifest.plan, Settings(), None)
    with spark_engine() as engine:
        job = Job(model, study, (), source, sink, checkpoint, engine, SILENT, 3, contributions=True)
        batches = [
            messages,
            [b"{", None, b'{"stream": "other"}', *[b'{"stream": "walk", "steps": 5}'] * 200],
            messages[:9],
        ]
        for number in (0, 0, 1, 2):
            job.take(engine.session.createDataFrame([(each,) for each in batches[number]], "value binary"), number)
        assert job.close((date(2020, 1, 19) - date(1970, 1, 1)).days) is None
        with pytest.raises(mhrisk.InputError, match=r"spark\.jars\.packages"):
            source.read(engine.session)
    assert_equals_batch(sink.folder, tmp_path / "model", study)
    counts = {"records": len(messages) + 9, "unreadable_messages": 2, "of_other_streams": 1, "set_aside": 200}
    assert counts.items() <= status(sink.folder).items()


def test_a_history_cut_short_a_stopped_stream_a_missing_day_and_lost_people(model_folder, simulated_study, tmp_path):
    source, sink = new_source(simulated_study, tmp_path), tmp_path / "sink"
    words = arguments(model_folder, source, sink, "--origin", LAST_DAY + timedelta(1), "--once")
    glucose, day = records(simulated_study, "glucose")
    deliver(source, "glucose", "stray", glucose.filter(day < "2019-08-01").head(1))
    deliver_days(simulated_study, source, date(2019, 11, 1), date(2020, 1, 15))
    deliver_days(simulated_study, source, date(2020, 1, 16), date(2020, 2, 10), ["coaching", "events"])
    assert "glucose is stale" in refused(*words)
    assert status(sink)["closed_through"] == "2020-01-03"
    deliver(
        source,
        "glucose",
        "holed",
        glucose.filter(day.is_between(pl.lit("2020-01-16"), pl.lit("2020-02-10")), day != "2020-01-30"),
    )
    assert "next to no records of 2020-01-30" in refused(*words)
    missing = glucose.filter(day == "2020-01-30")
    deliver(source, "glucose", "hole", missing.with_columns(pl.col("participant_id").str.to_lowercase()))
    assert "hole.csv" in refused(*words)
    deliver(source, "glucose", "hole", missing)
    pl.read_csv(simulated_study / "participants.csv").head(300).write_csv(source / "participants.csv")
    refused(*words)
    assert "participants has lost" in status(sink)["waiting_for"]
    shutil.copy(simulated_study / "participants.csv", source)
    run(*words)
    streamed = pl.concat(pl.read_parquet(path) for path in sink.glob("scores-*"))
    batch = table_from("score", model_folder, simulated_study, "--all-windows", folder=tmp_path)
    columns = *KEY, "status", "risk_score"
    assert set(streamed.select(columns).rows()) < set(batch.select(columns).rows())
    assert len(streamed.filter(window_end=date(2020, 1, 31))) == len(batch.filter(window_end=date(2020, 1, 31)))
