"""What 100 watches add to each bar of 1,000 series, in a worker's partition on RocksDB.

python benchmarks/watches.py

The series are random walks, on which lower bounds rule out little. The examples are other walks, from 16 to 128 bars
long, each with its default threshold. One fetch has a tick of every series. It is followed by a checkpoint, which is
the worst case, as a busy worker has several bars of a series in each.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from tercet.miner.searching import SearchSource
from tercet.miner.watching import try_watch
from tercet.models.matches.task import WatchTask
from tercet.schemas.settings import Layout, Options
from tercet.streams.worker.partition import PartitionConfig

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from streams.harness import PartitionHarness

WATCHES = 100
SERIES = 1000
WARM_UP_BARS = 160  # the ring is full, and as at most times, its newest bar is not on the header's page
TIMED_BARS = 20
HISTORY_BARS = 20_000
TARGET_US = 20
START_S = 1_600_000_020
LAYOUT = Layout(layers="4m,2m,1m")


class TimedTask(WatchTask):
    seconds = 0.0

    def step(self, batch, state):
        began = time.process_time()
        output = super().step(batch, state)
        self.seconds += time.process_time() - began
        return output


def make_watches(random: np.random.Generator) -> list:
    times = START_S + 60 * np.arange(HISTORY_BARS)
    history = pl.DataFrame({"time": times, "value": random.standard_normal(HISTORY_BARS).cumsum()})
    source = SearchSource.of_files([history], {"step": "1m"}, Options({}))
    examples = [random.standard_normal(length).cumsum() for length in random.integers(16, 129, WATCHES)]
    return [try_watch(source, f"w{number}", like, None, None).watch for number, like in enumerate(examples)]


def main() -> None:
    random = np.random.default_rng(0)
    task = TimedTask.of(make_watches(random), LAYOUT)
    walks = random.standard_normal((WARM_UP_BARS + TIMED_BARS, SERIES)).cumsum(axis=0)
    fetches = [
        [(b"s%d" % series, b'{"time": %d, "value": %f}' % (time_s, value)) for series, value in enumerate(values)]
        for time_s, values in zip(range(START_S, START_S + 60 * len(walks), 60), walks.tolist(), strict=True)
    ]
    config = PartitionConfig("app", LAYOUT, 0, 1, SERIES, abstentions=False)
    with tempfile.TemporaryDirectory() as folder:
        plain = PartitionHarness(Path(folder, "plain"), config)
        watching = PartitionHarness(Path(folder, "watching"), config, standalone={"matches": task})
        seconds = dict.fromkeys([plain, watching], 0.0)
        for bar, ticks in enumerate(fetches):
            if bar == WARM_UP_BARS:
                seconds = dict.fromkeys(seconds, 0.0)
                task.seconds = 0
            for harness in seconds:
                began = time.process_time()
                harness.take(*ticks)
                seconds[harness] += time.process_time() - began
    without_us, with_us, task_us = (each / (SERIES * TIMED_BARS) * 1e6 for each in (*seconds.values(), task.seconds))
    print(f"{WATCHES} watches take {task_us:.1f} µs a bar, and wrote {len(watching.topics['matches']):,} matches.")
    print(f"With a checkpoint after every bar, a bar takes {with_us:.1f} µs, against {without_us:.1f} with no watch.")
    if task_us > TARGET_US:
        sys.exit(f"The target is {TARGET_US} µs.")


if __name__ == "__main__":
    main()
