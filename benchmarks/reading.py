"""Ten million rows of CSV into bars, beside polars' bare scan of the same file. Each run is a process of its own."""

import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl

ROWS = 10_000_000
SERIES = 100
ROWS_A_PART = 1_000_000
REPEATS = 2
TYPED_SCAN = "polars scan, times parsed"
TEXT_SCAN = "polars scan, times left as text"
BARS = "Tercet, into one-minute bars"
REVERSED = "Tercet, the same rows newest first"


def write_ticks(path: Path, rows: int, newest_first: bool) -> None:
    names = pl.Series([f"S{number:03}" for number in range(SERIES)])
    with path.open("wb") as file:
        for first in range(0, rows, ROWS_A_PART)[:: -1 if newest_first else 1]:
            chance = np.random.default_rng(first)
            numbers = np.arange(first, min(first + ROWS_A_PART, rows))
            part = pl.DataFrame(
                {
                    "time": (1_700_000_000_000 + 10 * numbers).astype("M8[ms]"),
                    "series": names.gather(chance.integers(SERIES, size=len(numbers))),
                    "value": chance.normal(100, 1, len(numbers)).round(2),
                }
            )
            part = part.reverse() if newest_first else part
            part.write_csv(file, include_header=not file.tell(), datetime_format="%Y-%m-%dT%H:%M:%S%.3fZ")


def rows_counter(job: str) -> Callable[[Path], int]:
    if job in (TYPED_SCAN, TEXT_SCAN):
        return lambda path: len(pl.scan_csv(path, try_parse_dates=job == TYPED_SCAN).collect())
    from tercet.readers import read_bars
    from tercet.schemas.settings import Columns, Layout

    return lambda path: int(read_bars([path], Columns(), Layout(layers="1m,1m,1m")).bars.values[:, 0].sum())


def measure(job: str, path: Path, small: Path) -> None:
    """The small file pays for imports and loads the kernels, so that the times are of reading alone."""
    count_rows = rows_counter(job)
    count_rows(small)
    start_up = time.process_time()
    began = time.perf_counter()
    assert count_rows(path) == ROWS
    wall = time.perf_counter() - began
    cpu = time.process_time() - start_up
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(json.dumps([wall, cpu, start_up, peak_mb]))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        forward, backward, small = (Path(folder, f"{name}.csv") for name in ("forward", "backward", "small"))
        with ProcessPoolExecutor(1, get_context("spawn")) as writer:  # a child's peak memory starts at its parent's
            list(writer.map(write_ticks, (forward, backward, small), (ROWS, ROWS, 1000), (False, True, False)))
        print(f"{ROWS:,} rows of {SERIES} series, {forward.stat().st_size / 1e6:.0f} MB. Least of {REPEATS} runs.\n")
        print("| | wall s | CPU s | start-up CPU s | peak MB |\n|---|---|---|---|---|")
        for job in (TYPED_SCAN, TEXT_SCAN, BARS, REVERSED):
            command = [sys.executable, __file__, job, backward if job == REVERSED else forward, small]
            runs = [subprocess.run(command, capture_output=True, check=True).stdout for _ in range(REPEATS)]
            wall, cpu, start_up, peak_mb = np.min(list(map(json.loads, runs)), axis=0)
            print(f"| {job} | {wall:.2f} | {cpu:.2f} | {start_up:.2f} | {peak_mb:.0f} |", flush=True)


if __name__ == "__main__":
    measure(sys.argv[1], *map(Path, sys.argv[2:])) if sys.argv[1:] else main()
