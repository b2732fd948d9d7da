"""What a close costs in a replay with forecasts, regimes and scenes, beside release 0.2.0.

Each release mines its own library from the same files, and replays them in a process of its own. The cost of a close
includes reading the file and making every record, and leaves out start-up.

python benchmarks/optional_tasks.py PYTHON_OF_0.2.0 [CACHE]
"""

import gc
import json
import os
import subprocess
import sys
import time
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import polars as pl
from commands import write_ticks

REPLAY_MODULES = {"0.2.0": "tercet.miner.replaying", "now": "tercet.miner.runner"}
TASKS = ("forecasts", "regimes", "scenes")
SWITCHES = {"decisions alone": (), "with regimes and scenes": TASKS[1:], "and forecasts": TASKS}


class Case(NamedTuple):
    """A file with the columns `value`, `echo` and `state`. It is mined up to `until`, and replayed from there."""

    name: str
    layers: str
    until: str


CASES = [Case("traffic", "12h,1h,1h", "2017-01-01"), Case("generated", "1h,15m,5m", "2023-11-28")]


def write_files(folder: Path) -> None:
    """Real counts, labelled as weekdays and weekends, and 30 generated series."""
    traffic = pl.read_csv(files("tercet.cli") / "data/i94.csv.gz", try_parse_dates=True).select("time", "value")
    state = pl.when(pl.col("time").dt.weekday() > 5).then(pl.lit("weekend")).otherwise(pl.lit("weekday"))
    traffic.with_columns(echo=pl.col("value").shift(3), state=state).write_csv(folder / "traffic.csv")
    write_ticks(folder / "generated.csv", 30, 7000)
    for case in CASES:
        ticks = pl.read_csv(folder / f"{case.name}.csv")
        ticks.filter(pl.col("time") >= case.until).write_csv(folder / f"{case.name} later.csv")


def measure(folder: Path, release: str, case: Case) -> dict[str, float]:
    """µs of CPU a close under each of `SWITCHES`, for the release that this process imports."""
    from tercet.miner import mine, replay
    from tercet.schemas.library import Library
    from tercet.schemas.settings import Options

    replay_sources = import_module(REPLAY_MODULES[release]).replay_sources

    def mined(tasks: tuple[str, ...]) -> Library:
        """Decisions that use regimes or scenes run them in any case, so decisions alone have a library of their own."""
        stored = folder / f"{case.name} {release}{'' if tasks else ' alone'}.tercet"
        if not stored.exists():
            settings = {"label": "state"} | dict.fromkeys(TASKS, True) if tasks else {}
            file = folder / f"{case.name}.csv"
            mine(file, layers=case.layers, until=case.until, value="value", channels="echo", **settings).save(stored)
        return Library.load(stored)

    def seconds(file: Path, library: Library, tasks: tuple[str, ...]) -> float:
        began = time.process_time()
        for _ in replay_sources([file], library, Options({}), None, True, tasks):
            pass
        return time.process_time() - began

    later = folder / f"{case.name} later.csv"
    first_rows = folder / "first rows.csv"
    pl.read_csv(later, n_rows=2).write_csv(first_rows)
    closes = len(replay(later, mined(()), all=True))
    gc.set_threshold(50_000)  # as the commands do
    costs = {}
    for name, tasks in SWITCHES.items():
        library = mined(tasks)
        start_up, whole = (min(seconds(file, library, tasks) for _ in range(2)) for file in (first_rows, later))
        costs[name] = (whole - start_up) / closes * 1e6
    return costs


def main(old_python: str, cache: str = "build/optional-tasks") -> None:
    folder = Path(cache)
    folder.mkdir(parents=True, exist_ok=True)
    write_files(folder)
    one_thread = os.environ | {"POLARS_MAX_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    print(
        f"| µs of CPU a close | {' | '.join(SWITCHES)} | the three tasks' share |\n|---|{'--:|' * (len(SWITCHES) + 1)}"
    )
    for case in CASES:
        for release, python in zip(REPLAY_MODULES, (old_python, sys.executable), strict=True):
            command = [python, __file__, "measure", cache, release, case.name]
            costs = json.loads(subprocess.check_output(command, env=one_thread))
            cells = [*costs.values(), costs["and forecasts"] - costs["decisions alone"]]
            print(f"| {case.name}, {release} | {' | '.join(f'{each:.0f}' for each in cells)} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "measure":
        (chosen,) = (case for case in CASES if case.name == sys.argv[4])
        print(json.dumps(measure(Path(sys.argv[2]), sys.argv[3], chosen)))
    else:
        main(*sys.argv[1:])
