"""What known temperature and holidays do for the direction of Victoria's power demand, 24 hours ahead.

python benchmarks/known.py DATA      (figures/decisions.md says where the files in DATA come from)
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

from tercet.miner import mine, replay

SPLIT = "2014-01-01T00:00Z"
HORIZON = 24
QUESTION = {"value": "demand", "layers": "6h,1h,30m", "horizon": HORIZON, "timezone": "Australia/Melbourne"}
FORECAST_ERROR = 1.5  # degrees, for a whole day at a time


def as_forecast(ticks):
    """The file has measured temperatures, which no forecast equals. This adds an error that lasts through each day."""
    days = ticks["time"].dt.date().rank("dense").to_numpy()
    errors = np.random.default_rng(0).normal(0, FORECAST_ERROR, days.max() + 1)
    return ticks.with_columns(pl.col("temperature") + errors[days])


def score(name, ticks, library):
    """Prints the error over the surest 50% and 90% of all closes, and how the calls did."""
    closes = ticks.group_by(pl.col("time").dt.truncate("1h").dt.offset_by("1h"), maintain_order=True).last()
    moves = closes.select("time", went_up=pl.col("demand").shift(-HORIZON) > pl.col("demand")).drop_nulls()
    rows = replay(ticks, library, from_=SPLIT, all=True).join(moves, on="time").unnest("probabilities")
    rows = rows.with_columns(hit=(pl.col("up") >= pl.col("down")) == pl.col("went_up"))
    hits = rows.sort(pl.max_horizontal("up", "down"), descending=True, maintain_order=True)["hit"]
    errors = [1 - hits[: int(share * len(hits))].mean() for share in (0.5, 0.9)]
    calls = rows.filter(pl.col("kind") != "abstain")
    shares = [*errors, len(calls) / len(rows), calls["confidence"].mean(), calls["hit"].mean()]
    print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)


def main(folder):
    ticks = pl.read_csv(folder / "electricity_victoria_30min.csv.gz", try_parse_dates=True)
    print("| inputs | error at 50% | error at 90% | calls | stated | came true |")
    print("|---|--:|--:|--:|--:|--:|")
    score("none", ticks, mine(ticks, until=SPLIT, **QUESTION))
    known = QUESTION | {"known": "temperature", "holidays": "AU-VIC"}
    library = mine(ticks, until=SPLIT, **known)
    score("temperature and holidays", ticks, library)
    score("the same library, temperature missing", ticks.drop("temperature"), library)
    forecast = as_forecast(ticks)
    score(f"temperature off by {FORECAST_ERROR} °C", forecast, mine(forecast, until=SPLIT, **known))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
