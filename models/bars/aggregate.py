"""Directions in degrees, such as the wind's, for which 359 and 1 lie two apart."""

import numpy as np

from ...schemas.settings import Layout
from ..jit import compiled, inlined
from .grid import bar_starts, ends_after, grid_of
from .tables import CLOSE, COUNT, FIRST_COVARIATE, HIGH, LOW, MEAN, OPEN, Bars

TURN = 360.0

_GRID = 2.0**30
_LEAST_RESULTANT = 1e-8  # of each unit of weight: a sum below it is only what rounding left


@inlined
def unit_vector(degrees: float) -> tuple[float, float]:
    """The sine and the cosine, on a grid on which their sums are exact, and so the same in any order."""
    radians = np.radians(degrees % TURN)
    return np.rint(np.sin(radians) * _GRID) / _GRID, np.rint(np.cos(radians) * _GRID) / _GRID


@inlined
def mean_direction(sines: float, cosines: float, weight: float) -> float:
    """The circular mean, from 0 up to 360, of unit vectors with these sums. NaN if they cancel out."""
    if np.hypot(sines, cosines) <= _LEAST_RESULTANT * weight:
        return np.nan
    millionths = np.rint(np.degrees(np.arctan2(sines, cosines)) * 1e6)
    return millionths % (TURN * 1e6) / 1e6


@compiled
def mean_directions(degrees: np.ndarray, weights: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """The circular mean of each stretch that begins at one of `firsts`, without its NaNs."""
    means = np.empty(len(firsts))
    for stretch in range(len(firsts)):
        sines = cosines = weight = 0.0
        for at in range(firsts[stretch], firsts[stretch + 1] if stretch + 1 < len(firsts) else len(degrees)):
            if not np.isnan(degrees[at]):
                sine, cosine = unit_vector(degrees[at])
                sines += sine * weights[at]
                cosines += cosine * weights[at]
                weight += weights[at]
        means[stretch] = mean_direction(sines, cosines, weight)
    return means


@inlined
def interpolate_direction(earlier: float, later: float, later_share: float) -> float:
    """The direction that lies this share of the shorter way from `earlier` to `later`."""
    turned = (later - earlier + TURN / 2) % TURN - TURN / 2
    return (earlier + turned * later_share) % TURN % TURN  # a tiny negative number comes out as 360 at first


def unwrap_degrees(degrees: np.ndarray) -> np.ndarray:
    """Adds whole turns along the last axis, so that no step exceeds half of one. The last known direction stays."""
    newest_first = degrees[..., ::-1]
    places = np.where(np.isnan(newest_first), 0, np.arange(degrees.shape[-1]))
    held = np.take_along_axis(newest_first, np.maximum.accumulate(places, axis=-1), axis=-1)
    turns = np.rint(np.nan_to_num(np.diff(held, prepend=held[..., :1])) / TURN).cumsum(axis=-1)
    return degrees - TURN * turns[..., ::-1]


# MERGED models/bars/coarsening.py: Merges bars into longer ones.


def coarsen(bars: Bars, layout: Layout) -> Bars:
    """Into the layout's C bars, which the given ones must tile. A covariate's mean goes by the target's counts."""
    grid = grid_of(layout, layout.layers.finest)
    bars = bars[np.lexsort((bars.start_us, bars.series))]
    starts_us = bar_starts(grid, bars.start_us)
    firsts = np.flatnonzero((np.diff(bars.series, prepend=-1) != 0) | (np.diff(starts_us, prepend=0) != 0))
    if len(firsts) == len(bars):
        return Bars(bars.series, starts_us, ends_after(grid, starts_us, 1), bars.values)

    def merged(column: int, aggregate: str) -> np.ndarray:
        values = bars.values[:, column]
        places = np.where(np.isnan(values), np.nan, np.arange(len(bars)))
        if aggregate in ("first", "last"):
            picked = (np.fmin if aggregate == "first" else np.fmax).reduceat(places, firsts)
            return np.where(np.isnan(picked), np.nan, values[np.nan_to_num(picked).astype(int)])
        if aggregate in ("min", "max"):
            return (np.fmin if aggregate == "min" else np.fmax).reduceat(values, firsts)
        if aggregate == "angle":
            return mean_directions(np.ascontiguousarray(values), np.maximum(bars.values[:, COUNT], 1), firsts)
        weights = ~np.isnan(values) * (np.maximum(bars.values[:, COUNT], 1) if aggregate == "mean" else 1)
        total, weight = (np.add.reduceat(each, firsts) for each in (np.nan_to_num(values) * weights, weights))
        return np.where(weight, total / np.maximum(weight, 1) if aggregate == "mean" else total, np.nan)

    aggregates = {COUNT: "sum", MEAN: "mean", OPEN: "first", HIGH: "max", LOW: "min", CLOSE: "last"}
    aggregates |= {FIRST_COVARIATE + index: channel.aggregate for index, channel in enumerate(layout.channels)}
    values = np.column_stack([merged(column, aggregates[column]) for column in sorted(aggregates)])
    return Bars(bars.series[firsts], starts_us[firsts], ends_after(grid, starts_us[firsts], 1), values)
