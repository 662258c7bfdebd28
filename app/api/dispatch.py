"""Decides where a request is scored, and refuses it when too many are waiting.

A small request is scored on the event loop, together with any others that arrived in the same turn: the kernel does
eight rows for little more than the price of four, and an idle service adds no wait. A large one gets a thread.
"""

import asyncio
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from starlette.requests import Request
from starlette.responses import Response

from app.api.bodies import read_body
from app.api.endpoints import Prepare
from app.api.holder import ModelHolder
from app.api.metrics import Metrics
from app.api.problems import overloaded
from app.api.served import Answered, Job, Served
from app.api.settings import ServiceSettings
from mhrisk.model.window_model import Scale

SMALL_BODY_BYTES = 64 * 1024
SMALL_JOB_ROWS = 16
_THREADS = 3

Waiting = list[tuple[Job, asyncio.Future[Answered]]]


class Dispatcher:
    def __init__(self, holder: ModelHolder, settings: ServiceSettings, metrics: Metrics) -> None:
        self._holder, self._settings, self._metrics = holder, settings, metrics
        self._threads = ThreadPoolExecutor(_THREADS, "large-request")
        self._waiting: defaultdict[tuple[Served, Scale], Waiting] = defaultdict(list)
        self._pending = self._pending_large = 0

    async def answer(self, request: Request, prepare: Prepare) -> Response:
        # A body of undeclared length may turn out to be large, and memory is spent while it arrives.
        may_be_large = int(request.headers.get("content-length", SMALL_BODY_BYTES + 1)) > SMALL_BODY_BYTES
        if self._pending >= self._settings.max_pending or (
            may_be_large and self._pending_large >= self._settings.max_pending_large
        ):
            raise overloaded()
        self._pending, self._pending_large = self._pending + 1, self._pending_large + may_be_large
        try:
            body = await read_body(request, self._settings)
            # Taken once, so that a swap cannot put two models into one answer.
            served = self._holder.served
            request.scope["model_version"] = served.model.version
            return Response(await self._answer(body, served, prepare), media_type="application/json")
        finally:
            self._pending, self._pending_large = self._pending - 1, self._pending_large - may_be_large

    async def _answer(self, body: bytes, served: Served, prepare: Prepare) -> bytes:
        loop = asyncio.get_running_loop()
        if len(body) > SMALL_BODY_BYTES:
            return await loop.run_in_executor(self._threads, self._answer_alone, body, served, prepare)
        job, answer = prepare(body, served, self._settings)
        if len(job.raw) > SMALL_JOB_ROWS:
            return await loop.run_in_executor(self._threads, lambda: answer(self._run(job)))
        if not self._waiting:
            loop.call_soon(self._run_waiting)
        future: asyncio.Future[Answered] = loop.create_future()
        self._waiting[served, job.scale].append((job, future))
        return answer(await future)

    def _answer_alone(self, body: bytes, served: Served, prepare: Prepare) -> bytes:
        job, answer = prepare(body, served, self._settings)
        return answer(self._run(job))

    def _run(self, job: Job) -> Answered:
        predictions = job.served.model.run(job.raw, job.status, job.scale)
        self._metrics.record_predictions(job, predictions)
        return predictions

    def _run_waiting(self) -> None:
        groups, self._waiting = self._waiting, defaultdict(list)
        for waiting in groups.values():
            try:
                results = self._run_together([job for job, _ in waiting])
            except Exception as error:
                for _, future in waiting:
                    if not future.done():
                        future.set_exception(error)
                continue
            for (_, future), predictions in zip(waiting, results, strict=True):
                if not future.done():
                    future.set_result(predictions)

    def _run_together(self, jobs: list[Job]) -> list[Answered]:
        if len(jobs) == 1:
            return [self._run(jobs[0])]
        raw, status = np.concatenate([job.raw for job in jobs]), np.concatenate([job.status for job in jobs])
        predictions = self._run(Job(jobs[0].served, raw, status, jobs[0].scale))
        stops = np.cumsum([len(job.raw) for job in jobs]).tolist()
        return [predictions[start:stop] for start, stop in zip([0, *stops], stops, strict=False)]

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
