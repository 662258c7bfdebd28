"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

StudyFolder = Annotated[Path, Argument(metavar="STUDY", help="A folder of tables.", show_default=False)]
ModelFolder = Annotated[Path, Argument(metavar="MODEL", help="A folder that `train` wrote.", show_default=False)]
OutFile = Annotated[Path, Option("--out", metavar="FILE", help="Ends in .csv, .parquet or .xlsx.")]
OutFolder = Annotated[Path, Option("--out", metavar="FOLDER", help="A new folder, or one that this command wrote.")]
LabelsFile = Annotated[Path | None, Option("--labels", metavar="FILE", help="Labels to use instead of the study's.")]
Seed = Annotated[int, Option("--seed", min=0, max=2**32, help="The same seed and data give the same result.")]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Overrides a key of study.toml, as in windows.days=14.")
]
