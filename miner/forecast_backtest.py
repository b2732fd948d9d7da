"""Follows a trial's libraries as a worker would, and scores their forecasts beside the last value and ARIMA."""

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
_MOST_BARS = 200_000


@dataclass(frozen=True)
class BacktestForecasts(ArrayTable):
    """Of one series."""

    ends_us: np.ndarray
    actual: np.ndarray
    ranges: np.ndarray
    """(bars, 2)"""
    values: np.ndarray
    """(bars, methods)"""


def backtest_forecasts(trial: BacktestRun, history: History) -> dict[str, BacktestForecasts]:
    """By series. Of a very large history, only a sample of them."""
    layout = trial.job.layout
    memory = KeyedState()
    found = {}
    grid = grid_of(layout)
    companions = [ForecastTask(model, layout) for each in trial.libraries if (model := each.companions.forecasts)]
    turns_us = [trial.split_us, *(library.last_mined_us for library in trial.libraries[1:]), END_OF_DATA_US]
    lines = list(series_of(history, layout, trial.job.settings(Forecasting).forecast_of).items())
    room = _MOST_BARS
    for index in np.random.default_rng(trial.job.mining.seed).permutation(len(lines)):
        name, line = lines[index]
        turns = np.searchsorted(line.ends_us[:-1], turns_us)
        starts = bar_starts(grid, line.ends_us - 1)
        parts = [
            _follow(companion, name, line, np.arange(first, stop), starts, memory)
            for companion, first, stop in zip(companions, turns, turns[1:], strict=False)
            if first < stop
        ]
        if parts and len(whole := BacktestForecasts.join(parts)):
            found[name] = whole
            room = room - len(whole)
        if room <= 0:
            break
    return found


def _follow(
    companion: ForecastTask, name: str, line: BarSeries, closes: np.ndarray, starts_us: np.ndarray, memory: KeyedState
) -> BacktestForecasts:
    """Leaves out the forecasts of bars that never came."""
    by_target = {
        each["target_time"]: each for each in companion.follow(line, closes, [name] * len(closes), memory).records
    }
    made = {close: record for close in closes.tolist() if (record := by_target.get(iso(int(starts_us[close + 1]))))}
    origins = np.array(list(made), np.int64)
    numbers = np.array(
        [
            (
                each["lower"],
                each["upper"],
                each["value"],
                *(each["members"].get(one, each["members"]["last"]) for one in MEMBERS),
            )
            for each in made.values()
        ]
    ).reshape(len(made), 3 + len(MEMBERS))
    (arima,) = Arima.fit(line.values[: closes[0] + 1]).forecasts(line.values, origins, 1)
    return BacktestForecasts(
        line.ends_us[origins + 1], line.values[origins + 1], numbers[:, :2], np.column_stack([numbers[:, 2:], arima])
    )


def score_forecasts(by_series: dict[str, BacktestForecasts], stated: float) -> ForecastFindings | None:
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
