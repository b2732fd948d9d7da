"""Aggregates bars into longer ones, with circular statistics for channels that are directions.

A direction is in degrees, such as the wind's, so that 359 and 1 lie two apart.
"""

import numpy as np

from ...schemas.settings import Layout
from ...schemas.settings.layout import AGGREGATES
from ..jit import compiled, inlined
from .grid import bar_starts, ends_after, grid_of
from .tables import CLOSE, COUNT, FIRST_COVARIATE, HIGH, LOW, MEAN, OPEN, Bars

# How kernels name the aggregates.
BY_MEAN = AGGREGATES.index("mean")
BY_SUM = AGGREGATES.index("sum")
BY_LAST = AGGREGATES.index("last")
BY_MIN = AGGREGATES.index("min")
BY_ANGLE = AGGREGATES.index("angle")

TURN = 360.0

_TARGET_AGGREGATES = {COUNT: "sum", MEAN: "mean", OPEN: "first", HIGH: "max", LOW: "min", CLOSE: "last"}
_VECTOR_SCALE = 2.0**30
_MIN_RESULTANT = 1e-8  # for each unit of weight: a shorter sum of unit vectors is only rounding error


def coarsen(bars: Bars, layout: Layout) -> Bars:
    """Merges bars into the layout's C bars, which they must tile. Means are weighted by the target's tick counts."""
    grid = grid_of(layout, layout.layers.finest)
    bars = bars[np.lexsort((bars.start_us, bars.series))]
    starts_us = bar_starts(grid, bars.start_us)
    firsts = np.flatnonzero((np.diff(bars.series, prepend=-1) != 0) | (np.diff(starts_us, prepend=0) != 0))
    if len(firsts) == len(bars):
        return Bars(bars.series, starts_us, ends_after(grid, starts_us, 1), bars.values)

    aggregates = [_TARGET_AGGREGATES[column] for column in range(FIRST_COVARIATE)]
    aggregates += [channel.aggregate for channel in layout.channels]
    weights = np.maximum(bars.values[:, COUNT], 1)
    columns = [
        _aggregate_groups(aggregate, bars.values[:, column], weights, firsts)
        for column, aggregate in enumerate(aggregates)
    ]
    return Bars(
        bars.series[firsts], starts_us[firsts], ends_after(grid, starts_us[firsts], 1), np.column_stack(columns)
    )


def _aggregate_groups(aggregate: str, values: np.ndarray, weights: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """Reduces each group of values that begins at one of `firsts`, ignoring NaN."""
    if aggregate in ("first", "last"):
        indices = np.where(np.isnan(values), np.nan, np.arange(len(values)))
        picked = (np.fmin if aggregate == "first" else np.fmax).reduceat(indices, firsts)
        return np.where(np.isnan(picked), np.nan, values[np.nan_to_num(picked).astype(int)])
    if aggregate in ("min", "max"):
        return (np.fmin if aggregate == "min" else np.fmax).reduceat(values, firsts)
    if aggregate == "angle":
        return _mean_directions(np.ascontiguousarray(values), weights, firsts)
    known_weights = ~np.isnan(values) * (weights if aggregate == "mean" else 1)
    totals = np.add.reduceat(np.nan_to_num(values) * known_weights, firsts)
    total_weights = np.add.reduceat(known_weights, firsts)
    if aggregate == "mean":
        totals = totals / np.maximum(total_weights, 1)
    return np.where(total_weights, totals, np.nan)


@compiled
def merge_values(aggregate: int, earlier: float, later: float, later_share: float) -> float:
    """Returns the aggregate of two adjacent bars' values. `later_share` is the later bar's share of their weight."""
    if np.isnan(earlier) or aggregate == BY_LAST:
        return later
    if aggregate == BY_MEAN:
        return earlier + (later - earlier) * later_share
    if aggregate == BY_ANGLE:
        return _interpolate_direction(earlier, later, later_share)
    if aggregate == BY_SUM:
        return earlier + later
    return min(earlier, later) if aggregate == BY_MIN else max(earlier, later)


@inlined
def unit_vector(degrees: float) -> tuple[float, float]:
    """Returns the sine and the cosine, rounded so that their sums are exact, and so the same in any order."""
    radians = np.radians(degrees % TURN)
    sine = np.rint(np.sin(radians) * _VECTOR_SCALE) / _VECTOR_SCALE
    cosine = np.rint(np.cos(radians) * _VECTOR_SCALE) / _VECTOR_SCALE
    return sine, cosine


@inlined
def mean_direction(sines: float, cosines: float, weight: float) -> float:
    """Returns the circular mean, from 0 up to 360, of unit vectors with these sums. NaN if they cancel out."""
    if np.hypot(sines, cosines) <= _MIN_RESULTANT * weight:
        return np.nan
    millionths = np.rint(np.degrees(np.arctan2(sines, cosines)) * 1e6)
    return millionths % (TURN * 1e6) / 1e6


@compiled
def _mean_directions(degrees: np.ndarray, weights: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """The weighted circular mean of each group that begins at one of `firsts`, ignoring NaN."""
    means = np.empty(len(firsts))
    for group in range(len(firsts)):
        stop = firsts[group + 1] if group + 1 < len(firsts) else len(degrees)
        sines = cosines = weight = 0.0
        for index in range(firsts[group], stop):
            if not np.isnan(degrees[index]):
                sine, cosine = unit_vector(degrees[index])
                sines += sine * weights[index]
                cosines += cosine * weights[index]
                weight += weights[index]
        means[group] = mean_direction(sines, cosines, weight)
    return means


@inlined
def _interpolate_direction(earlier: float, later: float, later_share: float) -> float:
    """The direction that lies this share of the shorter way from `earlier` to `later`."""
    rotation = (later - earlier + TURN / 2) % TURN - TURN / 2
    return (earlier + rotation * later_share) % TURN % TURN  # a tiny negative number comes out as 360 at first


def unwrap_degrees(degrees: np.ndarray) -> np.ndarray:
    """Adds whole turns along the last axis, so that no step exceeds half a turn. The last known direction is kept.

    >>> unwrap_degrees(np.array([340.0, 355.0, 10.0])).tolist()
    [-20.0, -5.0, 10.0]
    """
    newest_first = degrees[..., ::-1]
    known_indices = np.where(np.isnan(newest_first), 0, np.arange(degrees.shape[-1]))
    filled = np.take_along_axis(newest_first, np.maximum.accumulate(known_indices, axis=-1), axis=-1)
    turns = np.rint(np.nan_to_num(np.diff(filled, prepend=filled[..., :1])) / TURN).cumsum(axis=-1)
    return degrees - TURN * turns[..., ::-1]
