"""Series with all that trips a search up, as arrays and as frames of hourly ticks."""

import numpy as np
import polars as pl

from tercet.schemas.time import HOUR_US, iso, parse_time

START_US = parse_time("2024-01-01", "UTC")
CHANNELS = ["value", "load", "heat"]


def awkward_series(seed, channels=1, bars=500):
    random = np.random.default_rng(seed)

    def walk():
        return random.standard_normal((bars, channels)).cumsum(axis=0)

    series = {name: walk() for name in ("flat", "gaps", "glitch", "offset", "plain", "shift", "tiny")}
    series["flat"][100:250] = 3.0
    series["flat"][300:450] = 7 + 1e-9 * random.standard_normal((150, channels))
    series["gaps"][random.choice(np.arange(5, bars), 6)] = np.nan
    series["glitch"][200] = 3.4e38
    series["offset"] += 1e9
    series["shift"][bars // 2 :] += 1e11
    series["tiny"] *= 1e-40
    return series


def frame_of(series):
    parts = []
    for name, values in series.items():
        times = pl.Series(START_US + HOUR_US * np.arange(len(values))).cast(pl.Datetime("us", "UTC"))
        columns = dict(zip(CHANNELS, np.reshape(values, (len(values), -1)).T, strict=False))
        parts.append(pl.DataFrame({"series": name, "time": times, **columns}).drop_nans())
    return pl.concat(parts)


def hour(bar):
    return iso(START_US + HOUR_US * int(bar))


def spike(length=24):
    """A quick rise and a slow fall."""
    time = np.linspace(0, 1, length)
    return 30 * time * np.exp(-7 * time)
