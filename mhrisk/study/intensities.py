"""The editable table of how intense each kind of physical activity is."""

from pathlib import Path

from mhrisk.errors import InputError
from mhrisk.names import category_name
from mhrisk.reading.table import Column, TableReader
from mhrisk.settings import TableSettings


def read_intensities(own: Path | None) -> dict[str, float]:
    """The shipped table, with the user's rows over it."""
    intensities: dict[str, float] = {}
    for path in filter(None, (Path(__file__).with_name("intensities.csv"), own)):
        reader = TableReader(
            "intensities", [path], [Column("activity"), Column("intensity", "number")], TableSettings()
        )
        for rows in reader.batches():
            names, values = rows.apply("activity", category_name, object), rows.checked_numbers("intensity")
            rows.reject(~(values >= 0) | ~names.astype(bool), "expected an activity and an intensity of 0 or more")
            intensities |= dict(zip(names.tolist(), values.tolist(), strict=True))
        if faults := reader.report.describe_faults():
            raise InputError(faults[0])
    return intensities
