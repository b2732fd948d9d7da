"""Joins the path model to the task: gathers its inputs, and turns its quantiles into each record's `path`.

The path's first median is a member of the ensemble. The ensemble then has the last word on the first step, so that a
record's `value`, `lower` and `upper` are the first of its path's.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from ...schemas.library.forecasts import ForecastModel, SeriesParams
from ...schemas.library.paths import PathModel
from ...schemas.records import Measure
from ...schemas.settings import Forecasting, Layout
from ..bars.grid import grid_of
from ..bars.tables import FIRST_CHANNEL
from ..bars.windows import BarSeries, WindowBatch, flatten_lookbacks
from ..history import History, group_rows, lookbacks_of, series_of
from ..jit import kernel
from ..known.log import KnownLog
from ..known.lookup import KnownLookup
from ..parallel import Communicator
from ..times import format_time
from .closures import next_targets
from .paths.features import PathInputs
from .paths.fit import PathHistory, fit_paths
from .paths.forecaster import PathForecaster
from .paths.state import PathState


@lru_cache(16)
def _target_times(times_us: bytes) -> list[str]:
    """The series of a live batch mostly have the same targets."""
    return list(map(format_time, np.frombuffer(times_us, np.int64).tolist()))


@dataclass(frozen=True)
class TargetBars(BarSeries):
    """The bars of what is forecast, with their covariates."""

    covariates: np.ndarray
    """(bars, covariates). NaN where one had no tick."""


def _covariate_columns(layout: Layout) -> list[int]:
    """Their columns in a lookback. Directions are left out, as the path model takes differences of its inputs."""
    return [FIRST_CHANNEL + channel for channel in range(1, len(layout.channels) + 1) if channel not in layout.angles]


def target_series(history: History, layout: Layout, measure: Measure, has_path: bool) -> dict[str, TargetBars]:
    """Returns the bars of each series by its name. Only a path uses covariates."""
    series = series_of(history, layout, measure)
    columns = _covariate_columns(layout) if has_path else []
    covariates = [np.empty((len(bars), 0)) for bars in series.values()]
    if columns and any(map(len, series.values())):
        parts = [(numbers.copy(), last.values[:, 0, columns]) for numbers, last in lookbacks_of(history, layout, 1)]
        numbers, values = map(np.concatenate, zip(*parts, strict=True))
        covariates = [values[rows] for rows in group_rows(numbers, len(series))]
    return {
        name: TargetBars(bars.ends_us, bars.values, bars.bars_before, own)
        for (name, bars), own in zip(series.items(), covariates, strict=True)
    }


def target_lookbacks(windows: WindowBatch, layout: Layout, measure: Measure, has_path: bool) -> TargetBars:
    """Returns the lookbacks of a batch of closes, end to end."""
    bars = flatten_lookbacks(windows, measure)
    columns = _covariate_columns(layout) if has_path else []
    covariates = windows.lookback_values[:, :, columns].reshape(len(bars), len(columns))
    return TargetBars(bars.ends_us, bars.values, bars.bars_before, covariates)


def _own_lookbacks(bars: TargetBars, closes: np.ndarray, length: int) -> TargetBars:
    """Returns `length` bars up to each close, end to end. A series with fewer has its first bar repeated."""
    if (np.diff(closes) == length).all() and bars.bars_before[closes].min() >= length - 1:
        return bars[closes[0] + 1 - length : closes[-1] + 1]  # a live batch is laid out so already
    back = np.minimum(np.arange(length)[::-1], bars.bars_before[closes, None])
    return bars[(closes[:, None] - back).ravel()]


class _KnownInputs:
    """The layout's known inputs, and then its holidays, as the path model takes them."""

    def __init__(self, layout: Layout) -> None:
        self._lookup = KnownLookup(layout)
        self._has_holidays = bool(layout.holidays and not layout.market)  # a market has no bars on its holidays
        self.count = len(layout.known) + self._has_holidays

    def read(
        self, known: KnownLog, series: str | Sequence[str], origins_us: np.ndarray, ends_us: np.ndarray
    ) -> np.ndarray:
        """Returns (rows, bars, inputs): the values in the bars with these ends, as known at each row's origin."""
        values = self._lookup.values(known, series, origins_us, ends_us)
        if not self._has_holidays:
            return values
        # The series of a live batch mostly have the same bars.
        holidays = np.empty(ends_us.shape)
        holidays[:] = self._lookup.holidays(ends_us[:1]) if len(ends_us) else 0
        differs = (ends_us != ends_us[:1]).any(axis=1)
        holidays[differs] = self._lookup.holidays(ends_us[differs])
        return np.dstack([values, holidays])


def _usual_skips(params: Sequence[SeriesParams]) -> np.ndarray:
    """The closed bars that most series have, for a series that has none of its own."""
    ((commonest, _),) = Counter(each.skips.tobytes() for each in params).most_common(1)
    return np.frombuffer(commonest, np.int64).copy()


def fit_path_model(
    series: Mapping[str, TargetBars],
    params: Mapping[str, SeriesParams],
    known: KnownLog,
    layout: Layout,
    settings: Forecasting,
    seed: int,
    comm: Communicator,
) -> PathModel:
    """Fits one model to the series that have `params`, which give their seasons and closed hours."""
    grid = grid_of(layout)
    inputs = _KnownInputs(layout)

    def history_of(name: str) -> PathHistory:
        bars = series[name]
        season = params[name].season
        past = inputs.read(known, name, bars.ends_us, bars.ends_us[:, None])[:, 0]
        return PathHistory(
            BarSeries(bars.ends_us, bars.values, bars.bars_before),
            np.hstack([past, bars.covariates]),
            lambda times_us: next_targets(grid, params[name].skips, settings.steps, times_us)[1],
            season.bars if season else 0,
            partial(inputs.read, known, name) if inputs.count else None,
        )

    histories = {name: history_of(name) for name in params}
    lookback = settings.path_lookback(layout)
    return fit_paths(histories, grid, layout.layers.step, settings.steps, inputs.count, lookback, seed, comm)


class PathBatch(NamedTuple):
    """The paths of some closes."""

    starts_us: np.ndarray
    """(closes, steps): the starts of the bars that are forecast."""
    quantiles: np.ndarray
    """(closes, levels, steps)"""
    mean: np.ndarray
    """(closes, steps)"""


class PathBuilder:
    """Runs a model's path forecaster on closes, and writes its results as records' fields."""

    def __init__(self, model: ForecastModel, paths: PathModel, layout: Layout) -> None:
        self._grid = grid_of(layout)
        self._inputs = _KnownInputs(layout)
        self._steps = paths.steps
        self._lookback = paths.lookback
        self._serves_as = next(iter(model.series)) if model.serves_any else None

        tail = round((1 - model.coverage) / 2, 12)
        bounds = (tail, 0.5, round(1 - tail, 12))
        levels = sorted({*model.quantiles, *bounds})
        self._lower, self._median, self._upper = map(levels.index, bounds)
        self._asked = {repr(level): levels.index(level) for level in model.quantiles}
        self._forecaster = PathForecaster(paths, self._grid, levels)

        self._usual_skips = _usual_skips([each.habits for each in model.series.values()])
        self._unusual_skips = {
            name: each.habits.skips
            for name, each in model.series.items()
            if not np.array_equal(each.habits.skips, self._usual_skips)
        }

    def predict(
        self, bars: TargetBars, closes: np.ndarray, names: Sequence[str], states: Sequence[PathState], known: KnownLog
    ) -> PathBatch:
        """Returns the path of each close, after its series' state has learnt from the bar that closed."""
        times_us = bars.ends_us[closes]
        starts_us, ends_us = self._targets(times_us, names)
        ahead = self._inputs.read(known, names, times_us, ends_us)
        if self._inputs.count:
            given = self._with_past_inputs(bars, closes, names, known, ends_us, ahead)
        else:
            given = PathInputs(bars, bars.covariates, closes, ends_us, ahead)
        fitted_names = [self._serves_as] * len(names) if self._serves_as else names
        return PathBatch(starts_us, *self._forecaster.predict(given, fitted_names, states))

    def first_step(self, batch: PathBatch) -> np.ndarray:
        """Returns (closes, 3): the lower end of each first step's range, its median, and the upper end."""
        return batch.quantiles[:, [self._lower, self._median, self._upper], 0]

    def move_first_step(self, batch: PathBatch, wanted: np.ndarray) -> None:
        """Makes `first_step` equal `wanted`. The other quantiles and the mean move with it, and keep their order."""
        # Copied, as numba would compile once for the view of a single close, and again for that of several.
        quantiles = batch.quantiles[:, :, 0].copy()
        means = batch.mean[:, 0].copy()
        _move_first_step(quantiles, means, self._lower, self._median, self._upper, wanted)
        batch.quantiles[:, :, 0] = quantiles
        batch.mean[:, 0] = means

    def fields(self, batch: PathBatch) -> list[dict[str, Any]]:
        """Returns the `path` field of each close's record."""
        return [
            {
                "target_time": _target_times(starts_us.tobytes())[:],
                "value": levels[self._median][:],
                "lower": levels[self._lower][:],
                "upper": levels[self._upper][:],
                "mean": mean,
                "quantiles": {label: levels[index] for label, index in self._asked.items()},
            }
            for starts_us, levels, mean in zip(
                batch.starts_us, batch.quantiles.tolist(), batch.mean.tolist(), strict=True
            )
        ]

    def _targets(self, times_us: np.ndarray, names: Sequence[str]) -> np.ndarray:
        targets_us = next_targets(self._grid, self._usual_skips, self._steps, times_us)
        for row, name in enumerate(names if self._unusual_skips else ()):
            if (skips := self._unusual_skips.get(name)) is not None:
                targets_us[:, [row]] = next_targets(self._grid, skips, self._steps, times_us[[row]])
        return targets_us

    def _with_past_inputs(
        self,
        bars: TargetBars,
        closes: np.ndarray,
        names: Sequence[str],
        known: KnownLog,
        targets_us: np.ndarray,
        ahead: np.ndarray,
    ) -> PathInputs:
        """Gives each close a lookback of its own, as the inputs of a past bar may be revised between two closes."""
        lookbacks = _own_lookbacks(bars, closes, self._lookback)
        past = self._inputs.read(known, names, bars.ends_us[closes], lookbacks.ends_us.reshape(len(closes), -1))
        inputs = past.reshape(len(lookbacks), -1)
        if lookbacks.covariates.size:
            inputs = np.hstack([inputs, lookbacks.covariates])
        return PathInputs(lookbacks, inputs, np.arange(1, len(closes) + 1) * self._lookback - 1, targets_us, ahead)


@kernel
def _move_first_step(
    quantiles: np.ndarray, means: np.ndarray, lower: int, median: int, upper: int, wanted: np.ndarray
) -> None:
    """Quantiles within the range keep their share of its side, and those beyond it their distance from its end."""
    for close in range(len(wanted)):
        first = quantiles[close]
        old_lower = first[lower]
        old_median = first[median]
        old_upper = first[upper]
        new_median = wanted[close, 1]
        floor = 0.0 if first[0] >= 0 and wanted[close, 0] >= 0 else -np.inf
        means[close] = max(means[close] + (new_median - old_median), floor)
        for level in range(len(first)):
            old_end = old_lower if level < median else old_upper
            new_end = wanted[close, 0 if level < median else 2]
            if lower < level < upper:
                share = (first[level] - old_median) / (old_end - old_median) if old_end != old_median else 0.0
                moved = new_median + share * (new_end - new_median)
                first[level] = min(max(moved, min(new_end, new_median)), max(new_end, new_median))
            else:
                first[level] = max(new_end + (first[level] - old_end), floor)
        first[median] = new_median
