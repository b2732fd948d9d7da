"""Prints the simulated memory use of four servers, every 5 minutes, as CSV. Now and then one leaks, and is restarted.

Usage: python examples/servers.py FIRST_DAY LAST_DAY   (of March 2026)
"""

import sys

import numpy as np
import polars as pl

BARS_PER_DAY = 288
LEAK_BARS = 36
# By server: its usual memory in MB, and the day and hour at which each leak begins.
SERVERS = {
    "web-1": (900, [(4, 9)]),
    "web-2": (1100, [(15, 20)]),
    "web-3": (1000, [(13, 14)]),
    "db-1": (6000, [(8, 2)]),
}

first_day, last_day = map(int, sys.argv[1:])
rng = np.random.default_rng(0)
bars = np.arange(31 * BARS_PER_DAY)
times = np.datetime64("2026-03-01T00:00", "ms") + 5 * bars.astype("m8[m]")
frames = []
for name, (usual, leaks) in SERVERS.items():
    load = 1 + 0.1 * np.sin(2 * np.pi * bars / BARS_PER_DAY) + 0.01 * rng.standard_normal(len(bars))
    for day, hour in leaks:
        start = (day - 1) * BARS_PER_DAY + hour * 12
        load[start : start + LEAK_BARS] += np.linspace(0, 1, LEAK_BARS) ** rng.uniform(0.8, 1.5)
    frame = pl.DataFrame({"time": times, "series": name, "value": np.round(usual * load)})
    frames.append(frame[(first_day - 1) * BARS_PER_DAY : last_day * BARS_PER_DAY])
pl.concat(frames).sort("time", maintain_order=True).write_csv(sys.stdout, datetime_format="%Y-%m-%d %H:%M")
