"""Prints three weeks of simulated speeds from four road sensors, as CSV. One that is out reports -1, or nothing."""

import sys

import numpy as np
import polars as pl
from scipy.signal import lfilter

rng = np.random.default_rng(0)
minutes = np.arange(21 * 1440)
hour = minutes % 1440 / 60
is_workday = minutes // 1440 % 7 < 5
rush = is_workday * (np.exp(-((hour - 8) ** 2)) + np.exp(-((hour - 17.5) ** 2) / 2))
sensors = []
for name in ("north", "south", "east", "west"):
    load = rush + lfilter([0.03], [1, -0.99], rng.standard_normal(len(minutes)))
    speed = np.round(100 - 75 / (1 + np.exp(6 * (0.8 - load))) + 2 * rng.standard_normal(len(minutes)), 1)
    state = rng.choice(["working", "faulty", "silent"], len(minutes) // 90, p=[0.96, 0.02, 0.02]).repeat(90)
    times = np.datetime64("2026-03-02T00:00", "ms") + minutes.astype("m8[m]")
    frame = pl.DataFrame({"time": times, "sensor": name, "speed": np.where(state == "faulty", -1, speed)})
    sensors.append(frame.filter(state != "silent"))
pl.concat(sensors).write_csv(sys.stdout, datetime_format="%Y-%m-%d %H:%M")
