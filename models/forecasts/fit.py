"""Fits twice: on all bars, and without the latest, so that the ensemble can learn on what its members never saw."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from pydantic import BaseModel

from ...schemas.library.forecasts import EnsembleParams, Forecaster, ForecastModel, SeriesParams, SharedModels
from ...schemas.settings import Evolution, Forecasting, Layout
from ..bars.grid import grid_of
from ..bars.windows import BarSeries
from ..history import latest, replace_outliers, series_of
from ..parallel import Communicator
from ..task import FitInput, FitOutput
from .gep import autocorrelations
from .members import fit_shared_members
from .series_params import despike_series, fit_series_params
from .smoothing import FEWEST_CYCLES
from .task import ForecastTask

FEWEST_BARS = 12
_MOST_BARS = 30_000
_MOST_TRIAL_BARS = 1500
_FEWEST_TRIAL_BARS = 150
_TRIAL_BUDGET = 100_000
_TRIAL_RUNS_IN = 3  # the first fit only shows the ensemble how good formulas are, so it has one run in so many

Fitted = TypeVar("Fitted", bound=BaseModel)


class _Twice(BaseModel):
    whole: SeriesParams
    earlier: SeriesParams


def fit(given: FitInput) -> FitOutput:
    """Fits the forecasts task."""
    settings, evolution = given.settings
    series = series_of(given.history, given.layout, settings.forecast_of)
    return FitOutput(
        fit_series(series, not given.history.named, given.layout, settings, evolution, given.seed, given.comm)
    )


def fit_series(
    given: dict[str, BarSeries],
    serves_any: bool,
    layout: Layout,
    settings: Forecasting,
    evolution: Evolution,
    seed: int,
    team: Communicator,
) -> ForecastModel:
    names = [name for name, line in given.items() if len(line) >= FEWEST_BARS]
    step = layout.layers.step
    grid = grid_of(layout)
    lines = [replace_outliers(latest(given[name], _MOST_BARS), grid) for name in names]
    most = int(np.clip(_TRIAL_BUDGET // max(len(lines), 1), _FEWEST_TRIAL_BARS, _MOST_TRIAL_BARS))
    earlier = [line[: len(line) - min(len(line) // 4, most)] for line in lines]
    lenders, borrowed = _choose_lenders(lines, settings.forecast_models)

    def learn(row: int) -> _Twice:
        whole = fit_series_params(lines[row], grid, step, layout.trail, settings.season)
        season = whole.season.bars if whole.season else settings.season
        first = fit_series_params(earlier[row], grid, step, layout.trail, season, search=False)
        if len(earlier[row]) < FEWEST_CYCLES * whole.smoothing.period:
            # Without its season, the ensemble would learn to shun the member that suits a short history best.
            first = first.model_copy(update={"smoothing": whole.smoothing})
        return _Twice(whole=whole, earlier=first)

    team.progress.stage("finding seasons and autoregressions")
    habits = _spread(team, _Twice, learn, len(lines))

    trial_methods = list[SharedModels]()
    methods = list[SharedModels]()
    quicker = evolution.model_copy(update={"gep_runs": -(-evolution.gep_runs // _TRIAL_RUNS_IN)})
    for row in lenders:
        team.progress.stage(f"evolving formulas and grey orders, {len(methods) + 1} of {len(lenders)}")
        line = despike_series(lines[row], grid, habits[row].whole)
        first = fit_shared_members(
            names[row], line[: len(earlier[row])], habits[row].earlier, grid, quicker, seed, team.parallel_map, None
        )
        trial_methods.append(first)
        methods.append(
            fit_shared_members(
                names[row], line, habits[row].whole, grid, evolution, seed, team.parallel_map, first.grey
            )
        )

    def model(
        own: list[SeriesParams], lent: list[SharedModels], learnt: Sequence[EnsembleParams | None]
    ) -> ForecastModel:
        return ForecastModel(
            of=settings.forecast_of,
            coverage=settings.coverage,
            series={
                name: Forecaster(habits=own[row], methods=borrowed[row], learnt=learnt[row])
                for row, name in enumerate(names)
            },
            too_short=sorted(given.keys() - set(names)),
            serves_any=serves_any,
            methods=lent,
        )

    trial = ForecastTask(model([each.earlier for each in habits], trial_methods, [None] * len(names)), layout)

    def teach(row: int) -> EnsembleParams:
        closes = np.arange(len(earlier[row]) - 1, len(lines[row]))
        return trial.teach(despike_series(lines[row], grid, habits[row].whole), closes, names[row])

    team.progress.stage("teaching the ensemble")
    return model([each.whole for each in habits], methods, _spread(team, EnsembleParams, teach, len(lines)))


def _spread(team: Communicator, kind: type[Fitted], task: Callable[[int], Fitted], count: int) -> list[Fitted]:
    written = team.parallel_map(lambda row: np.frombuffer(task(row).model_dump_json().encode(), np.uint8), count)
    return [kind.model_validate_json(each.tobytes()) for each in written]


def _choose_lenders(lines: list[BarSeries], most: int) -> tuple[list[int], list[int]]:
    """The longest series, then those least like any chosen, by autocorrelation. And which each series is most like."""
    if len(lines) <= most:
        return list(range(len(lines))), list(range(len(lines)))
    lengths = np.array([len(line) for line in lines])
    shapes = np.nan_to_num(
        [np.r_[autocorrelations(line.values, 10), autocorrelations(np.diff(line.values), 10)] for line in lines]
    )
    lenders = [int(lengths.argmax())]
    apart = []
    wanted = lengths >= np.median(lengths) / 2
    while True:
        apart.append(np.square(shapes - shapes[lenders[-1]]).sum(axis=1))
        farthest = np.min(apart, axis=0) * wanted
        if len(lenders) == most or not farthest.any():
            return lenders, np.argmin(apart, axis=0).tolist()
        lenders.append(int(farthest.argmax()))
