"""Runs a backtest's libraries as a worker would, and scores their forecasts beside simpler methods."""

from dataclasses import dataclass, field

import numpy as np

from ..models.bars.grid import grid_of
from ..models.bars.tables import ArrayTable
from ..models.forecasts import ForecastTask
from ..models.forecasts.baselines import Arima
from ..models.forecasts.multistep import TargetBars, target_series
from ..models.history import History
from ..models.seasonality import calendar_periods
from ..models.task import KeyedState
from ..schemas.backtest import ForecastError, ForecastFindings
from ..schemas.library.forecasts import ForecastModel
from ..schemas.records import ENSEMBLE, MEMBERS, PATH_MEMBER
from ..schemas.settings import Forecasting
from ..schemas.time import END_OF_DATA_US, Span
from .forecast_scoring import NO_BAR, MatchedForecasts, StepTotals, match_records, score_steps, seasonal_naive
from .walk_forward import BacktestRun

_MAX_BARS = 200_000
_MAX_STEPS = 2_000_000  # of all paths together
_STEPS_AT_ONCE = 100_000
_FAN_PATHS = 4
_FEWEST_FAN_BARS = 60


@dataclass(frozen=True)
class BacktestForecasts(ArrayTable):
    """One series' forecasts of the next bar, each beside the value that came."""

    ends_us: np.ndarray
    actual: np.ndarray
    ranges: np.ndarray
    """(bars, 2)"""
    values: np.ndarray
    """(bars, methods)"""


@dataclass
class ForecastRun:
    """The forecasts of a backtest."""

    methods: tuple[str, ...]
    """The columns of `BacktestForecasts.values`."""
    by_series: dict[str, BacktestForecasts] = field(default_factory=dict)
    step_totals: list[StepTotals] = field(default_factory=list)
    """For each series, if there is more than one step."""
    fan: list[BacktestForecasts] = field(default_factory=list)
    """The last few paths of the first series that do not overlap, with a row for each step."""


def backtest_forecasts(run: BacktestRun, history: History) -> ForecastRun:
    """Forecasts each series over the tested period. Of a very large history, only a sample of the series."""
    layout = run.job.layout
    grid = grid_of(layout)
    settings = run.job.settings(Forecasting)
    has_path = settings.has_path(layout)
    members = (*MEMBERS, PATH_MEMBER) if has_path else MEMBERS
    models = [model for library in run.libraries if (model := library.companions.forecasts)]
    tasks = [ForecastTask(model, layout) for model in models]
    refits_us = [run.split_us, *(library.last_mined_us for library in run.libraries[1:]), END_OF_DATA_US]
    series = list(target_series(history, layout, settings.forecast_of, has_path).items())

    result = ForecastRun((ENSEMBLE, *members, "ARIMA"))
    bars_left = min(_MAX_BARS, _MAX_STEPS // settings.steps)
    for index in np.random.default_rng(run.job.mining.seed).permutation(len(series)):
        name, bars = series[index]
        refits = np.searchsorted(bars.ends_us[:-1], refits_us)
        state = KeyedState()
        totals = StepTotals(settings.steps)
        parts = []
        fan = []
        for model, task, first, stop in zip(models, tasks, refits, refits[1:], strict=False):
            arima = Arima.fit(bars.values[: first + 1])
            for closes in np.array_split(np.arange(first, stop), (stop - first) * task.steps // _STEPS_AT_ONCE + 1):
                if records := task.step_bars(bars, closes, [name] * len(closes), state, history.known).records:
                    matched = match_records(records, bars, closes, grid)
                    parts.append(_first_steps(matched, [each["members"] for each in records], members, bars, arima))
                    if task.steps > 1:
                        totals.add(
                            matched, seasonal_naive(matched, bars, grid, _period(model, name, layout.layers.step))
                        )
                        fan += _last_paths(matched, bars)
        if parts and len(whole := BacktestForecasts.join(parts)):
            result.by_series[name] = whole
            result.step_totals += [totals] if settings.steps > 1 else []
            result.fan = result.fan or fan[-_fan_paths(settings.steps) :]
            bars_left -= len(whole)
        if bars_left <= 0:
            break
    return result


def _period(model: ForecastModel, name: str, step: Span) -> int:
    """The season of the seasonal naive forecast: the series' own, or else the calendar's shortest."""
    season = model.series[name].habits.season if name in model.series else None
    return season.bars if season else min(calendar_periods(step), default=1)


def _first_steps(
    matched: MatchedForecasts,
    forecasts: list[dict[str, float]],
    members: tuple[str, ...],
    bars: TargetBars,
    arima: Arima,
) -> BacktestForecasts:
    """The forecasts of the bar that came next. A member that had none counts as the last value."""
    by_member = np.array([[each.get(member, each["last"]) for member in members] for each in forecasts])
    came_next = matched.targets[:, 0] == matched.closes + 1
    kept = matched[came_next]
    (by_arima,) = arima.forecasts(bars.values, kept.closes, 1)
    return BacktestForecasts(
        bars.ends_us[kept.closes + 1],
        kept.actual[:, 0],
        np.column_stack([kept.lower[:, 0], kept.upper[:, 0]]),
        np.column_stack([kept.value[:, 0], by_member[came_next], by_arima]),
    )


def _fan_paths(steps: int) -> int:
    return max(_FAN_PATHS, _FEWEST_FAN_BARS // steps)


def _last_paths(matched: MatchedForecasts, bars: TargetBars) -> list[BacktestForecasts]:
    """The latest paths that follow one another, without the steps whose bars had no ticks."""
    steps = matched.targets.shape[1]
    paths = []
    for row in range(len(matched) - steps, -1, -steps)[: _fan_paths(steps)][::-1]:
        path = matched[row]
        ranges = np.column_stack([path.lower, path.upper])
        every_step = BacktestForecasts(bars.ends_us[path.targets], path.actual, ranges, path.value[:, None])
        paths.append(every_step[path.targets != NO_BAR])
    return paths


def score_forecasts(run: ForecastRun, stated: float) -> ForecastFindings | None:
    """Returns each method's error and the ranges' coverage, or None if there were no forecasts."""
    by_series = run.by_series
    if not by_series:
        return None
    whole = BacktestForecasts.join(list(by_series.values()))
    last = run.methods.index("last")
    errors = np.array([np.abs(each.values - each.actual[:, None]).mean(axis=0) for each in by_series.values()])
    sizes = np.array([len(each) for each in by_series.values()])
    moved = errors[:, last] > 0
    relative = (
        np.average(errors[moved] / errors[moved, last, None], 0, sizes[moved])
        if moved.any()
        else [None] * len(run.methods)
    )
    return ForecastFindings(
        bars=len(whole),
        stated=stated,
        covered=np.mean((whole.ranges[:, 0] <= whole.actual) & (whole.actual <= whole.ranges[:, 1])),
        mean_width=np.diff(whole.ranges).mean(),
        methods=[
            ForecastError(name=name, mean_error=error, against_last=ratio)
            for name, error, ratio in zip(run.methods, np.average(errors, 0, sizes), relative, strict=True)
        ],
        by_step=tuple(score_steps(run.step_totals)) if run.step_totals else (),
    )
