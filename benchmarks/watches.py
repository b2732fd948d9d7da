"""What 100 watches add to each bar of 1,000 series, in a worker's partition on RocksDB with its checkpoints.

python benchmarks/watches.py

The series are random walks, on which lower bounds rule out least. The examples are stretches of other walks, from 16 to
128 bars long, each with its default threshold. One fetch has a tick of every series, and is followed by a checkpoint.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from tercet.miner import make_watch
from tercet.models.matches.task import WatchTask
from tercet.schemas.settings import Layout
from tercet.streams.worker.partition import PartitionConfig

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from streams.harness import PartitionHarness

WATCHES = 100
SERIES = 1000
WARM_UP_BARS = 130
TIMED_BARS = 60
HISTORY_BARS = 20_000
TARGET_US = 20
START_S = 1_600_000_020
LAYOUT = Layout(layers="4m,2m,1m")


def make_watches(random: np.random.Generator) -> list:
    times = START_S + 60 * np.arange(HISTORY_BARS)
    history = pl.DataFrame({"time": times, "value": random.standard_normal(HISTORY_BARS).cumsum()})
    examples = [random.standard_normal(length).cumsum() for length in random.integers(16, 129, WATCHES)]
    return [make_watch(history, f"w{number}", like, step="1m").watch for number, like in enumerate(examples)]


def main() -> None:
    random = np.random.default_rng(0)
    task = WatchTask.of(make_watches(random), LAYOUT)
    walks = random.standard_normal((WARM_UP_BARS + TIMED_BARS, SERIES)).cumsum(axis=0)
    config = PartitionConfig("app", LAYOUT, 0, 1, SERIES, abstentions=False)
    with tempfile.TemporaryDirectory() as folder:
        plain = PartitionHarness(Path(folder, "plain"), config)
        watching = PartitionHarness(Path(folder, "watching"), config, standalone={"matches": task})
        seconds = dict.fromkeys([plain, watching], 0.0)
        for bar, values in enumerate(walks.tolist()):
            ticks = [
                (b"s%d" % series, b'{"time": %d, "value": %f}' % (START_S + 60 * bar, value))
                for series, value in enumerate(values)
            ]
            for harness in seconds:
                began = time.process_time()
                harness.take(*ticks)
                seconds[harness] += (time.process_time() - began) * (bar >= WARM_UP_BARS)
    without_us, with_us = (each / (SERIES * TIMED_BARS) * 1e6 for each in seconds.values())
    print(f"A bar takes {without_us:.1f} µs, and {with_us:.1f} µs with {WATCHES} watches.")
    print(f"They wrote {len(watching.topics['matches']):,} matches.")
    if with_us - without_us > TARGET_US:
        sys.exit(f"The target is {TARGET_US} µs.")


if __name__ == "__main__":
    main()
