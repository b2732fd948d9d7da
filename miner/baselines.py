"""The simpler methods that a backtest sets beside Tercet. Each forecasts B's closes, and calls what that implies."""

from collections.abc import Iterable, Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from ..models.bars.grid import bar_numbers, grid_of
from ..models.bars.windows import BarSeries, WindowBatch
from ..models.forecasts.baselines import Arima, haar_decompose
from ..models.history import group_rows
from ..models.parallel import ProgressReporter
from ..schemas.backtest import ARIMA, PERSISTENCE, WAVELET_ARIMA
from ..schemas.settings import Layout, Question
from ..schemas.time import DAY_US, WEEK_US, Span

_ARIMA_BARS_IN_ALL = 500_000
_MIN_ARIMA_BARS = 1000  # of each series
_AVERAGED_CYCLES = 8
_MIN_AVERAGED_CYCLES = 3


class _SeasonalMethod(NamedTuple):
    """Repeats the mean of what followed the same time in the latest `cycles` cycles, each `period` bars long."""

    name: str
    period: int
    cycles: int


def fitted_forecasts(
    all_series: list[BarSeries], batch: WindowBatch, cut_us: int, question: Question, progress: ProgressReporter
) -> dict[str, np.ndarray]:
    """The value that persistence and the ARIMAs expect each horizon to reach. They are fitted up to `cut_us`."""
    horizon = question.horizon
    max_fitted_bars = max(_ARIMA_BARS_IN_ALL // len(all_series), _MIN_ARIMA_BARS)
    reached = {name: np.empty(len(batch)) for name in (PERSISTENCE, ARIMA, WAVELET_ARIMA)}
    for done, (series, rows, origins) in enumerate(_origins_by_series(all_series, batch), 1):
        values = series.values
        known = int(np.searchsorted(series.ends_us, cut_us, side="right"))
        fitted = slice(max(known - max_fitted_bars, 0), known)

        last_move = values[origins] - values[np.maximum(origins - horizon, 0)]
        reached[PERSISTENCE][rows] = values[origins] + (0 if question.outcome.is_crossing else last_move)
        for name, components in ((ARIMA, [values]), (WAVELET_ARIMA, haar_decompose(values))):
            # Only the last component, the smooth remainder, is differenced.
            paths = [
                Arima.fit(component[fitted], component is components[-1]).forecasts(component, origins, horizon)
                for component in components
            ]
            steps = (reduce(np.add, step_by_component) for step_by_component in zip(*paths, strict=True))
            reached[name][rows] = _value_reached(steps, question)
        progress.advance(done, len(all_series))
    return reached


def seasonal_forecasts(
    all_series: list[BarSeries], batch: WindowBatch, layout: Layout, question: Question
) -> dict[str, np.ndarray]:
    """The value that each horizon reaches if it goes as it did at the same time of an earlier day, week or year.

    A crossing expects the earlier values again. Any other question expects the earlier move, from the present value.
    """
    first_us = min(series.ends_us[0] for series in all_series if len(series))
    methods = _seasonal_methods(layout.layers.step, history_us=int(batch.time_us[0] - first_us))
    grid = grid_of(layout)
    horizon = question.horizon
    reached = {method.name: np.empty(len(batch)) for method in methods}
    for series, rows, origins in _origins_by_series(all_series, batch):
        values = series.values
        numbers = bar_numbers(grid, series.ends_us - 1)
        for method in methods:
            earlier = _same_time_earlier(numbers % method.period, origins, horizon, method.cycles)
            if question.outcome.is_crossing:
                steps = (_mean_at(values, earlier + step) for step in range(1, horizon + 1))
                reached[method.name][rows] = _value_reached(steps, question)
            else:
                move = _mean_at(values, earlier + horizon) - _mean_at(values, earlier)
                reached[method.name][rows] = values[origins] + move
    return reached


def _seasonal_methods(step: Span, history_us: int) -> list[_SeasonalMethod]:
    """The methods whose cycle is a whole number of B bars, and had been seen before the test."""
    year = Span.parse("1y") if step.months else Span(52 * WEEK_US)  # which keeps the day of the week
    cycles = [("yesterday", "day", Span(DAY_US)), ("last week", "week", Span(WEEK_US))]
    if step.us >= DAY_US:
        cycles.append(("last year", "year", year))
    methods = []
    averages = []
    for when, unit, cycle in cycles:
        period = cycle.count_of(step)
        if period > 1 and history_us >= cycle.us:
            methods.append(_SeasonalMethod(f"same time {when}", period, 1))
        if period > 1 and history_us >= _MIN_AVERAGED_CYCLES * cycle.us:
            averages.append(_SeasonalMethod(f"usual for the time of {unit}", period, _AVERAGED_CYCLES))
    return methods + averages


def _same_time_earlier(slots: np.ndarray, origins: np.ndarray, horizon: int, cycles: int) -> np.ndarray:
    """Returns (cycles, origins): the latest bars in each origin's slot whose own horizon had ended by the origin.

    Where there are too few, the earliest is repeated. Where there is none, the bar one horizon back stands in, which
    is negative if the series is younger than that.

    >>> _same_time_earlier(np.arange(12) % 3, origins=np.array([4, 10]), horizon=4, cycles=2).tolist()
    [[0, 4], [0, 1]]
    """
    count = len(slots)
    keys = np.sort(slots * count + np.arange(count))
    slot_keys = slots[origins] * count
    first = np.searchsorted(keys, slot_keys)
    last = np.searchsorted(keys, slot_keys + origins - horizon, side="right") - 1
    found = keys[np.maximum(last - np.arange(cycles)[:, None], first)] % count
    return np.where(last >= first, found, origins - horizon)


def _mean_at(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The mean over the cycles. A place before the series began has its first value."""
    return values.take(places, mode="clip").mean(axis=0)


def _origins_by_series(
    all_series: list[BarSeries], batch: WindowBatch
) -> Iterator[tuple[BarSeries, np.ndarray, np.ndarray]]:
    """Each series that is in the batch, with its rows there, and their places among its own bars."""
    for series, rows in zip(all_series, group_rows(batch.series, len(all_series)), strict=True):
        if len(rows):
            yield series, rows, np.searchsorted(series.ends_us, batch.time_us[rows])


def _value_reached(steps: Iterable[np.ndarray], question: Question) -> np.ndarray:
    """The value of a forecast path that settles the question: its last step, or for a crossing its furthest."""
    if question.outcome.is_crossing:
        return reduce(np.maximum if question.outcome.sign > 0 else np.minimum, steps)
    return reduce(lambda _, later: later, steps)
