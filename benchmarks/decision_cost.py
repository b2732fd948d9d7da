"""What a decision with its outcome costs, beside release 0.2.0: in `replay`, and in a worker.

python benchmarks/decision_cost.py CHECKOUT_OF_0.2.0 DATA

The checkout must have had `make install`. Each release mines its own library with its defaults, and runs in a process
of its own. A replay is timed from the file to a frame of every close, and a worker on a backlog with two ticks a close.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

REPEATS = 5
WORKER_CASE = "every-second-tick"
TASKS = {
    "traffic": ("traffic_i94_hourly", "traffic_volume", "12h,2h,1h", 1, "2016-01-01"),
    "power": ("electricity_victoria_30min", "demand", "6h,1h,30m", 2, "2014-01-01"),
    "waves": ("ocean_waves_44007_hourly", "wave_height_m", "1d,3h,1h", 2, "2012-01-01"),
    "oil": ("oil_brent_1h", "close", "12h,2h,1h", 2, "2018-01-01"),
}


def replay_us(data: str, task: str) -> float:
    """µs of CPU a close, for the release that this process imports."""
    from tercet.miner import mine, replay

    name, value, layers, horizon, until = TASKS[task]
    file = Path(data, f"{name}.csv.gz")
    library = mine(file, value=value, layers=layers, horizon=horizon, until=until)
    costs = []
    for _ in range(REPEATS):
        began = time.process_time()
        closes = len(replay(file, library, all=True))
        costs.append((time.process_time() - began) / closes * 1e6)
    return min(costs)


def run_in(checkout: Path, *arguments: str) -> str:
    one_thread = os.environ | {"POLARS_MAX_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.check_output([checkout / ".venv/bin/python", *arguments], cwd=checkout, env=one_thread, text=True)


def worker_us(checkout: Path) -> float:
    table = run_in(checkout, "benchmarks/streaming/run.py", WORKER_CASE)
    (row,) = (line for line in table.splitlines() if line.startswith(f"| {WORKER_CASE}"))
    return 2 * float(row.split("|")[3])


def main(old_checkout: str, data: str) -> None:
    script = Path(__file__).absolute()
    checkouts = [Path(old_checkout).absolute(), script.parents[1]]

    def show(case: str, old: float, new: float) -> None:
        print(f"| {case} | {old:.0f} | {new:.0f} | {new / old:.2f} |", flush=True)

    print("| µs of CPU a close | 0.2.0 | now | ratio |\n|---|--:|--:|--:|")
    for task in TASKS:
        command = [str(script), "replay", str(Path(data).absolute()), task]
        show(f"replay, {task}", *(float(run_in(each, *command)) for each in checkouts))
    show("worker", *map(worker_us, checkouts))


if __name__ == "__main__":
    if sys.argv[1] == "replay":
        print(replay_us(*sys.argv[2:]))
    else:
        main(*sys.argv[1:])
