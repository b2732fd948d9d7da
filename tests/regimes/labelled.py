"""Seeded windows and series whose labels are known."""

import numpy as np
import polars as pl
import synthetic


def windows(count, seed=0, channels=1, noise=0.3, lengths=(20, 21)):
    """Waves that are `slow` or `fast`, in turn."""
    rng = np.random.default_rng(seed)
    labels = [("slow", "fast")[n % 2] for n in range(count)]
    waves = []
    for label in labels:
        phase = np.linspace(0, 6 if label == "slow" else 16, rng.integers(*lengths)) + rng.uniform(0, 7)
        waves.append(np.sin(phase)[:, None] + noise * rng.standard_normal((len(phase), channels)))
    return waves, labels


def series(ticks=900, seed=0, name=None, run=60):
    """A tick a minute, `calm` or `wild` for `run` ticks at a time."""
    is_wild = np.arange(ticks) // run % 2
    values = np.random.default_rng(seed).standard_normal(ticks) * np.where(is_wild, 5, 0.3)
    return synthetic.frame(values.round(3), name, mood=np.where(is_wild, "wild", "calm"))


def days(count=42):
    """Hourly counts with a rush on weekdays, on a clock that is five hours behind UTC."""
    hours = np.arange(count * 24)
    is_weekday = hours // 24 % 7 < 5
    trips = np.random.default_rng(0).poisson(10 + 40 * is_weekday * np.isin(hours % 24, (8, 17)))
    times = [f"{np.datetime64('2020-01-06T00:00') + np.timedelta64(hour, 'h')}:00-05:00" for hour in hours]
    kinds = np.where(is_weekday, "weekday", np.where(hours // 24 % 7 == 5, "saturday", "sunday"))
    return pl.DataFrame({"time": times, "trips": trips, "bells": hours % 3, "day_type": kinds})
