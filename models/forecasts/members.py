"""The members that one series lends to those like it: grey, evolved, and the DTW neighbours."""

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
from .continuations import MOST_WINDOWS, Continuations
from .reading import Line, Readings


def score_rows(grid: Grid) -> int:
    return 24 if grid.step_us < DAY_US else 1


def _hours(grid: Grid, numbers: np.ndarray) -> np.ndarray:
    return numbers * (grid.step_us if grid.step_us < DAY_US else 0) // HOUR_US % 24


def fit_methods(
    series: str, line: Line, habits: Habits, grid: Grid, evolution: Evolution, seed: int, spread: Spread
) -> Methods:
    numbers, breaks = numbers_of(grid, line.ends_us - 1), np.flatnonzero(line.reach == 0)
    adjusted = np.insert(line.values / factors(habits.season, numbers), breaks, np.nan)
    recent = line[-MOST_WINDOWS - LOOK_BACK :]
    return Methods(
        series=series,
        grey=fit_grey(adjusted, np.insert(_hours(grid, numbers), breaks, 0), spread, score_rows(grid)),
        formulas=evolve(np.insert(line.values / habits.unit, breaks, np.nan), evolution, seed, spread),
        past=(recent.values - habits.level) / habits.unit,
        origins=LOOK_BACK - 1 + np.flatnonzero(recent.reach[LOOK_BACK:] >= LOOK_BACK),
    )


class Members:
    def __init__(self, methods: Methods, grid: Grid) -> None:
        self._grid, self._grey = grid, Grey(methods.grey)
        self._formulas = Evaluator(methods.formulas) if methods.formulas else None
        self._continuations = Continuations(methods.past, methods.origins)

    def forecast(self, readings: Readings, scales: np.ndarray, scores: np.ndarray, seats: np.ndarray) -> np.ndarray:
        """(closes, 3), NaN where a member cannot say. `scales` has each close's level and unit. See `Grey.step`."""
        windows, level, unit = readings.windows, scales[:, :1], scales[:, 1:]
        hours = _hours(self._grid, readings.number), _hours(self._grid, readings.target_number)
        said = np.empty((len(readings), 3))
        said[:, 0] = (
            self._grey.step(scores, seats, readings.adjusted[:, -LONGEST_WINDOW - 1 :], *hours) * readings.factor
        )
        said[:, 1] = self._formulas.forecast(windows[:, -WINDOW:] / unit) * unit[:, 0] if self._formulas else np.nan
        said[:, 2] = windows[:, -1] + self._continuations.moves((windows - level) / unit) * unit[:, 0]
        return said
