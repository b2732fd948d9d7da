"""`tercet mine` on one rank and on two: wall time from start to exit, and the largest process.

python benchmarks/mining.py DATA [JOB ...]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

JOBS = {
    "defaults": "--layers 1d,3h,1h --horizon 2",
    "large": "--layers 12h,1h,1h --channels wave_period_s --examples 200000 --episodes 32768",
}


class MiningRun(NamedTuple):
    """The cost and result of one `tercet mine`."""

    wall_s: float
    peak_mb: float
    library_id: bytes


def mine(file, options, ranks):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "tercet.cli", "mine", file, "--value", "wave_height_m", *options.split()]
        command += ["--ranks", str(ranks), "--out", f"{folder}/out"]
        began = time.monotonic()
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return MiningRun(time.monotonic() - began, usage.ru_maxrss / 1024, process.stdout.read())


def main(folder, names):
    jobs = {name: JOBS[name] for name in names}
    file = folder / "ocean_waves_44007_hourly.csv.gz"
    for options in jobs.values():  # compiles
        mine(file, f"{options} --until 1996-06-01", ranks=1)
    print("| job | 1 rank, s | 2 ranks, s | speed-up | most MB a rank |\n|---|--:|--:|--:|--:|")
    for name, options in jobs.items():
        one = mine(file, options, ranks=1)
        two = mine(file, options, ranks=2)
        assert one.library_id == two.library_id
        print(
            f"| {name} | {one.wall_s:.1f} | {two.wall_s:.1f} | {one.wall_s / two.wall_s:.2f} "
            f"| {max(one.peak_mb, two.peak_mb):.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or list(JOBS))
