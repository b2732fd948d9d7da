"""The costly members, which are fitted on one series and shared with those like it: grey, GEP and DTW neighbours."""

import hashlib
from collections.abc import Sequence

import numpy as np

from ...schemas.library.forecasts import MAX_GREY_WINDOW, GreyModel, SeriesParams, SharedModels
from ...schemas.records import MEMBERS
from ...schemas.settings import Evolution
from ...schemas.settings.tasks import RECENT_BARS
from ...schemas.time import DAY_US, HOUR_US
from ..bars.grid import Grid, bar_numbers
from ..bars.windows import BarSeries
from ..jit import compiled
from ..parallel import ParallelMap
from ..seasonality import seasonal_factors
from .features import CLOSED_NUMBER, LAST, SERIES_LEVEL, SERIES_UNIT, TARGET_FACTOR, TARGET_NUMBER, ForecastInputs
from .gep import WINDOW, FormulaEvaluator, evolve
from .grey import GreyForecaster, fit_grey
from .neighbours import MAX_WINDOWS, NeighbourForecaster
from .state import ForecastState

_GREY = MEMBERS.index("grey")
_GEP = MEMBERS.index("gep")
_NEIGHBOURS = MEMBERS.index("neighbours")
_WINDOWS_BESIDE_A_PATH = 1024  # the neighbours are the dearest member, and add little to a path model


@compiled
def _score_rows(step_us: int, numbers: np.ndarray, rows: int) -> np.ndarray:
    """Each bar's row of the grey scores."""
    hours = np.empty(len(numbers), np.int64)
    for bar, number in enumerate(numbers):
        hours[bar] = number * step_us // HOUR_US % rows
    return hours


def fit_shared_members(
    series: str,
    bars: BarSeries,
    params: SeriesParams,
    grid: Grid,
    evolution: Evolution,
    seed: int,
    parallel_map: ParallelMap,
    grey: GreyModel | None,
    has_path: bool,
) -> SharedModels:
    """Fits them on one series. If `grey` was fitted on most of these bars, its orders and weights are reused."""
    numbers = bar_numbers(grid, bars.ends_us - 1)
    breaks = np.flatnonzero(bars.bars_before == 0)
    adjusted = np.insert(bars.values / seasonal_factors(params.season, numbers), breaks, np.nan)
    recent = bars[-(_WINDOWS_BESIDE_A_PATH if has_path else MAX_WINDOWS) - RECENT_BARS :]
    rows = 24 if grid.step_us < DAY_US else 1
    return SharedModels(
        series=series,
        grey=fit_grey(
            adjusted, np.insert(_score_rows(grid.step_us, numbers, rows), breaks, 0), parallel_map, rows, grey
        ),
        formulas=evolve(np.insert(bars.values / params.unit, breaks, np.nan), evolution, seed, parallel_map),
        past=(recent.values - params.level) / params.unit,
        origins=RECENT_BARS - 1 + np.flatnonzero(recent.bars_before[RECENT_BARS:] >= RECENT_BARS),
    )


class SharedForecasters:
    """Runs one set of shared members."""

    def __init__(self, models: SharedModels, grid: Grid) -> None:
        self._step_us = grid.step_us
        self._grey = GreyForecaster(models.grey)
        self._scores = models.grey.scores
        self._checksum = hashlib.sha256(models.grey.orders.tobytes() + self._scores.tobytes()).hexdigest()[:16]
        self._formulas = FormulaEvaluator(models.formulas) if models.formulas else None
        self._neighbours = NeighbourForecaster(models.past, models.origins)

    def fill_in(self, inputs: ForecastInputs, states: Sequence[ForecastState], series: np.ndarray) -> None:
        """Fills in these members of `inputs.members`. They stay NaN where they lack the bars that they need.

        `series` has the index of each close's state.
        """
        members = inputs.members
        units = inputs.scales[:, SERIES_UNIT]
        members[:, _GREY] = self._step_grey(inputs, states, series) * inputs.scales[:, TARGET_FACTOR]
        moves = self._neighbours.moves(inputs.windows, inputs.scales[:, SERIES_LEVEL])
        members[:, _NEIGHBOURS] = members[:, LAST] + moves * units
        if self._formulas:
            members[:, _GEP] = self._formulas.forecast(inputs.windows[:, -WINDOW:]) * units

    def _step_grey(self, inputs: ForecastInputs, states: Sequence[ForecastState], series: np.ndarray) -> np.ndarray:
        """Updates the series' grey scores and forecasts. Scores that were learnt under another model start afresh."""
        hours = _score_rows(self._step_us, inputs.clocks.ravel(), len(self._scores)).reshape(-1, 4)
        closed_hours = hours[:, CLOSED_NUMBER]
        target_hours = hours[:, TARGET_NUMBER]
        windows = inputs.adjusted[:, -MAX_GREY_WINDOW - 1 :]
        for state in states:
            if state.grey_checksum != self._checksum:
                state.grey_checksum = self._checksum
                state.grey_scores = self._scores.copy()
        if len(states) == 1:
            return self._grey.step(states[0].grey_scores[None], series, windows, closed_hours, target_hours)
        scores = np.array([state.grey_scores for state in states])
        forecasts = self._grey.step(scores, series, windows, closed_hours, target_hours)
        for state, changed in zip(states, scores, strict=True):
            state.grey_scores[:] = changed
        return forecasts
