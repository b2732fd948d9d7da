"""The CPU time and memory of each offline command and function, on generated ticks of growing size.

python benchmarks/commands.py [SERIES ...] [--only JOB ...]

For AVX2 alone, set NUMBA_CPU_NAME=haswell and an empty NUMBA_CPU_FEATURES, and give it a NUMBA_CACHE_DIR of its own.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from scipy.signal import lfilter

TICKS_PER_SERIES = 10_000
LAST_DAY = "2023-12-18"
LAYERS = "1h,15m,5m"
EXAMPLE = "m0@2023-11-20T00:00..2023-11-20T05:00"
UNTIL = f"--layers {LAYERS} --until {LAST_DAY}"
OTHER = f"mine ticks.csv {UNTIL} --out other.tercet"
COMMANDS = {
    "init": "init ticks.csv --force",
    "bars": "bars ticks.csv --step 5m",
    "mine": f"mine ticks.csv {UNTIL}",
    "mine --ranks 2": f"{OTHER} --ranks 2",
    "mine --outcome": f"{OTHER} --outcome rises_above:p95 --horizon 4",
    "mine --known": f"{OTHER} --known echo --holidays US",
    "mine --forecasts": f"{OTHER} --forecasts",
    "mine --regimes": f"{OTHER} --regimes --label state",
    "mine --scenes": f"{OTHER} --scenes --channels echo",
    "library show": "library show library.tercet",
    "replay": "replay ticks.csv --library library.tercet",
    "explain, a decision": "explain {replay} --file ticks.csv --library library.tercet",
    "backtest": f"backtest ticks.csv --layers {LAYERS}",
    "forecast": f"forecast ticks.csv --step 15m --from {LAST_DAY}",
    "scenes": "scenes ticks.csv --channels value,echo --step 5m",
    "regimes fit": "regimes fit ticks.csv --label state --value value --step 1h --out regimes.tercet",
    "regimes classify": "regimes classify ticks.csv --model regimes.tercet",
    "search": f"search ticks.csv --like {EXAMPLE}",
    "watch add": f"watch add dip ticks.csv --like {EXAMPLE} --out dip.json",
    "watch replay": "watch replay ticks.csv --watches dip.json",
    "anomalies": "anomalies ticks.csv",
    "explain, an anomaly": "explain {anomalies} --file ticks.csv",
}
# The `stream_` functions and `write_bars` are what the commands call.
CALLS = [
    "propose_settings('ticks.csv')",
    "bars('ticks.csv', step='5m')",
    f"mine('ticks.csv', layers='{LAYERS}', until='{LAST_DAY}')",
    "show_library('library.tercet').picture()",
    "replay('ticks.csv', 'library.tercet')",
    "explain('{replay}', 'ticks.csv', 'library.tercet')",
    f"backtest('ticks.csv', layers='{LAYERS}')",
    f"forecast('ticks.csv', step='15m', from_='{LAST_DAY}')",
    f"forecast_steps(forecast('ticks.csv', step='15m', steps=4, from_='{LAST_DAY}'))",
    "find_scenes('ticks.csv', channels='value,echo', step='5m')",
    "fit_regime_model('ticks.csv', label='state', value='value', step='1h')",
    "classify_regimes('ticks.csv', 'regimes.tercet')",
    f"search('ticks.csv', '{EXAMPLE}')",
    f"make_watch('ticks.csv', 'dip', '{EXAMPLE}')",
    "find_matches('ticks.csv', 'dip.json')",
    "explain_match('{watch replay}', 'ticks.csv', 'dip.json')",
    "find_anomalies('ticks.csv')",
    "explain_anomaly('{anomalies}', 'ticks.csv')",
]
JOBS = COMMANDS | {f"{call.split('(')[0]}()": f"from tercet.miner import *; {call}" for call in CALLS}
"""A job's name in braces stands for the id of the first record that it printed."""


def write_ticks(path, series, ticks=TICKS_PER_SERIES, start_s=1_700_000_100):
    """Writes a tick every five minutes: two cycles and autocorrelated noise, each series on its own scale.

    A second channel repeats the first a little later, and a label changes by the clock alone. One tick is a spike.
    """
    rng = np.random.default_rng(1)
    steps = np.arange(ticks)
    values = 50 + lfilter([1], [1, -0.9], rng.standard_normal((series, ticks)), axis=1)
    for height, period, max_phase in ((4, 288, 1), (2, 37, 7)):
        values += height * np.sin(steps * 2 * np.pi / period + rng.uniform(0, max_phase, (series, 1)))
    values[0, ticks * 9 // 10] += 100
    times = pl.Series((start_s + 300 * steps) * 10**6).cast(pl.Datetime("us")).dt.to_string("%Y-%m-%dT%H:%M:%SZ")
    columns = {
        "time": times.gather(np.repeat(steps, series)),
        "series": pl.Series([f"m{number}" for number in range(series)]).gather(np.tile(np.arange(series), ticks)),
        "value": (values * rng.lognormal(0, 1, (series, 1))).T.ravel().round(3),
    }
    state = pl.Series(np.where(steps // 500 % 2, "on", "off")).gather(np.repeat(steps, series))
    echo = pl.col("value").shift(3 * series)
    pl.DataFrame(columns).with_columns(echo=echo, state=state).write_csv(path)


def measure(folder, job):
    """Returns the CPU seconds of all a job's processes, and the largest one's peak MB.

    GNU time forks the job, since a child's peak memory starts at its parent's, and this process is large.
    """
    arguments = ["-c", job] if "import " in job else ["-m", "tercet.cli", *job.split()]
    with (folder / "out").open("w") as out:
        command = ["time", "-f", "%U %S %M", sys.executable, *arguments]
        process = subprocess.run(
            command,
            cwd=folder,
            stdout=out,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )
    assert process.returncode == 0, process.stderr
    (folder / "tercet.toml").unlink(missing_ok=True)
    user, system, kilobytes = map(float, process.stderr.split()[-3:])
    return user + system, kilobytes / 1024


def main(sizes, names):
    rows = {name: [] for name in names}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for series in [1, *sizes]:  # the first compiles
            write_ticks(folder / "ticks.csv", series)
            ids = {}
            for name in names:
                cpu_s, peak_mb = measure(folder, JOBS[name].format_map(ids))
                rows[name].append(f"{cpu_s:.1f} s, {peak_mb:,.0f} MB")
                print(series, name, rows[name][-1], file=sys.stderr)
                if name in ("replay", "watch replay", "anomalies"):
                    ids[name] = pl.read_ndjson(folder / "out", n_rows=1)["id"][0]
        write_ticks(folder / "ticks.csv", series=1, ticks=500, start_s=1_800_000_000)
        for job in "import numba", "--help", *[JOBS["replay"]] * ("replay" in names):
            print(f"{job}: {min(measure(folder, job)[0] for _ in range(5)):.2f} s")
    print("| |", " | ".join(f"{series:,} series" for series in sizes), "|\n|---|" + "--:|" * len(sizes))
    for name, cells in rows.items():
        print(f"| `{name}` |", " | ".join(cells[1:]), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("series", type=int, nargs="*", default=[10, 100, 1000])
    parser.add_argument(
        "--only", nargs="+", choices=JOBS, default=list(JOBS), help="Some read what earlier ones write."
    )
    given = parser.parse_args()
    main(given.series, given.only)
