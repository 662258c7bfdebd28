"""The running stream: takes in each batch, and closes whatever windows the records have passed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from pyspark.errors import StreamingQueryException
from pyspark.sql import DataFrame

from mhrisk.arrays import date_of, day_number
from mhrisk.errors import InputError
from mhrisk.model.window_model import WindowModel
from mhrisk.outreach.opt_outs import opted_out
from mhrisk.progress import Progress
from mhrisk.spark.engine import SparkEngine
from mhrisk.spark.session import cause_of
from mhrisk.streaming.arrivals import Source
from mhrisk.streaming.checkpoint import Checkpoint
from mhrisk.streaming.closing import closed_rows, feed_problem, first_record, forget_old_records
from mhrisk.streaming.grid import date_reached
from mhrisk.streaming.intake import take_in, with_origins
from mhrisk.streaming.sink import Sink
from mhrisk.study.survey import Study, open_study

COUNTS = ("records", "late", "set_aside", "of_unknown_people")


@dataclass(frozen=True)
class Job:
    model: WindowModel
    study: Path  # the participants and the settings, which are read again for each batch
    overrides: Sequence[str]
    source: Source
    sink: Sink
    checkpoint: Checkpoint
    engine: SparkEngine
    progress: Progress
    allowance: int
    opt_outs: Sequence[Path] = ()
    contributions: bool = False

    def run_for_ever(self, seconds: float) -> None:
        def take_and_close(batch: DataFrame, number: int) -> None:
            self.take(batch, number)
            self.close()

        # What arrived while the job was down is all taken in before any window closes.
        self._query(self.take, availableNow=True)
        self.close()
        self._query(take_and_close, processingTime=f"{round(1000 * seconds)} milliseconds")

    def run_once(self, until: date | None) -> None:
        self._query(self.take, availableNow=True)
        if obstacle := self.close(day_number(until) if until else None):
            raise InputError(f"no window was closed: {obstacle}")

    def _query(self, work: Callable[[DataFrame, int], None], **trigger: Any) -> None:
        failures: list[Exception] = []

        def noting_failure(batch: DataFrame, number: int) -> None:
            try:
                work(batch, number)
            except Exception as error:
                failures.append(error)
                raise InputError("the batch failed") from None

        writer = self.source.read(self.engine.session).writeStream.foreachBatch(noting_failure)
        query = writer.option("checkpointLocation", f"file://{self.checkpoint.offsets}").trigger(**trigger).start()
        try:
            query.awaitTermination()
        except StreamingQueryException as error:
            raise (failures[0] if failures else InputError(f"Spark failed: {cause_of(error)}")) from None

    def take(self, batch: DataFrame, number: int) -> None:
        state = self.checkpoint.state
        # After a kill, Spark repeats the last batch, whether or not it was saved.
        while number > state.batch:
            arrivals = self.source.copy(batch, number, self.checkpoint, self.engine)
            try:
                reports = take_in(self._open(), self.checkpoint, arrivals.copies, strict=self.source.can_be_corrected)
            except InputError:
                if self.source.is_being_written():
                    continue
                raise
            state.batch, state.counts, state.problem = number, state.counts + arrivals.counts, arrivals.problem
            self.checkpoint.save()
            for fault in (fault for report in reports for fault in report.describe_faults()):
                self.progress.say(f"set aside: {fault}")

    def close(self, until: int | None = None) -> str | None:
        """Returns what is in the way, if anything is."""
        state, study = self.checkpoint.state, self._open()
        reached = {
            stream: date_reached(days)
            for stream in state.grid.streams
            if len(days := self.checkpoint.days_of(stream)["day"])
        }
        if until is None and reached:
            clock = (min if study.settings.scoring.check_feeds else max)(reached.values())
            until = min(clock, day_number(date.today())) - self.allowance - 1
        obstacle = state.problem
        if absent := [stream for stream in state.grid.streams if not self.checkpoint.files(stream)]:
            obstacle = obstacle or f"the model needs {absent[0]}, and none has come; a header alone means no activity"
        if not obstacle and until is not None:
            closing = state.grid.last_closing(until)
            obstacle = self._score(closing) if state.closed is None or closing > state.closed else None
        self._report(reached, obstacle)
        return obstacle

    def _open(self) -> Study:
        return open_study(self.study, self.overrides, self.model.manifest.plan, streams=False, engine=self.engine)

    def _score(self, closing: int) -> str | None:
        checkpoint, state = self.checkpoint, self.checkpoint.state
        files = {stream: checkpoint.files(stream) for stream in state.grid.streams}
        overrides = [*self.overrides, f"windows.as_of={date_of(closing)}"]
        try:
            study = open_study(self.study, overrides, self.model.manifest.plan, engine=self.engine, files=files)
        except InputError as error:
            raise InputError(with_origins(str(error), state.copies, checkpoint.records)) from None
        if problem := feed_problem(study, state):
            return f"{problem}. Send the missing records or, if the drop is real, set scoring.check_feeds = false"
        if state.began is None and (began := first_record(study)) <= closing:
            state.began = began
        if state.began is None:
            return None
        left_out = opted_out(study, self.opt_outs, self.progress)
        parts = closed_rows(self.model, study, checkpoint, left_out, contributions=self.contributions)
        rows = self.sink.write(checkpoint, closing, parts)
        self.progress.say(f"Wrote {rows:,} windows that end by {date_of(closing)}")
        forget_old_records(study, checkpoint)
        return None

    def _report(self, reached: dict[str, int], obstacle: str | None) -> None:
        state = self.checkpoint.state
        counts = dict.fromkeys(COUNTS, 0) | state.counts
        status = {
            "closed_through": None if state.closed is None else str(date_of(state.closed)),
            "reached": {stream: str(date_of(day)) for stream, day in reached.items()},
            "waiting_for": obstacle,
            "files_kept": len(state.copies),
        }
        self.sink.write_status(status | counts)
        words = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items())
        reach = f"; every stream has reached {date_of(min(reached.values()))}" if reached else ""
        self.progress.say(f"So far {words}{reach}{f'; waiting: {obstacle}' if obstacle else ''}")
