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
ROWS_PER_PART = 1_000_000
REPEATS = 2
TYPED_SCAN = "polars scan, times parsed"
TEXT_SCAN = "polars scan, times left as text"
BARS = "Tercet, into one-minute bars"
REVERSED = "Tercet, the same rows newest first"


def write_ticks(path: Path, rows: int, newest_first: bool) -> None:
    names = pl.Series([f"S{number:03}" for number in range(SERIES)])
    with path.open("wb") as file:
        for first in range(0, rows, ROWS_PER_PART)[:: -1 if newest_first else 1]:
            rng = np.random.default_rng(first)
            numbers = np.arange(first, min(first + ROWS_PER_PART, rows))
            part = pl.DataFrame(
                {
                    "time": (1_700_000_000_000 + 10 * numbers).astype("M8[ms]"),
                    "series": names.gather(rng.integers(SERIES, size=len(numbers))),
                    "value": rng.normal(100, 1, len(numbers)).round(2),
                }
            )
            part = part.reverse() if newest_first else part
            part.write_csv(file, include_header=not file.tell(), datetime_format="%Y-%m-%dT%H:%M:%S%.3fZ")


def row_counter(job: str) -> Callable[[Path], int]:
    """Returns a function that reads a file and counts its rows. Tercet is imported only for its own jobs."""
    if job in (TYPED_SCAN, TEXT_SCAN):
        return lambda path: len(pl.scan_csv(path, try_parse_dates=job == TYPED_SCAN).collect())
    from tercet.models.bars.tables import COUNT
    from tercet.readers import read_bars
    from tercet.schemas.settings import Columns, Layout

    return lambda path: int(read_bars([path], Columns(), Layout(layers="1m,1m,1m")).bars.values[:, COUNT].sum())


def measure(job: str, path: Path, small: Path) -> None:
    """Prints one job's costs as JSON. The small file is read first, so that the times leave out start-up."""
    count_rows = row_counter(job)
    count_rows(small)
    start_up_s = time.process_time()
    began = time.perf_counter()
    assert count_rows(path) == ROWS
    wall_s = time.perf_counter() - began
    cpu_s = time.process_time() - start_up_s
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(json.dumps([wall_s, cpu_s, start_up_s, peak_mb]))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        forward = Path(folder, "forward.csv")
        backward = Path(folder, "backward.csv")
        small = Path(folder, "small.csv")
        with ProcessPoolExecutor(1, get_context("spawn")) as writer:  # a child's peak memory starts at its parent's
            writer.submit(write_ticks, forward, ROWS, newest_first=False).result()
            writer.submit(write_ticks, backward, ROWS, newest_first=True).result()
            writer.submit(write_ticks, small, 1000, newest_first=False).result()
        print(f"{ROWS:,} rows of {SERIES} series, {forward.stat().st_size / 1e6:.0f} MB. Least of {REPEATS} runs.\n")
        print("| | wall s | CPU s | start-up CPU s | peak MB |\n|---|---|---|---|---|")
        for job in (TYPED_SCAN, TEXT_SCAN, BARS, REVERSED):
            command = [sys.executable, __file__, job, backward if job == REVERSED else forward, small]
            runs = [subprocess.run(command, capture_output=True, check=True).stdout for _ in range(REPEATS)]
            wall_s, cpu_s, start_up_s, peak_mb = np.min(list(map(json.loads, runs)), axis=0)
            print(f"| {job} | {wall_s:.2f} | {cpu_s:.2f} | {start_up_s:.2f} | {peak_mb:.0f} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1], *map(Path, sys.argv[2:]))
    else:
        main()
