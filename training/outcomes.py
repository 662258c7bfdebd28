"""Several outcomes of one study, each with its own model."""

from pathlib import Path

from mhrisk.errors import InputError
from mhrisk.names import feature_name
from mhrisk.reading.sources import files_at


def outcome_files(folder: Path) -> dict[str, Path]:
    """Each table of labels in the folder, by the name that its model gets."""
    paths = files_at(folder)
    outcomes = {feature_name(path.name.partition(".")[0]): path for path in paths}
    if len(outcomes) < len(paths) or "" in outcomes:
        raise InputError(f"{folder}: expected one file for each outcome, each with a name of its own")
    return outcomes
