"""Runs a backtest's libraries as a worker would, and scores their forecasts beside the last value and ARIMA."""

from dataclasses import dataclass

import numpy as np

from ..models.bars.grid import bar_starts, grid_of
from ..models.bars.tables import ArrayTable
from ..models.bars.windows import BarSeries
from ..models.forecasts import ForecastTask
from ..models.forecasts.baselines import Arima
from ..models.history import History, series_of
from ..models.task import KeyedState
from ..schemas.backtest import ForecastError, ForecastFindings
from ..schemas.records import ENSEMBLE, MEMBERS
from ..schemas.settings import Forecasting
from ..schemas.time import END_OF_DATA_US, iso
from .walk_forward import BacktestRun

METHODS = (ENSEMBLE, *MEMBERS, "ARIMA")
_MAX_BARS = 200_000


@dataclass(frozen=True)
class BacktestForecasts(ArrayTable):
    """One series' forecasts, each beside the value that came."""

    ends_us: np.ndarray
    actual: np.ndarray
    ranges: np.ndarray
    """(bars, 2)"""
    values: np.ndarray
    """(bars, methods)"""


def backtest_forecasts(run: BacktestRun, history: History) -> dict[str, BacktestForecasts]:
    """Returns each series' forecasts over the tested period. Of a very large history, only a sample of the series."""
    layout = run.job.layout
    state = KeyedState()
    by_series = {}
    grid = grid_of(layout)
    tasks = [ForecastTask(model, layout) for each in run.libraries if (model := each.companions.forecasts)]
    refits_us = [run.split_us, *(library.last_mined_us for library in run.libraries[1:]), END_OF_DATA_US]
    series = list(series_of(history, layout, run.job.settings(Forecasting).forecast_of).items())
    bars_left = _MAX_BARS
    for index in np.random.default_rng(run.job.mining.seed).permutation(len(series)):
        name, bars = series[index]
        refits = np.searchsorted(bars.ends_us[:-1], refits_us)
        starts = bar_starts(grid, bars.ends_us - 1)
        parts = [
            _forecast_closes(task, name, bars, np.arange(first, stop), starts, state)
            for task, first, stop in zip(tasks, refits, refits[1:], strict=False)
            if first < stop
        ]
        if parts and len(whole := BacktestForecasts.join(parts)):
            by_series[name] = whole
            bars_left -= len(whole)
        if bars_left <= 0:
            break
    return by_series


def _forecast_closes(
    task: ForecastTask, name: str, bars: BarSeries, closes: np.ndarray, starts_us: np.ndarray, state: KeyedState
) -> BacktestForecasts:
    """Forecasts from these closes, leaving out the forecasts of bars that had no ticks."""
    by_target = {
        each["target_time"]: each for each in task.step_bars(bars, closes, [name] * len(closes), state).records
    }
    by_close = {close: record for close in closes.tolist() if (record := by_target.get(iso(int(starts_us[close + 1]))))}
    origins = np.array(list(by_close), np.int64)
    numbers = np.array(
        [
            (
                each["lower"],
                each["upper"],
                each["value"],
                *(each["members"].get(member, each["members"]["last"]) for member in MEMBERS),
            )
            for each in by_close.values()
        ]
    ).reshape(len(by_close), 3 + len(MEMBERS))
    (arima,) = Arima.fit(bars.values[: closes[0] + 1]).forecasts(bars.values, origins, 1)
    return BacktestForecasts(
        bars.ends_us[origins + 1], bars.values[origins + 1], numbers[:, :2], np.column_stack([numbers[:, 2:], arima])
    )


def score_forecasts(by_series: dict[str, BacktestForecasts], stated: float) -> ForecastFindings | None:
    """Returns each method's error and the ranges' coverage, or None if there were no forecasts."""
    if not by_series:
        return None
    whole = BacktestForecasts.join(list(by_series.values()))
    last = METHODS.index("last")
    errors = np.array([np.abs(each.values - each.actual[:, None]).mean(axis=0) for each in by_series.values()])
    sizes = np.array([len(each) for each in by_series.values()])
    moved = errors[:, last] > 0
    relative = (
        np.average(errors[moved] / errors[moved, last, None], 0, sizes[moved]) if moved.any() else [None] * len(METHODS)
    )
    return ForecastFindings(
        bars=len(whole),
        stated=stated,
        covered=np.mean((whole.ranges[:, 0] <= whole.actual) & (whole.actual <= whole.ranges[:, 1])),
        mean_width=np.diff(whole.ranges).mean(),
        methods=[
            ForecastError(name=name, mean_error=error, against_last=ratio)
            for name, error, ratio in zip(METHODS, np.average(errors, 0, sizes), relative, strict=True)
        ],
    )
