"""The drift rule on real series: its false alarms, and how soon it detects a planted change.

In the change, the moves of a third of the test period are put in random order: they keep their sizes, but no pattern.

python benchmarks/drift.py DATA
"""

import sys
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl
from accuracy import CASES

from tercet.miner import mine, replay
from tercet.readers import read_ticks

SEEDS = range(8)


def replay_calls(times_us, values, library, start):
    """Returns the time of each call that the evidence supports, and whether the drift rule suspended it."""
    ticks = pl.DataFrame({"time": pl.Series(times_us).cast(pl.Datetime("us", "UTC")), "value": values})
    frame = replay(ticks, library, value="value", from_=start, all=True)
    frame = frame.filter(pl.col("reason").is_null() | (pl.col("reason") == "drifted"))
    return frame["time"].dt.epoch("us").to_numpy(), frame["reason"].is_not_null().to_numpy()


def measure(folder, case):
    """Returns the cells of one series' row in the table."""
    file = case.file(folder)
    start = datetime.fromisoformat(case.split).replace(tzinfo=UTC)
    library = mine(file, until=start, **case.options)
    ticks = read_ticks([file], library.columns, library.layout).ticks
    times_us, rows = np.unique(ticks.time_us, return_index=True)
    values = ticks.values[rows, 0]
    _, unchanged = replay_calls(times_us, values, library, start)
    false_alarms = np.count_nonzero(np.diff(unchanged, prepend=False) & unchanged)

    first_tested = np.searchsorted(times_us, library.mined_until_us)
    third = (len(times_us) - first_tested) // 3
    delays = []
    recoveries = []
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        begin = first_tested + rng.integers(third)
        end = begin + third
        changed = values.copy()
        changed[begin:end] = values[begin - 1] + rng.permutation(np.diff(values[begin - 1 : end])).cumsum()
        calls_us, is_suspended = replay_calls(times_us, changed, library, start)
        during = is_suspended[(calls_us > times_us[begin]) & (calls_us <= times_us[end])]
        after = is_suspended[calls_us > times_us[end]]
        if during.any():
            delays.append(during.argmax())
        if after[0] and not after.all():
            recoveries.append(after.argmin())
    return (
        f"{len(unchanged):,} | {false_alarms} | {len(delays)} of {len(SEEDS)} | {np.median(delays):.0f} "
        f"| {np.median(recoveries):.0f}"
    )


def main(folder):
    print(
        "| series | calls, unchanged | false alarms | changes noticed | calls until suspended | calls until resumed |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    for name in ("traffic", "power", "waves", "air"):
        print(f"| {name} | {measure(folder, CASES[name])} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
