"""Subsequence search against the UCR Suite's C code, on one core, and the memory of a search of 10 million bars.

python benchmarks/search.py UCR_PYTHON [DATA]
python benchmarks/search.py memory

UCR_PYTHON is an interpreter that has `ucrdtw`, which needs an old numpy. Both sides find the best match of the same
queries, z-normalised, with a band of 5%, and must agree. Gaps in the real series are closed, as the UCR Suite knows
none. Tercet's time for the best 10, which the UCR Suite cannot find, is shown too.
"""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from one_core import timed

from tercet.models.bars.grid import make_grid
from tercet.models.matches.search import find_nearest
from tercet.models.matches.table import SearchTable
from tercet.schemas.time import Span
from tercet.schemas.watches import Example

LENGTHS = (32, 64, 128, 256, 512)
QUERIES = 5
WARP = 0.05
LEAST_LEAD = 3
MEAN_LEAD = 5
MEMORY_BARS = 10_000_000
MEMORY_LIMIT_MB = 1000
REAL_SERIES = {
    "power": ("electricity_victoria_30min.csv.gz", 1),
    "waves": ("ocean_waves_44007_hourly.csv.gz", 1),
    "oil": ("oil_brent_1h.csv.gz", 4),
}

PEER = """
import json, sys, time
import numpy as np
from _ucrdtw import ucrdtw
saved = np.load(sys.argv[1])
values, queries = saved["values"], saved["queries"]
began = time.process_time()
found = [ucrdtw(values, query, float(sys.argv[2]), False) for query in queries]
print(json.dumps([time.process_time() - began, found]))
"""


def series(folder: Path | None) -> dict[str, np.ndarray]:
    found = {"random walk": np.random.default_rng(0).standard_normal(500_000).cumsum()}
    for name, (file, column) in REAL_SERIES.items() if folder else ():
        found[name] = pl.read_csv(folder / file)[:, column].drop_nulls().cast(pl.Float64).to_numpy()
    return found


def ucr_suite(python: str, values: np.ndarray, queries: list[np.ndarray]) -> tuple[float, list]:
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, values=values, queries=queries)
        return json.loads(subprocess.check_output([python, "-c", PEER, file.name, str(WARP)]))


def as_inputs(values: np.ndarray, queries: list[np.ndarray]) -> tuple[SearchTable, list[Example]]:
    """Neither side is timed while its input is put in the form that it takes."""
    step = Span.parse("1s")
    borders = np.array([0, len(values)])
    table = SearchTable(["series"], borders, borders, np.empty(0), values[None].copy(), make_grid(step))
    length = len(queries[0])
    warp = int(WARP * length) / length  # the UCR Suite rounds the radius down
    return table, [Example(step=step, warp=warp, values=query[:, None].tolist()) for query in queries]


def tercet(table: SearchTable, examples: list[Example], count: int) -> list:
    return [find_nearest(table, example, range(0), "*", count) for example in examples]


def compare(python: str, name: str, everything: np.ndarray, length: int) -> float:
    """The queries come from the last tenth of the series, which is not searched."""
    values, held_out = np.split(everything, [len(everything) * 9 // 10])
    firsts = np.random.default_rng(length).integers(0, len(held_out) - length, QUERIES)
    queries = [held_out[first : first + length] for first in firsts]
    table, examples = as_inputs(values, queries)
    our_seconds, ours = timed(partial(tercet, table, examples, 1), repeats=2)
    ten_seconds, _ = timed(partial(tercet, table, examples, 10))
    their_seconds, theirs = ucr_suite(python, values, queries)
    our_distances = [found.distances[0] * np.sqrt(length) for found in ours]
    np.testing.assert_allclose(our_distances, [distance for _, distance in theirs], rtol=1e-4)
    speeds = [QUERIES * len(values) / seconds / 1e6 for seconds in (their_seconds, our_seconds, ten_seconds)]
    lead = their_seconds / our_seconds
    print(f"| {name} | {len(values):,} | {length} | {' | '.join(f'{each:.3g}' for each in speeds)} | {lead:.1f} |")
    return lead


def speed(python: str, folder: Path | None) -> None:
    print("Millions of windows a second.\n\n| series | bars | length | UCR Suite | Tercet | best 10 | times faster |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    leads = [compare(python, name, values, length) for name, values in series(folder).items() for length in LENGTHS]
    mean = np.exp(np.log(leads).mean())
    print(f"\nThe least lead is {min(leads):.1f} times, and the geometric mean {mean:.1f}.")
    if min(leads) < LEAST_LEAD or mean < MEAN_LEAD:
        sys.exit(f"The targets are {LEAST_LEAD} and {MEAN_LEAD}.")


def write_walks(path: str, count: int) -> None:
    bars = MEMORY_BARS // count
    values = np.random.default_rng(0).standard_normal((bars, count)).cumsum(axis=0).round(3)
    names = pl.Series([f"s{number}" for number in range(count)]).gather(np.tile(np.arange(count), bars))
    times = 1_600_000_020 + 60 * np.arange(bars).repeat(count)
    pl.DataFrame({"time": times, "series": names, "value": values.ravel()}).write_csv(path)


def memory() -> None:
    """Runs the whole command on a CSV file, with no --step."""
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        # A child starts with its parent's peak, so this process must stay small.
        subprocess.run([sys.executable, __file__, "write", file.name], check=True)
        command = [sys.executable, "-m", "tercet.cli", "search", file.name, "--like", "s0@2020-09-14..2020-09-14T02:08"]
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
    peak_mb = usage.ru_maxrss * 1024 / 1e6
    print(f"{MEMORY_BARS:,} bars of 100 series: {peak_mb:.0f} MB, {usage.ru_utime + usage.ru_stime:.1f} s of CPU.")
    if status or peak_mb > MEMORY_LIMIT_MB:
        sys.exit(f"The search failed, or took over {MEMORY_LIMIT_MB} MB.")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["memory"]:
            memory()
        case ["write", path]:
            write_walks(path, 100)
        case [python, *folder]:
            speed(python, Path(folder[0]) if folder else None)
        case _:
            sys.exit(__doc__)
