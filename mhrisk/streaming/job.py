"""The running stream: takes in each batch, and closes whatever windows the records have passed."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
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
from mhrisk.settings import ScoringSettings
from mhrisk.spark.engine import SparkEngine
from mhrisk.spark.session import cause_of
from mhrisk.streaming.arrivals import Source
from mhrisk.streaming.checkpoint import Checkpoint
from mhrisk.streaming.clock import Clock, whole_since
from mhrisk.streaming.closing import closed_rows, forget_old_records, in_the_wrong_unit
from mhrisk.streaming.holds import ADVICE, reason_to_hold
from mhrisk.streaming.intake import take_in, with_origins
from mhrisk.streaming.sink import Sink
from mhrisk.study.survey import Study, open_study

_COUNTS = ("records", "late", "set_aside", "of_unknown_people")
# A batch with this share of old records is a backlog, and more of it may be on its way.
_BACKLOG_SHARE, _LOOKS_AFTER_A_BACKLOG = 0.25, 2


@dataclass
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
    _notes: list[str] = field(default_factory=list)  # of the last closing

    def run_once(self, until: date | None) -> None:
        with self._telling_failures():
            self._query(self.take, availableNow=True)
            if obstacle := self.close(day_number(until) if until else None):
                raise InputError(f"a window is held open: {obstacle}")

    def run_for_ever(self, seconds: float) -> None:
        turn, due = threading.Lock(), [0.0]  # `due` is when to close, while that is still to be tried

        def take(batch: DataFrame, number: int) -> None:
            with turn:
                new_on_day = self.take(batch, number)
                wait = _LOOKS_AFTER_A_BACKLOG * seconds if self._is_backlog(new_on_day) else 0
                due[:] = [max([*due, time.monotonic() + wait])]

        def close_if_due() -> None:
            with turn:
                if due and due[0] <= time.monotonic():
                    due.clear()
                    self.close()

        with self._telling_failures():
            # What arrived while the job was down is all taken in before any window closes.
            self._query(take, availableNow=True)
            self._query(take, close_if_due, processingTime=f"{round(1000 * seconds)} milliseconds")

    def _is_backlog(self, new_on_day: Counter[int]) -> bool:
        recent = Clock.of(self.checkpoint, self._open().settings.scoring).fastest - self.allowance
        return sum(count for day, count in new_on_day.items() if day < recent) > _BACKLOG_SHARE * new_on_day.total()

    @contextmanager
    def _telling_failures(self) -> Iterator[None]:
        opted_out(self._open(), self.opt_outs, self.progress)  # or a mistake would show only weeks later
        try:
            yield
        except InputError as error:
            with suppress(OSError):
                self._write_status(Clock.of(self.checkpoint, ScoringSettings()), str(error))
            raise

    def _query(
        self, work: Callable[[DataFrame, int], object], meanwhile: Callable[[], None] | None = None, **trigger: Any
    ) -> None:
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
            while query.isActive:
                time.sleep(0.1)
                if meanwhile and not failures:
                    meanwhile()
            query.awaitTermination()
        except StreamingQueryException as error:
            raise (failures[0] if failures else InputError(f"Spark failed: {cause_of(error)}")) from None
        finally:
            query.stop()

    def take(self, batch: DataFrame, number: int) -> Counter[int]:
        """Returns the new records on each date."""
        state, new_on_day = self.checkpoint.state, Counter[int]()
        # After a kill, Spark repeats the last batch, whether or not it was saved.
        while number > state.batch:
            arrivals, strict = (
                self.source.copy(batch, number, self.checkpoint, self.engine),
                self.source.can_be_corrected,
            )
            try:
                reports, new_on_day = take_in(self._open(), self.checkpoint, arrivals.copies, strict=strict)
            except InputError:
                if self.source.is_being_written():
                    continue
                raise
            state.batch, state.counts, state.problem = number, state.counts + arrivals.counts, arrivals.problem
            self.checkpoint.save()
            self.engine.clear()
            for fault in (fault for report in reports for fault in report.describe_faults()):
                self.progress.say(f"set aside: {fault}")
        return new_on_day

    def close(self, until: int | None = None) -> str | None:
        """Returns what holds a window open, if anything does."""
        state, clock = self.checkpoint.state, Clock.of(self.checkpoint, self._open().settings.scoring)

        def newly_closing(day: int) -> int | None:
            closing = state.grid.last_closing(day)
            return closing if closing > state.open_after else None

        obstacle = state.problem
        if absent := [stream for stream in state.grid.streams if not self.checkpoint.files(stream)]:
            obstacle = obstacle or f"the model needs {absent[0]}, and no file of it has come"
        closing = newly_closing(clock.now - self.allowance - 1 if until is None else until)
        if not obstacle and closing is not None:
            obstacle = self._score(closing)
            self.engine.clear()
        if until is None and (straggler := clock.straggler()) and newly_closing(clock.fastest - self.allowance - 1):
            obstacle = obstacle or f"{straggler}. {ADVICE}"
        counts = ", ".join(
            f"{count:,} {name.replace('_', ' ')}" for name, count in self._write_status(clock, obstacle).items()
        )
        reach = f"; the records have reached {date_of(clock.now)}" if clock.reached else ""
        self.progress.say(f"So far {counts}{reach}{f'; waiting: {obstacle}' if obstacle else ''}")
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
        if reason := reason_to_hold(study, checkpoint):
            return reason
        if state.closed is None:
            state.whole_since = whole_since(study)
        wrong = in_the_wrong_unit(study)
        left_out = opted_out(study, self.opt_outs, self.progress) | wrong
        rows = self.sink.write(
            checkpoint, closing, closed_rows(self.model, study, checkpoint, left_out, contributions=self.contributions)
        )
        self._notes = [f"{report.name}: {note}" for report in study.reports for note in report.notes]
        self._notes += [f"{wrong.sum():,} people got no row, since their readings look like mmol/L"] * bool(wrong.any())
        self.progress.say("\n".join([*self._notes, f"Wrote {rows:,} windows that end by {date_of(closing)}"]))
        forget_old_records(study, checkpoint)
        return None

    def _write_status(self, clock: Clock, obstacle: str | None) -> dict[str, int]:
        state = self.checkpoint.state
        counts = dict.fromkeys(_COUNTS, 0) | state.counts
        status = {
            "closed_through": None if state.closed is None else str(date_of(state.closed)),
            "reached": {stream: str(date_of(day)) for stream, day in clock.reached.items()},
            "waiting_for": obstacle,
            "notes": self._notes,
            "files_kept": len(state.copies),
        }
        self.sink.write_status(status | counts)
        return counts
