"""The members that one series lends to those like it: grey, evolved, and the DTW neighbours."""

import hashlib

import numpy as np

from ...schemas.forecasts import MEMBERS
from ...schemas.library.forecasts import Habits, Methods
from ...schemas.library.grey import LONGEST_WINDOW, GreyModel
from ...schemas.settings import Evolution
from ...schemas.settings.forecasting import LOOK_BACK
from ...schemas.spans import DAY_US, HOUR_US
from ..bars.grid import Grid, numbers_of
from ..gep import WINDOW, Evaluator, evolve
from ..grey import Grey, fit_grey
from ..kernels import compiled
from ..seasons import factors
from ..spread import Spread
from ..windows.lines import Line
from .continuations import MOST_WINDOWS, Continuations
from .outlook import Outlook
from .reading import Readings

_GREY, _GEP, _NEIGHBOURS = map(MEMBERS.index, ("grey", "gep", "neighbours"))


@compiled
def _hours(step_us: int, numbers: np.ndarray, rows: int) -> np.ndarray:
    """Each bar's row of the grey scores."""
    hours = np.empty(len(numbers), np.int64)
    for bar, number in enumerate(numbers):
        hours[bar] = number * step_us // HOUR_US % rows
    return hours


def fit_methods(
    series: str,
    line: Line,
    habits: Habits,
    grid: Grid,
    evolution: Evolution,
    seed: int,
    spread: Spread,
    grey: GreyModel | None,
) -> Methods:
    """A `grey` model that was fitted on most of these bars lends its orders and weights."""
    numbers, breaks = numbers_of(grid, line.ends_us - 1), np.flatnonzero(line.reach == 0)
    adjusted = np.insert(line.values / factors(habits.season, numbers), breaks, np.nan)
    recent, rows = line[-MOST_WINDOWS - LOOK_BACK :], 24 if grid.step_us < DAY_US else 1
    return Methods(
        series=series,
        grey=fit_grey(adjusted, np.insert(_hours(grid.step_us, numbers, rows), breaks, 0), spread, rows, grey),
        formulas=evolve(np.insert(line.values / habits.unit, breaks, np.nan), evolution, seed, spread),
        past=(recent.values - habits.level) / habits.unit,
        origins=LOOK_BACK - 1 + np.flatnonzero(recent.reach[LOOK_BACK:] >= LOOK_BACK),
    )


class Members:
    def __init__(self, methods: Methods, grid: Grid) -> None:
        self._step_us, self._grey, self._scores = grid.step_us, Grey(methods.grey), methods.grey.scores
        self._checksum = hashlib.sha256(methods.grey.orders.tobytes() + self._scores.tobytes()).hexdigest()[:16]
        self._formulas = Evaluator(methods.formulas) if methods.formulas else None
        self._continuations = Continuations(methods.past, methods.origins)

    def forecast(self, readings: Readings, outlooks: list[Outlook]) -> list[list[float]]:
        """(closes, MEMBERS), with NaN where one cannot say."""
        windows, rows = readings.windows, readings.said.tolist()
        greys, moves = self._step_grey(readings, outlooks), self._continuations.moves(windows, readings.scales[:, 3])
        evolved = self._formulas.forecast(windows[:, -WINDOW:]) if self._formulas else np.full(len(rows), np.nan)
        columns = readings.scales.tolist(), greys.tolist(), evolved.tolist(), moves.tolist()
        for said, (factor, _, unit, _), grey, gep, move in zip(rows, *columns, strict=True):
            said[_GREY], said[_GEP], said[_NEIGHBOURS] = grey * factor, gep * unit, said[0] + move * unit
        return rows

    def _step_grey(self, readings: Readings, outlooks: list[Outlook]) -> np.ndarray:
        """Scores that belong to other candidates start again from the model's."""
        hours = _hours(self._step_us, readings.clocks.ravel(), len(self._scores)).reshape(-1, 4)
        windows, seat_of = readings.adjusted[:, -LONGEST_WINDOW - 1 :], dict[Outlook, int]()
        seats = np.array([seat_of.setdefault(outlook, len(seat_of)) for outlook in outlooks])
        for outlook in seat_of:
            if outlook.candidates != self._checksum:
                outlook.candidates, outlook.scores = self._checksum, self._scores.copy()
        if len(seat_of) == 1:
            return self._grey.step(outlooks[0].scores[None], seats, windows, hours[:, 0], hours[:, 1])
        scores = np.array([outlook.scores for outlook in seat_of])
        forecasts = self._grey.step(scores, seats, windows, hours[:, 0], hours[:, 1])
        for outlook, changed in zip(seat_of, scores, strict=True):
            outlook.scores[:] = changed
        return forecasts
