"""Opens the models, studies and engines that commands work on."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from app.cli.console import console
from mhrisk.errors import InputError

if TYPE_CHECKING:
    from mhrisk.engine import Engine
    from mhrisk.model.loading import AnyModel
    from mhrisk.study.survey import Study
    from training.segments.population import Population


@contextmanager
def running_on(name: str, master: str | None, conf: list[str] | None) -> Iterator["Engine"]:
    if name == "spark":
        from mhrisk.spark.session import spark_engine

        with spark_engine(master, conf or ()) as engine:
            yield engine
    elif master or conf:
        raise InputError("--master and --conf are for Spark; add --engine spark")
    else:
        from mhrisk.engine import LOCAL

        yield LOCAL


def read_study(
    folder: Path, overrides: list[str] | None, model: "AnyModel | None" = None, engine: "Engine | None" = None
) -> "Study":
    from mhrisk.engine import LOCAL
    from mhrisk.study.survey import open_study

    if model and model.manifest.segments and not model.manifest.plan.streams:
        raise InputError("this model was fitted to a plain table, so it takes a file of the same columns, not a study")
    with console.stage("Reading the study"):
        return open_study(folder, overrides or (), model.manifest.plan if model else None, engine=engine or LOCAL)


def read_model(folder: Path) -> "AnyModel":
    from mhrisk.model.loading import load_model

    model = load_model(folder)
    for warning in model.manifest.warnings:
        console.say(f"warning: {warning}")
    return model


def read_table_population(path: Path, overrides: list[str] | None, seed: int) -> "Population":
    from mhrisk.settings_file import settings_from
    from mhrisk.study.plain_table import read_plain_table
    from training.segments.population import table_population

    settings = settings_from({}, overrides or ())
    return table_population(read_plain_table(path, settings.reading), settings, seed)
