"""Five statistics over four-week windows, the way one would in pandas."""

import sys

import pandas as pd


def aggregate(readings: pd.DataFrame) -> pd.DataFrame:
    last_day = readings["timestamp"].max().normalize() + pd.Timedelta(days=1, microseconds=-1)
    window = -((last_day - readings["timestamp"]) // pd.Timedelta(days=28))
    groups = readings.groupby([readings["participant_id"], window], sort=False)["glucose_mg_dl"]
    return groups.agg(["count", "mean", "var", "min", "max"])


if __name__ == "__main__":
    aggregate(pd.read_csv(sys.argv[1], parse_dates=["timestamp"])).to_parquet(sys.argv[2])
