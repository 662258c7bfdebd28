"""Whole commands on small inputs, where starting up is most of the work."""

import sys
from collections.abc import Iterator

from benchmarks.harness import Row, finish, median_seconds, mhrisk
from benchmarks.reference import Bench


def run(bench: Bench) -> Iterator[Row]:
    study, model, out = bench.study(100, months=6), bench.model_folder(31), bench.folder / "out.csv"
    jobs = {
        "`mhrisk --help`": ("--help",),
        "`check`, 100 people": ("check", study),
        "`features`, 100 people": ("features", study, "--out", out),
        "`labels`, 100 people": ("labels", study, "--out", out),
        "`score`, 100 people": ("score", model, study, "--out", out),
        "`drift`, 100 people": ("drift", model, study, "--out", bench.folder / "drift", "--limit", 100),
    }
    (imports,) = median_seconds([lambda _: finish([sys.executable, "-c", "import lightgbm, pandas"])], 3)
    for work, arguments in jobs.items():
        (seconds,) = median_seconds([lambda _, arguments=arguments: mhrisk(*arguments)], 3)
        yield Row(work, seconds, "importing LightGBM and pandas", imports)
