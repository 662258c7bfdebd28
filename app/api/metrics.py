"""Prometheus metrics. Labels come from the model and the routes, never from a request."""

import os
from functools import cache

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest, multiprocess

from app.api.served import Answered, Job
from mhrisk.model.predictions import Assignments
from mhrisk.model.sequence_model import Attended
from mhrisk.windows import STATUSES

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"mhrisk_{name}", meaning, labels, registry=registry)

        # Finding a labelled child costs more than counting does, so each is found once.
        self._requests = cache(counter("requests", "Requests answered.", "route", "status").labels)
        self._predictions = cache(counter("predictions", "Windows answered.", "model_version", "status").labels)
        self._imputed = cache(counter("imputed_inputs", "Values that had to be imputed.", "input").labels)
        self._out_of_range = cache(counter("out_of_range_inputs", "Values outside training's range.", "input").labels)
        self.model_loads = counter("model_loads", "Model folders loaded or refused, by any worker.", "outcome")
        self._seconds = cache(
            Histogram(
                "mhrisk_request_seconds", "Time to answer.", ["route"], registry=registry, buckets=_SECONDS
            ).labels
        )
        self._scores = Histogram(
            "mhrisk_risk_score", "Scores given.", registry=registry, buckets=(np.arange(1, 11) / 10).tolist()
        )

    def record_request(self, route: str, status: int, seconds: float) -> None:
        self._requests(route, status).inc()
        self._seconds(route).observe(seconds)

    def record_predictions(self, job: Job, predictions: Answered) -> None:
        served = job.served
        for status in predictions.status.tolist():
            self._predictions(served.model.version, STATUSES[status]).inc()
        if not isinstance(predictions, Assignments):
            for score in predictions.risk_score[predictions.status == 0].tolist():
                self._scores.observe(score)
        if isinstance(predictions, Attended):
            if unknown := sum(history.unknown for history in predictions.histories):
                self._imputed("unknown_codes").inc(unknown)
            return
        outside = ((job.raw < served.low) | (job.raw > served.high))[predictions.status == 0]
        for counter, marks in ((self._imputed, predictions.imputed), (self._out_of_range, outside)):
            if marks.any():
                counts = marks.sum(axis=0)
                for place in np.flatnonzero(counts):
                    counter(served.names[place]).inc(int(counts[place]))

    def exposition(self) -> bytes:
        """With several workers, the sum over all of them, dead ones included."""
        if SHARED_FOLDER not in os.environ:
            return generate_latest(self._registry)
        registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry)
