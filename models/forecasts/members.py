"""The members that one series lends to those like it: grey, evolved, and the DTW neighbours."""

import hashlib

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
from .features import ForecastInputs
from .gep import WINDOW, FormulaEvaluator, evolve
from .grey import GreyForecaster, fit_grey
from .neighbours import MOST_WINDOWS, NeighbourForecaster
from .state import ForecastState

_GREY, _GEP, _NEIGHBOURS = map(MEMBERS.index, ("grey", "gep", "neighbours"))


@compiled
def _hours(step_us: int, numbers: np.ndarray, rows: int) -> np.ndarray:
    """Each bar's row of the grey scores."""
    hours = np.empty(len(numbers), np.int64)
    for bar, number in enumerate(numbers):
        hours[bar] = number * step_us // HOUR_US % rows
    return hours


def fit_shared_members(
    series: str,
    line: BarSeries,
    habits: SeriesParams,
    grid: Grid,
    evolution: Evolution,
    seed: int,
    spread: ParallelMap,
    grey: GreyModel | None,
) -> SharedModels:
    """A `grey` model that was fitted on most of these bars lends its orders and weights."""
    numbers = bar_numbers(grid, line.ends_us - 1)
    breaks = np.flatnonzero(line.bars_before == 0)
    adjusted = np.insert(line.values / seasonal_factors(habits.season, numbers), breaks, np.nan)
    recent = line[-MOST_WINDOWS - RECENT_BARS :]
    rows = 24 if grid.step_us < DAY_US else 1
    return SharedModels(
        series=series,
        grey=fit_grey(adjusted, np.insert(_hours(grid.step_us, numbers, rows), breaks, 0), spread, rows, grey),
        formulas=evolve(np.insert(line.values / habits.unit, breaks, np.nan), evolution, seed, spread),
        past=(recent.values - habits.level) / habits.unit,
        origins=RECENT_BARS - 1 + np.flatnonzero(recent.bars_before[RECENT_BARS:] >= RECENT_BARS),
    )


class SharedForecasters:
    def __init__(self, methods: SharedModels, grid: Grid) -> None:
        self._step_us = grid.step_us
        self._grey = GreyForecaster(methods.grey)
        self._scores = methods.grey.scores
        self._checksum = hashlib.sha256(methods.grey.orders.tobytes() + self._scores.tobytes()).hexdigest()[:16]
        self._formulas = FormulaEvaluator(methods.formulas) if methods.formulas else None
        self._continuations = NeighbourForecaster(methods.past, methods.origins)

    def forecast(self, readings: ForecastInputs, outlooks: list[ForecastState]) -> list[list[float]]:
        """(closes, MEMBERS), with NaN where one cannot say."""
        windows = readings.windows
        rows = readings.said.tolist()
        greys = self._step_grey(readings, outlooks)
        moves = self._continuations.moves(windows, readings.scales[:, 3])
        evolved = self._formulas.forecast(windows[:, -WINDOW:]) if self._formulas else np.full(len(rows), np.nan)
        columns = readings.scales.tolist(), greys.tolist(), evolved.tolist(), moves.tolist()
        for said, (factor, _, unit, _), grey, gep, move in zip(rows, *columns, strict=True):
            said[_GREY], said[_GEP], said[_NEIGHBOURS] = grey * factor, gep * unit, said[0] + move * unit
        return rows

    def _step_grey(self, readings: ForecastInputs, outlooks: list[ForecastState]) -> np.ndarray:
        """Scores that belong to other candidates start again from the model's."""
        hours = _hours(self._step_us, readings.clocks.ravel(), len(self._scores)).reshape(-1, 4)
        windows = readings.adjusted[:, -MAX_GREY_WINDOW - 1 :]
        seat_of = dict[ForecastState, int]()
        seats = np.array([seat_of.setdefault(outlook, len(seat_of)) for outlook in outlooks])
        for outlook in seat_of:
            if outlook.candidates != self._checksum:
                outlook.candidates = self._checksum
                outlook.scores = self._scores.copy()
        if len(seat_of) == 1:
            return self._grey.step(outlooks[0].scores[None], seats, windows, hours[:, 0], hours[:, 1])
        scores = np.array([outlook.scores for outlook in seat_of])
        forecasts = self._grey.step(scores, seats, windows, hours[:, 0], hours[:, 1])
        for outlook, changed in zip(seat_of, scores, strict=True):
            outlook.scores[:] = changed
        return forecasts
