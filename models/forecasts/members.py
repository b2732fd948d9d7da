"""The members that one series lends to those like it: grey, evolved, and the DTW neighbours."""

import hashlib

import numpy as np

from ...schemas.library.forecasts import Habits, Methods
from ...schemas.library.grey import LONGEST_WINDOW
from ...schemas.settings import Evolution
from ...schemas.settings.forecasting import LOOK_BACK
from ...schemas.spans import DAY_US, HOUR_US
from ..bars.grid import Grid, numbers_of
from ..gep import WINDOW, Evaluator, evolve
from ..grey import Grey, fit_grey
from ..seasons import factors
from ..spread import Spread
from ..windows.lines import Line
from .continuations import MOST_WINDOWS, Continuations
from .outlook import Outlook
from .reading import Readings


def _hours(grid: Grid, numbers: np.ndarray, rows: int) -> np.ndarray:
    """Each bar's row of the grey scores."""
    return numbers * grid.step_us // HOUR_US % rows


def fit_methods(
    series: str, line: Line, habits: Habits, grid: Grid, evolution: Evolution, seed: int, spread: Spread
) -> Methods:
    numbers, breaks = numbers_of(grid, line.ends_us - 1), np.flatnonzero(line.reach == 0)
    adjusted = np.insert(line.values / factors(habits.season, numbers), breaks, np.nan)
    recent, rows = line[-MOST_WINDOWS - LOOK_BACK :], 24 if grid.step_us < DAY_US else 1
    return Methods(
        series=series,
        grey=fit_grey(adjusted, np.insert(_hours(grid, numbers, rows), breaks, 0), spread, rows),
        formulas=evolve(np.insert(line.values / habits.unit, breaks, np.nan), evolution, seed, spread),
        past=(recent.values - habits.level) / habits.unit,
        origins=LOOK_BACK - 1 + np.flatnonzero(recent.reach[LOOK_BACK:] >= LOOK_BACK),
    )


class Members:
    def __init__(self, methods: Methods, grid: Grid) -> None:
        self._grid, self._grey, self._scores = grid, Grey(methods.grey), methods.grey.scores
        self._checksum = hashlib.sha256(methods.grey.orders.tobytes() + self._scores.tobytes()).hexdigest()[:16]
        self._formulas = Evaluator(methods.formulas) if methods.formulas else None
        self._continuations = Continuations(methods.past, methods.origins)

    def forecast(self, readings: Readings, outlooks: list[Outlook]) -> np.ndarray:
        """(closes, MEMBERS), with NaN where one cannot say."""
        windows, level, unit = readings.windows, readings.level[:, None], readings.unit[:, None]
        last = windows[:, -1]
        grey = self._step_grey(readings, outlooks) * readings.factor
        gep = self._formulas.forecast(windows[:, -WINDOW:] / unit) * readings.unit if self._formulas else last * np.nan
        neighbours = last + self._continuations.moves((windows - level) / unit) * readings.unit
        return np.array([last, readings.season_ago, readings.regressed, grey, gep, neighbours]).T

    def _step_grey(self, readings: Readings, outlooks: list[Outlook]) -> np.ndarray:
        """Scores that belong to other candidates start again from the model's."""
        seat_of = {outlook: seat for seat, outlook in enumerate(dict.fromkeys(outlooks))}
        scores = np.array([each.scores if each.candidates == self._checksum else self._scores for each in seat_of])
        hours = _hours(self._grid, readings.numbers, len(self._scores))
        windows = readings.adjusted[:, -LONGEST_WINDOW - 1 :]
        forecasts = self._grey.step(
            scores, np.array([seat_of[each] for each in outlooks]), windows, hours[:, 0], hours[:, 1]
        )
        for outlook, changed in zip(seat_of, scores, strict=True):
            outlook.candidates, outlook.scores = self._checksum, changed.copy()
        return forecasts
