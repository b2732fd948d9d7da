"""Seeded series with known truths, as frames of time, series and value."""

from datetime import UTC, datetime

import numpy as np
import polars as pl

START = datetime(2020, 1, 1, tzinfo=UTC)
LAYERS = "4m,2m,1m"
"""Suits every series here: they tick once a minute, and the windows fill after 64 ticks."""


def frame(values, name=None, start=START, **covariates):
    """One tick a minute, with a series column only if there is a name."""
    times_us = np.arange(len(values)) * 60_000_000 + int(start.timestamp()) * 10**6
    times = pl.Series(times_us).cast(pl.Datetime("us", "UTC"))
    table = pl.DataFrame({"time": times, "value": values, **covariates})
    return table.with_columns(series=pl.lit(name)) if name else table


def wave(ticks=2000, seed=0, name=None, noise=0.25):
    """An oscillation whose phase wanders, so that its shape says more than the clock does."""
    rng = np.random.default_rng(seed)
    phase = rng.uniform(0, 7) + np.cumsum(2 * np.pi / 23 + 0.05 * rng.standard_normal(ticks))
    return frame(np.round(100 + 10 * (np.sin(phase) + noise * rng.standard_normal(ticks)), 3), name)


def waves(count=3, ticks=2000, seed=0):
    """Series called s0, s1 and so on, each on its own scale, sorted by time."""
    parts = [wave(ticks, seed + n, f"s{n}").with_columns(pl.col("value") * (n + 1)) for n in range(count)]
    return pl.concat(parts).sort("time", maintain_order=True)


def walk(ticks=4000, seed=0, name=None, kind="gaussian"):
    """A random walk: gaussian, heavy_tailed or clustered."""
    rng = np.random.default_rng(seed)
    steps = rng.standard_t(2.5, ticks) if kind == "heavy_tailed" else rng.standard_normal(ticks)
    if kind == "clustered":
        variance = 1.0
        for index in range(ticks):
            steps[index] *= variance**0.5
            variance = 0.02 + 0.13 * steps[index] ** 2 + 0.85 * variance
    return frame(1000 + steps.cumsum(), name)


def planted(count=150, seed=0, needs=None):
    """A random walk in which one shape recurs, and is followed by a rise. Returns the ticks, events and shapes' ends.

    With `needs` "covariate" or "event", it rises only when that goes with the shape, and else falls.
    """
    rng = np.random.default_rng(seed)
    shape = np.interp(np.arange(65), [0, 14, 30, 40, 50, 56, 60, 64], [0, 20, -4, 14, -2, 10, 1, 5])
    steps = []
    helper = []
    ends = []
    rises = []
    for _ in range(count):
        rise = needs is None or rng.random() < 0.5
        quiet = 2 * rng.integers(40, 90)
        steps += [*rng.standard_normal(quiet), *(np.diff(shape) + 0.15 * rng.standard_normal(64))]
        helper += [*rng.standard_normal(quiet), *(0.15 * rng.standard_normal(64) + (0.5 if rise else -0.5))]
        ends.append(len(steps))
        rises.append(rise)
        steps += [1.0 if rise else -1.0] * 2
        helper += [*rng.standard_normal(2)]
    ticks = frame(np.cumsum(steps), **({"helper": np.cumsum(helper)} if needs == "covariate" else {}))
    end_times = ticks["time"].gather(ends)
    events = pl.DataFrame({"time": end_times.filter(rises).dt.offset_by("-1m"), "event": "signal"})
    return ticks, events, pl.DataFrame({"time": end_times, "outcome": np.where(rises, "up", "down")})
