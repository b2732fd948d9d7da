"""The drift rule on real series: how often it cries wolf, and how soon it notices a planted change.

In the change, the moves of a third of the test period are put in random order: they keep their sizes, but no pattern.

python benchmarks/drift.py DATA
"""

import sys
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl
from accuracy import TASKS

from tercet.miner import mine, replay
from tercet.readers import read_ticks

PLANTINGS = 8


def spoken(ticks, library, start):
    """The occasions on which the evidence made a call: their times, and whether the drift rule silenced each."""
    frame = replay(ticks, library, value="value", from_=start, all=True)
    frame = frame.filter(pl.col("reason").is_null() | (pl.col("reason") == "drifted"))
    return frame["time"].dt.epoch("us").to_numpy(), frame["reason"].is_not_null().to_numpy()


def main(folder):
    print(
        "| series | calls, unchanged | false alarms | changes noticed | calls until silent | calls until heard again |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    for name in ("traffic", "power", "waves", "air"):
        stem, value, layers, horizon, split = TASKS[name]
        file = folder / f"{stem}.csv.gz"
        start = datetime.fromisoformat(split).replace(tzinfo=UTC)
        library = mine(file, value=value, layers=layers, horizon=horizon, until=start)
        read = read_ticks([file], library.columns, library.layout).ticks
        times, firsts = np.unique(read.time_us, return_index=True)
        values = read.values[firsts, 0]
        clock = pl.Series(times).cast(pl.Datetime("us", "UTC"))
        _, unchanged = spoken(pl.DataFrame({"time": clock, "value": values}), library, start)

        delays = []
        recoveries = []
        first = np.searchsorted(times, library.mined_until_us)
        for seed in range(PLANTINGS):
            rng = np.random.default_rng(seed)
            third = (len(times) - first) // 3
            begin = first + rng.integers(third)
            changed = values.copy()
            end = begin + third
            changed[begin:end] = values[begin - 1] + rng.permutation(np.diff(values[begin - 1 : end])).cumsum()
            at, silent = spoken(pl.DataFrame({"time": clock, "value": changed}), library, start)
            during = silent[(at > times[begin]) & (at <= times[end])]
            after = silent[at > times[end]]
            delays += [during.argmax()] * int(during.any())
            recoveries += [after.argmin()] * int(after[0] and not after.all())
        alarms = np.count_nonzero(np.diff(unchanged, prepend=False) & unchanged)
        print(
            f"| {name} | {len(unchanged):,} | {alarms} | {len(delays)} of {PLANTINGS} | {np.median(delays):.0f} "
            f"| {np.median(recoveries):.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
