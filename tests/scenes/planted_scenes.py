"""Events of known extent and kind, planted in three noisy channels, and the scoring of what is found."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from math import comb

import numpy as np
import polars as pl

HOUR_US = 3_600_000_000
START_US = 1_577_836_800_000_000  # 2020
KINDS = ((6, 2), (12, 4), (12, 9))
"""Each kind's half-width, and its lag from one channel to the next."""

SHAPES = {
    "triangle": lambda x: 1 - np.abs(x),
    "dome": lambda x: np.cos(np.pi * x / 2),
    "bell": lambda x: (1 + np.cos(np.pi * x)) / 2,
    "surge": lambda x: np.where(x < -0.2, (1 + x) / 0.8, (1 - x) / 1.2),
}
BASELINES = {
    "a trend": lambda bars, _: bars / 1000,
    "a daily cycle": lambda bars, _: 0.5 * np.sin(2 * np.pi * bars / 24),
    "a slow cycle": lambda bars, _: 0.5 * np.sin(2 * np.pi * bars / 2000),
    "a random walk": lambda bars, rng: 0.015 * rng.standard_normal((len(bars), 3)).cumsum(axis=0),
}
OPTIONS = {"channels": "a,b,c", "step": "1h", "scene_troughs": "c"}


@dataclass(frozen=True)
class Planted:
    """Hourly bars, with the true extent and kind of each event in them."""

    values: np.ndarray
    """Shaped (bars, 3). The last channel is upside down."""
    spans: np.ndarray
    """The first and last bar of each event in each channel, shaped (events, 3, 2)."""
    kinds: np.ndarray

    @property
    def ends_us(self):
        return hourly_ends_us(len(self.values))

    def frame(self, names="abc"):
        return hourly_frame(self.values, names)


def hourly_ends_us(count):
    return START_US + HOUR_US * np.arange(1, count + 1)


def hourly_frame(values, names="abc"):
    """Returns a tick an hour, with a column for each of the values' channels."""
    times = pl.Series(hourly_ends_us(len(values)) - HOUR_US).cast(pl.Datetime("us", "UTC"))
    return pl.DataFrame({"time": times} | dict(zip(names, values.T, strict=True))).fill_nan(None)


def plant(seed=0, events=60, shape="triangle", noise=0.08, apart=(60, 100), kinds=KINDS, baseline=None):
    """Plants events of each kind in equal numbers, at intervals that are drawn from the range `apart`."""
    rng = np.random.default_rng(seed)
    centres = np.cumsum(rng.integers(*apart, events))
    event_kinds = rng.permutation(events) % len(kinds)
    values = rng.normal(0, noise, (centres[-1] + 100, 3))
    spans = np.empty((events, 3, 2), int)
    for event, (centre, kind) in enumerate(zip(centres, event_kinds, strict=True)):
        half_width, lag = kinds[kind]
        profile = SHAPES[shape](np.linspace(-1, 1, 2 * half_width + 1))
        for channel in range(3):
            first = centre + channel * lag - half_width
            last = first + 2 * half_width
            spans[event, channel] = (first, last)
            values[first : last + 1, channel] += rng.uniform(0.8, 1.2) * profile
    if baseline:
        values += BASELINES[baseline](np.arange(len(values))[:, None], rng)
    return Planted(values * [1, 1, -1], spans, event_kinds)


def bar_of(time):
    """Returns the number of the bar that starts at an ISO time."""
    return (round(datetime.fromisoformat(time).timestamp() * 1e6) - START_US) // HOUR_US


def spans_of(records):
    """Returns the first and last bar of each scene in each channel."""
    spans = [
        [(bar_of(segment["start"]), bar_of(segment["end"])) for segment in record["channels"].values()]
        for record in records
    ]
    return np.array(spans).reshape(len(records), 3, 2)


def overlap(one, other):
    """Returns the intersection over union (IoU) of spans whose last axis holds the first and last bar."""
    one = np.asarray(one)
    other = np.asarray(other)
    shared = np.maximum(np.minimum(one[..., 1], other[..., 1]) - np.maximum(one[..., 0], other[..., 0]) + 1, 0)
    return shared / (np.ptp(one, axis=-1) + np.ptp(other, axis=-1) + 2 - shared)


def score(planted, records):
    """Matches each event with its best scene. Returns their mean IoU, and the patterns' adjusted Rand index.

    The events that were missed form one group.
    """
    if not records:
        return 0.0, 0.0
    overlaps = overlap(planted.spans[:, None], spans_of(records)[None]).mean(axis=2)
    labels = [str(records[row.argmax()]["pattern"]) if row.any() else "missed" for row in overlaps]
    return overlaps.max(axis=1).mean(), adjusted_rand(planted.kinds.tolist(), labels)


def adjusted_rand(one, other):
    """Returns the adjusted Rand index of two labellings (Hubert and Arabie, 1985)."""

    def pairs_together(labels):
        return sum(comb(count, 2) for count in Counter(labels).values())

    in_one = pairs_together(one)
    in_other = pairs_together(other)
    in_both = pairs_together(zip(one, other, strict=True))
    by_chance = in_one * in_other / comb(len(one), 2)
    return (in_both - by_chance) / ((in_one + in_other) / 2 - by_chance)
