"""`tercet mine` on one rank and on two: wall time from start to exit, and the largest process.

python benchmarks/mining.py DATA
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

JOBS = {
    "defaults": "--layers 1d,3h,1h --horizon 2",
    "large": "--layers 12h,1h,1h --channels wave_period_s --examples 200000 --episodes 32768",
}


def mine(file, options, ranks):
    with tempfile.TemporaryDirectory() as folder:
        words = [
            "mine",
            file,
            "--value",
            "wave_height_m",
            *options.split(),
            "--ranks",
            str(ranks),
            "--out",
            f"{folder}/out",
        ]
        began = time.monotonic()
        process = subprocess.Popen(
            [sys.executable, "-m", "tercet.cli", *words], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return time.monotonic() - began, usage.ru_maxrss / 1024, process.stdout.read()


def main(folder):
    file = folder / "ocean_waves_44007_hourly.csv.gz"
    for options in JOBS.values():  # compiles
        mine(file, f"{options} --until 1996-06-01", 1)
    print("| job | 1 rank, s | 2 ranks, s | speed-up | most MB a rank |\n|---|--:|--:|--:|--:|")
    for name, options in JOBS.items():
        (one_s, one_mb, one_id), (two_s, two_mb, two_id) = (mine(file, options, ranks) for ranks in (1, 2))
        assert one_id == two_id
        print(f"| {name} | {one_s:.1f} | {two_s:.1f} | {one_s / two_s:.2f} | {max(one_mb, two_mb):.0f} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
