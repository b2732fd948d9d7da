"""Fits the forecast model.

The members are fitted twice: on all bars, and without the latest. The ensemble learns on those held-out bars.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...schemas.library.forecasts import EnsembleParams, Forecaster, ForecastModel, SeriesParams, SharedModels
from ...schemas.settings import Evolution, Forecasting, Layout
from ...schemas.time import DAY_US, WEEK_US, Span
from ..bars.grid import Grid, bar_numbers, grid_of
from ..bars.windows import BarSeries
from ..history import latest, replace_outliers
from ..known.log import KnownLog
from ..parallel import Communicator
from ..task import FitInput, FitOutput
from .closures import find_skips
from .gep import autocorrelations
from .members import fit_shared_members
from .multistep import TargetBars, fit_path_model, target_series
from .series_params import despike_series, fit_series_params
from .smoothing import MIN_CYCLES
from .task import ForecastTask

MIN_BARS = 12
_MAX_BARS = 30_000
_MAX_HOLDOUT_BARS = 1500
_MIN_HOLDOUT_BARS = 150
_HOLDOUT_BARS_IN_ALL = 100_000
# A path model learns from all the bars of all series. Beside it, the one-step members of many series learn from fewer.
_MANY_SERIES = 100
_QUICK_BARS_IN_ALL = 2_000_000
_MIN_QUICK_BARS = 1500
_MIN_QUICK_HOLDOUT_BARS = 100
_NEGLIGIBLE_HOLDOUT = 0.05  # of a series' bars. With many series, so few more are not worth a second fit
_GEP_RUNS_DIVISOR = 3  # the first fit only shows the ensemble how good formulas are, so it makes fewer runs


class _TwoFits(NamedTuple):
    """One series' parameters, from all its bars and from those before the holdout."""

    whole: SeriesParams
    training: SeriesParams


def fit(given: FitInput) -> FitOutput:
    """Fits the forecasts task."""
    settings, evolution = given.settings
    history = given.history
    series = target_series(history, given.layout, settings.forecast_of, settings.has_path(given.layout))
    return FitOutput(
        fit_series(series, history.known, not history.named, given.layout, settings, evolution, given.seed, given.comm)
    )


def fit_series(
    by_name: dict[str, TargetBars],
    known: KnownLog,
    serves_any: bool,
    layout: Layout,
    settings: Forecasting,
    evolution: Evolution,
    seed: int,
    comm: Communicator,
) -> ForecastModel:
    """Fits a model on each series' bars. With `serves_any`, the one series stands for a series of any name."""
    names = [name for name, bars in by_name.items() if len(bars) >= MIN_BARS]
    step = layout.layers.step
    grid = grid_of(layout)
    series = [replace_outliers(latest(by_name[name], _MAX_BARS), grid) for name in names]
    has_path = settings.has_path(layout)
    is_many = len(series) > _MANY_SERIES
    fewest = _MIN_QUICK_HOLDOUT_BARS if is_many and has_path else _MIN_HOLDOUT_BARS
    holdout = int(np.clip(_HOLDOUT_BARS_IN_ALL // max(len(series), 1), fewest, _MAX_HOLDOUT_BARS))
    training = [bars[: len(bars) - min(len(bars) // 4, holdout)] for bars in series]
    representatives, shared_index = _choose_representatives(series, settings.forecast_models)

    def fit_params(row: int) -> _TwoFits:
        if is_many and len(training[row]) >= _MIN_QUICK_BARS:
            most = max(_QUICK_BARS_IN_ALL // len(series), _MIN_QUICK_BARS) if has_path else _MAX_BARS
            if has_path or holdout <= _NEGLIGIBLE_HOLDOUT * len(series[row]):
                return _fit_once(series[row], latest(training[row], most), grid, layout, settings)
        whole = fit_series_params(series[row], grid, step, layout.trail, settings.season)
        season = whole.season.bars if whole.season else settings.season
        first = fit_series_params(training[row], grid, step, layout.trail, season, search=False)
        if len(training[row]) < MIN_CYCLES * whole.smoothing.period:
            # Without its season, the ensemble would learn to avoid the member that suits a short history best.
            first = first.model_copy(update={"smoothing": whole.smoothing})
        return _TwoFits(whole, first)

    comm.progress.stage("finding seasons and autoregressions")
    params = comm.parallel_map(fit_params, len(series))

    training_shared = list[SharedModels]()
    whole_shared = list[SharedModels]()
    quicker = evolution.model_copy(update={"gep_runs": -(-evolution.gep_runs // _GEP_RUNS_DIVISOR)})
    for row in representatives:
        comm.progress.stage(f"evolving formulas and grey orders, {len(whole_shared) + 1} of {len(representatives)}")
        bars = despike_series(series[row], grid, params[row].whole)
        earlier = bars[: len(training[row])]
        first = fit_shared_members(
            names[row], earlier, params[row].training, grid, quicker, seed, comm.parallel_map, None, has_path
        )
        whole = fit_shared_members(
            names[row], bars, params[row].whole, grid, evolution, seed, comm.parallel_map, first.grey, has_path
        )
        training_shared.append(first)
        whole_shared.append(whole)

    paths = None
    if names and has_path:
        own_params = {name: each.whole for name, each in zip(names, params, strict=True)}
        paths = fit_path_model(by_name, own_params, known, layout, settings, seed, comm)

    def assemble(
        own: list[SeriesParams], shared: list[SharedModels], ensembles: Sequence[EnsembleParams | None], with_path: bool
    ) -> ForecastModel:
        return ForecastModel(
            of=settings.forecast_of,
            coverage=settings.coverage,
            series={
                name: Forecaster(habits=own[row], methods=shared_index[row], learnt=ensembles[row])
                for row, name in enumerate(names)
            },
            too_short=sorted(by_name.keys() - set(names)),
            serves_any=serves_any,
            methods=shared,
            paths=paths if with_path else None,
            quantiles=settings.path_quantiles if paths and with_path else (),
        )

    # The path model has seen the holdout, so it normally joins the ensemble later. But where it alone reads known
    # inputs, it may be far the best member, and an ensemble that had not learnt that would start badly.
    untaught = assemble([each.training for each in params], training_shared, [None] * len(names), bool(layout.known))
    task = ForecastTask(untaught, layout)

    def fit_ensemble(row: int) -> EnsembleParams:
        closes = np.arange(len(training[row]) - 1, len(series[row]))
        clean = despike_series(series[row], grid, params[row].whole)
        bars = TargetBars(clean.ends_us, clean.values, clean.bars_before, by_name[names[row]].covariates[-len(clean) :])
        return task.fit_ensemble(bars, closes, names[row], known)

    comm.progress.stage("teaching the ensemble")
    ensembles = comm.parallel_map(fit_ensemble, len(series))
    return assemble([each.whole for each in params], whole_shared, ensembles, with_path=True)


def _fit_once(bars: BarSeries, recent: BarSeries, grid: Grid, layout: Layout, settings: Forecasting) -> _TwoFits:
    """Fits on some `recent` bars before the holdout, and takes only the closed hours and the sign from all bars."""
    step = layout.layers.step
    first = fit_series_params(recent, grid, step, layout.trail, settings.season)
    numbers = bar_numbers(grid, bars.ends_us - 1)
    from_all_bars = {
        "skips": find_skips(numbers, Span(DAY_US).count_of(step), Span(WEEK_US).count_of(step)),
        "never_negative": bool(bars.values.min() >= 0),
    }
    first = first.model_copy(update=from_all_bars)
    return _TwoFits(first.model_copy(update={"until_us": int(bars.ends_us[-1])}), first)


def _choose_representatives(series: list[BarSeries], limit: int) -> tuple[list[int], list[int]]:
    """Chooses the series on which the shared members are fitted, and returns them with each series' nearest.

    The longest comes first, and then those least like any chosen, by autocorrelation.
    """
    if len(series) <= limit:
        return list(range(len(series))), list(range(len(series)))
    lengths = np.array([len(bars) for bars in series])
    shapes = np.nan_to_num(
        [np.r_[autocorrelations(bars.values, 10), autocorrelations(np.diff(bars.values), 10)] for bars in series]
    )
    chosen = [int(lengths.argmax())]
    distances = []
    is_long_enough = lengths >= np.median(lengths) / 2
    while True:
        distances.append(np.square(shapes - shapes[chosen[-1]]).sum(axis=1))
        to_nearest = np.min(distances, axis=0) * is_long_enough
        if len(chosen) == limit or not to_nearest.any():
            return chosen, np.argmin(distances, axis=0).tolist()
        chosen.append(int(to_nearest.argmax()))
