"""The CPU and the state that anomalies take, against STUMPY's `stumpi`. Runs in the environment of peers.txt."""

from tempfile import TemporaryDirectory

import numpy as np
import stumpy
from one_core import timed
from rocksdict import Options, Rdict

from tercet.models.anomalies.memory import B_SLOTS, MAX_POINTS, MEMORY
from tercet.models.bars import Bars
from tercet.models.engine import Engine
from tercet.models.standalone import BarInput, TaskSetup, build_standalone
from tercet.models.task import KeyedState
from tercet.schemas.settings import Layout
from tercet.streams.worker.series_cache import SeriesCache
from tercet.streams.worker.state_format import PartitionProgress
from tercet.streams.worker.store import StateStore

LAYOUT = Layout(layers="80m,20m,5m")
STEP_US = LAYOUT.layers.finest.us
REMEMBERED_BARS = 4 * B_SLOTS
SERIES = 1000
ROUNDS = 40


def daily_cycle(count: int) -> np.ndarray:
    return np.sin(np.arange(count) * 2 * np.pi / 288) + 0.1 * np.random.default_rng(0).standard_normal(count)


def bars_of(series: np.ndarray, numbers: np.ndarray, values: np.ndarray) -> Bars:
    columns = np.column_stack([np.ones(len(values)), *[values] * 5])
    return Bars(series, numbers * STEP_US, (numbers + 1) * STEP_US, columns)


def stumpi_us(values: np.ndarray) -> float:
    profile = stumpy.stumpi(values[:REMEMBERED_BARS], MAX_POINTS, normalize=False)
    profile.update(values[REMEMBERED_BARS])
    later = values[REMEMBERED_BARS + 1 :][:2000].tolist()
    seconds, _ = timed(lambda: list(map(profile.update, later)))
    return seconds / len(later) * 1e6


def main() -> None:
    task = build_standalone("anomalies", TaskSetup(LAYOUT))
    values = daily_cycle(200_000)
    history = bars_of(np.zeros(len(values), np.int64), np.arange(len(values)), values)
    file_seconds, _ = timed(lambda: task.step(BarInput(history, ["one"]), KeyedState()), repeats=2)

    # Every series begins with a full memory, and then gets one bar in each batch, as in a worker that has caught up.
    full = KeyedState()
    learnt = 2 * REMEMBERED_BARS
    task.step(BarInput(history[:learnt], ["one"]), full)
    engine = Engine(LAYOUT)
    state = engine.state.by_task["anomalies"]
    step_seconds = 0.0
    diff_seconds = 0.0
    written_bytes = 0
    with TemporaryDirectory() as folder, Rdict(folder, Options(raw_mode=True)) as database:
        cache = SeriesCache(engine, StateStore(database), PartitionProgress(offset=0))
        for number in range(SERIES):
            cache.add(b"%d" % number)
            state.load(str(number), full.save("one"))
        state.changed.update(engine.names)
        cache.mark_saved()
        for number in range(learnt, learnt + ROUNDS):
            bars = bars_of(np.arange(SERIES), np.full(SERIES, number), np.full(SERIES, values[number]))
            step_seconds += timed(lambda bars=bars: task.step(BarInput(bars, engine.names), state))[0]
            seconds, records = timed(lambda: list(cache.changes()))
            diff_seconds += seconds
            written_bytes += sum(len(key) + len(value) for key, value in records)
            cache.mark_saved()

    live_bars = SERIES * ROUNDS
    theirs = stumpi_us(values)
    print(f"| memory of {REMEMBERED_BARS:,} bars | CPU a bar, µs | times faster than stumpi |\n|---|--:|--:|")
    for name, ours in {
        "stumpi, one window length": theirs,
        "a file": file_seconds / len(values) * 1e6,
        f"{SERIES:,} series, one bar each a batch": step_seconds / live_bars * 1e6,
        "the same, and finding the changed pages after every bar": (step_seconds + diff_seconds) / live_bars * 1e6,
    }.items():
        print(f"| {name} | {ours:.1f} | {theirs / ours:.0f} |")
    print(
        f"State: {MEMORY.itemsize:,} bytes a series. A checkpoint after each bar writes {written_bytes // live_bars:,}."
    )


if __name__ == "__main__":
    main()
