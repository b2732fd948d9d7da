"""Makes paths from a `PathModel`."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ....schemas.library.paths import LEVELS, PathModel
from ...bars.grid import Grid
from ...jit import vectorised
from .bands import bands_of, by_step
from .calibration import LOWER, MEDIAN, UPPER
from .clocks import on_clock
from .features import PathInputs, extract_features
from .regression import apply_regression
from .residuals import component_table
from .simd import apply_networks
from .state import PathState, keep_pending, learn_together, stretch_of
from .transform import expand, expansion_rate
from .window import insertion_sort

_ROWS_AT_ONCE = 1536
_LEVEL_COUNT = len(LEVELS)
_GOLDEN = (math.sqrt(5) - 1) / 2

# The columns of the table of steps, and of the table of wanted quantiles.
_BELOW, _ABOVE, _SHARE, _BAND, _FIRST, _SIZE, _WIDTHS = range(7)
_LEVEL, _WEIGHT = range(2)


class Paths(NamedTuple):
    """The forecasts of some closes."""

    quantiles: np.ndarray
    """(closes, quantiles, steps)."""
    mean: np.ndarray
    """(closes, steps)."""


class PathForecaster:
    """Forecasts any series, at any rising quantiles between 0 and 1. A result does not depend on its batch."""

    def __init__(self, model: PathModel, grid: Grid, quantiles: Sequence[float]) -> None:
        self._model = model
        self._grid = on_clock(grid, model.clock)
        self._seats = {name: seat for seat, name in enumerate(model.series)}
        params = [*model.series.values(), model.pooled]
        self._components = component_table([each.components for each in params])
        self._coefficients = np.array([each.coefficients for each in params])
        self._stretches = np.array([each.stretch for each in params])
        self._never_negative = np.array([each.never_negative for each in params])
        self._bands = bands = bands_of(model.steps)
        band = np.repeat(np.arange(len(bands.size)), bands.size)
        columns = bands.below, bands.above, bands.share, band, bands.first[band], bands.size[band]
        self._steps = np.column_stack([*columns, by_step(bands, model.widths)])
        self._wanted = _interpolation(quantiles)

    def predict(self, given: PathInputs, names: Sequence[str], states: Sequence[PathState]) -> Paths:
        """For each close in turn, its series' state learns from the bar that closed, and then shapes the path."""
        steps = self._model.steps
        count = len(given.closes)
        expected = (len(given.line), self._model.known + self._model.covariates), (count, steps, self._model.known)
        if (given.inputs.shape, given.known_ahead.shape) != expected or given.targets_us.shape != (count, steps):
            raise ValueError("the path model was fitted for other steps or inputs")
        results = np.empty((count, len(self._wanted) + 1, steps))
        seats = np.array([self._seats.get(name, len(self._seats)) for name in names], np.int64)
        at_once = max(_ROWS_AT_ONCE // steps, 1)
        for first in range(0, count, at_once):
            part = slice(first, first + at_once)
            some = PathInputs(
                given.line, given.inputs, given.closes[part], given.targets_us[part], given.known_ahead[part]
            )
            self._predict(some, seats[part], states[part], results[part])
        return Paths(results[:, :-1], results[:, -1])

    def _predict(self, given: PathInputs, seats: np.ndarray, states: Sequence[PathState], results: np.ndarray) -> None:
        count, steps = given.targets_us.shape
        chosen = np.tile(np.arange(steps), (count, 1))
        lookbacks = np.full(count, self._model.lookback)
        features = extract_features(given, self._grid, self._components, seats, lookbacks, self._bands, chosen)
        starts = np.empty((count, steps))
        apply_regression(features.values, self._coefficients, seats, self._bands, chosen, starts)
        outputs = apply_networks(self._model.networks, features.values.reshape(count * steps, -1))
        outputs = outputs.reshape(count, steps, -1)
        centres = features.base + features.scale * starts

        times_us = given.line.ends_us[given.closes]
        # Whole numbers are modelled as spread evenly to half-way (Machado and Santos Silva, 2005), so none tie.
        actual = given.line.values[given.closes] + features.is_whole * (_uniform(times_us) - 0.5)
        never_negative = self._never_negative[seats] & features.is_non_negative
        facts = (
            times_us,
            self._stretches[seats],
            self._components.compression[seats],
            features.is_whole,
            never_negative,
        )
        scratch = np.empty((2, max(_LEVEL_COUNT, 2 * len(self._bands.first))))
        # A series that comes twice must have its first path shaped before it learns from its second bar.
        are_distinct = len(set(states)) == count
        if are_distinct:
            learn_together(states, self._bands, times_us, actual)
        for index, (state, time_us, stretch, compression, is_whole, floored) in enumerate(
            zip(states, *(each.tolist() for each in facts), strict=True)
        ):
            if not are_distinct:
                learn_together([state], self._bands, times_us[index : index + 1], actual[index : index + 1])
            if not floored:
                state.numbers[1] = 1
            _shape_path(
                outputs[index],
                centres[index],
                features.scale[index],
                given.targets_us[index],
                (time_us, stretch, compression, is_whole, not state.numbers[1]),
                self._steps,
                self._wanted,
                state.table,
                scratch,
                results[index],
            )


def _interpolation(quantiles: Sequence[float]) -> np.ndarray:
    """For each quantile, a level and the weight of the next one. It is linear in normal scores, and beyond the
    outermost levels in the logarithm of the tail's probability."""
    scores = [NormalDist().inv_cdf(level) for level in LEVELS]
    rows = []
    for quantile in quantiles:
        place = float(np.interp(NormalDist().inv_cdf(quantile), scores, range(_LEVEL_COUNT)))
        beyond = max(math.log(LEVELS[0] / min(quantile, 1 - quantile)), 0) / math.log(LEVELS[1] / LEVELS[0])
        place += beyond if quantile > 0.5 else -beyond
        level = min(max(int(place), 0), _LEVEL_COUNT - 2)
        rows.append((level, place - level))
    return np.array(rows, float).reshape(-1, 2)


def _uniform(times_us: np.ndarray) -> np.ndarray:
    """A number from 0 to 1 for each time, which looks random and is the same in every run."""
    mixed = times_us.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
    return mixed / 2.0**64


@vectorised
def _shape_path(
    outputs: np.ndarray,
    centres: np.ndarray,
    scales: np.ndarray,
    targets_us: np.ndarray,
    facts: tuple[int, float, float, bool, bool],
    steps: np.ndarray,
    wanted: np.ndarray,
    table: np.ndarray,
    scratch: np.ndarray,
    result: np.ndarray,
) -> None:
    """Turns one close's outputs into the wanted quantiles and the mean, and leaves some ranges to be scored."""
    time_us, stretch, compression, is_whole, never_negative = facts
    levels = scratch[0]
    stretches = scratch[1]
    floor = 0.0 if never_negative else -np.inf
    for place in range(2 * len(table)):
        stretches[place] = stretch * stretch_of(table, place // 2, place % 2)
    draw = (time_us // 1000 % 1_000_003 * _GOLDEN) % 1
    for step in range(len(steps)):
        row = steps[step]
        for level in range(_LEVEL_COUNT):
            levels[level] = outputs[step, level]
        insertion_sort(levels[:_LEVEL_COUNT])
        median = levels[MEDIAN]
        for level in range(_LEVEL_COUNT):
            side = int(level > MEDIAN)
            below = stretches[2 * int(row[_BELOW]) + side]
            factor = below + row[_SHARE] * (stretches[2 * int(row[_ABOVE]) + side] - below)
            distance = (levels[level] - median) * row[_WIDTHS + level] * factor
            levels[level] = expand(centres[step] + scales[step] * (median + distance), compression)
        insertion_sort(levels[:_LEVEL_COUNT])

        if step == int(row[_FIRST] + draw * row[_SIZE]):
            # A bound that the floor has cut off cannot be missed, which is no sign that it is too wide.
            least = -np.inf if is_whole else floor
            lower = levels[LOWER] if levels[LOWER] > least else np.nan
            upper = levels[UPPER] if levels[UPPER] > least else np.nan
            keep_pending(table, int(row[_BAND]), time_us, targets_us[step], lower, upper)

        value = floor
        for index in range(len(wanted)):
            level = int(wanted[index, _LEVEL])
            value = max(levels[level] + wanted[index, _WEIGHT] * (levels[level + 1] - levels[level]), value)
            result[index, step] = np.floor(value + 0.5) if is_whole else value
        correction = expansion_rate(centres[step], compression) * scales[step] * outputs[step, -1]
        result[-1, step] = max(expand(centres[step], compression) + correction, floor)
