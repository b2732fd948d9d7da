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
GROUNDS = {
    "a trend": lambda bars, _: bars / 1000,
    "a daily cycle": lambda bars, _: 0.5 * np.sin(2 * np.pi * bars / 24),
    "a slow cycle": lambda bars, _: 0.5 * np.sin(2 * np.pi * bars / 2000),
    "a random walk": lambda bars, random: 0.015 * random.standard_normal((len(bars), 3)).cumsum(axis=0),
}
OPTIONS = {"channels": "a,b,c", "step": "1h", "scene_troughs": "c"}


@dataclass(frozen=True)
class Planted:
    values: np.ndarray
    """(bars, 3). The last channel is upside down."""
    spans: np.ndarray
    """(events, 3, 2): the first and last bar in each channel."""
    kinds: np.ndarray

    @property
    def ends_us(self):
        return START_US + HOUR_US * np.arange(1, len(self.values) + 1)

    def frame(self, names="abc"):
        times = pl.Series(self.ends_us - HOUR_US).cast(pl.Datetime("us", "UTC"))
        return pl.DataFrame({"time": times} | dict(zip(names, self.values.T, strict=True))).fill_nan(None)


def plant(seed=0, events=60, shape="triangle", noise=0.08, apart=(60, 100), kinds=KINDS, ground=None):
    random = np.random.default_rng(seed)
    centres = np.cumsum(random.integers(*apart, events))
    chosen = random.permutation(events) % len(kinds)
    values = random.normal(0, noise, (centres[-1] + 100, 3))
    spans = np.empty((events, 3, 2), int)
    for event, (centre, kind) in enumerate(zip(centres, chosen, strict=True)):
        half, lag = kinds[kind]
        for channel in range(3):
            first, last = spans[event, channel] = centre + channel * lag + np.array([-half, half])
            values[first : last + 1, channel] += random.uniform(0.8, 1.2) * SHAPES[shape](
                np.linspace(-1, 1, 2 * half + 1)
            )
    values += GROUNDS[ground](np.arange(len(values))[:, None], random) if ground else 0
    return Planted(values * [1, 1, -1], spans, chosen)


def bar_of(time):
    return (round(datetime.fromisoformat(time).timestamp() * 1e6) - START_US) // HOUR_US


def spans_of(records):
    ends = [[(bar_of(own["start"]), bar_of(own["end"])) for own in record["channels"].values()] for record in records]
    return np.array(ends).reshape(len(records), 3, 2)


def overlap(one, other):
    """Intersection over union of spans whose last axis holds the first and last bar."""
    one = np.asarray(one)
    other = np.asarray(other)
    shared = np.maximum(np.minimum(one[..., 1], other[..., 1]) - np.maximum(one[..., 0], other[..., 0]) + 1, 0)
    return shared / (np.ptp(one, axis=-1) + np.ptp(other, axis=-1) + 2 - shared)


def score(planted, spans, patterns):
    """Each event's best scene: the mean of their IoU, and the adjusted Rand index. Missed events form one group."""
    if not len(spans):
        return 0.0, 0.0
    overlaps = overlap(planted.spans[:, None], spans[None]).mean(axis=2)
    labels = [str(patterns[row.argmax()]) if row.any() else "missed" for row in overlaps]
    return overlaps.max(axis=1).mean(), adjusted_rand(planted.kinds.tolist(), labels)


def adjusted_rand(one, other):
    """Hubert and Arabie, 1985."""
    both, first, second = (
        sum(comb(count, 2) for count in Counter(labels).values())
        for labels in (zip(one, other, strict=True), one, other)
    )
    by_chance = first * second / comb(len(one), 2)
    return (both - by_chance) / ((first + second) / 2 - by_chance)
