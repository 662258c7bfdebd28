"""Prints timeseriesflattener's seconds for five statistics over four-week windows, at its best `step_size`."""

import sys
import time
from datetime import timedelta

import polars as pl
from timeseriesflattener import Flattener, PredictionTimeFrame, PredictorSpec, ValueFrame, aggregators

if __name__ == "__main__":
    readings, period = pl.read_parquet(sys.argv[1]).rename({"participant_id": "entity_id"}), timedelta(days=28)
    last = readings.select(pl.col("timestamp").max().dt.truncate("1d") + timedelta(days=1)).item()
    ends = pl.DataFrame({"pred_timestamp": [last - number * period for number in range(29)]})
    times = readings.group_by("entity_id").agg(pl.col("timestamp").min()).join(ends, how="cross")
    times = times.filter(pl.col("pred_timestamp") > pl.col("timestamp")).drop("timestamp")
    kinds = [getattr(aggregators, f"{name}Aggregator")() for name in ("Count", "Mean", "Variance", "Min", "Max")]
    seconds = []
    for step in (None, period, 3 * period, 9 * period):
        started = time.perf_counter()
        spec = PredictorSpec(ValueFrame(readings), [period], kinds, fallback=float("nan"))
        Flattener(PredictionTimeFrame(times)).aggregate_timeseries([spec], step_size=step)
        seconds.append(time.perf_counter() - started)
    print(min(seconds))
