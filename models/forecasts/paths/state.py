"""What is kept of one series' paths between closes: how far to stretch each band's range, and forecasts to score.

The stretch follows the pinball loss of the 10% and 90% quantiles by gradient descent, which is quantile tracking
(Angelopoulos, Candès and Tibshirani, 2023). It rests only where a tenth of the bars fall outside on each side.
"""

import math
from collections.abc import Sequence

import numpy as np
from river import optim

from ....schemas.library.paths import LEVELS
from ...jit import kernel
from .bands import Bands
from .calibration import LOWER, UPPER

PENDING = 3
"""How many forecasts of each band wait to be scored. More would add little, as neighbouring errors are much alike."""

_RATE = 0.02
_SHARED = 0.15  # how much of a band's lesson the others take
_NARROWEST = math.log(0.5)
_WIDEST = math.log(10)

# The columns of a band's row. A target's time is kept in milliseconds, which float64 holds exactly.
_STRETCHES = 0
_TARGETS = 2
_BOUNDS = _TARGETS + PENDING
_COLUMNS = _BOUNDS + 2 * PENDING
_HEADER = 2

_loss = optim.losses.Quantile(np.tile([LEVELS[LOWER], LEVELS[UPPER]], PENDING))  # type: ignore[arg-type]
_optimizer = optim.SGD(_RATE)


class PathState:
    """One series' state. It outlives a library, but not a change in the number of steps."""

    def __init__(self, saved: bytes = b"") -> None:
        self._adopt(np.frombuffer(saved, "<f8").copy() if saved else np.zeros(_HEADER))

    def _adopt(self, numbers: np.ndarray) -> None:
        self.numbers = numbers
        """The steps, whether the series has been negative, and a row for each band."""
        self.table = numbers[_HEADER:].reshape(-1, _COLUMNS)

    def __bytes__(self) -> bytes:
        return self.numbers.astype("<f8", copy=False).tobytes()

    def conform(self, bands: Bands) -> None:
        """Starts afresh if it was kept for other steps."""
        if self.numbers[0] != len(bands.share) or len(self.table) != len(bands.first):
            numbers = np.zeros(_HEADER + len(bands.first) * _COLUMNS)
            numbers[0] = len(bands.share)
            numbers[1] = self.numbers[1]
            self._adopt(numbers)
            self.table[:, _TARGETS:_BOUNDS] = -np.inf


def learn_together(states: Sequence[PathState], bands: Bands, times_us: np.ndarray, actual: np.ndarray) -> None:
    """Scores the forecasts that were waiting for the bar that each series has closed. No series may come twice."""
    for state in states:
        state.conform(bands)
    tables = np.array([state.table for state in states])
    gradients = np.zeros((*tables.shape[:2], 2))
    _gather(tables, times_us, _loss.gradient(actual[:, None, None], tables[..., _BOUNDS:]), gradients)
    _optimizer.step(tables[..., _STRETCHES:_TARGETS], gradients)
    for state, table in zip(states, tables, strict=True):
        state.table[:] = table


@kernel
def _gather(tables: np.ndarray, times_us: np.ndarray, slopes: np.ndarray, gradients: np.ndarray) -> None:
    """Turns the slopes of the bounds that are due into the gradients of each series' stretches."""
    for series in range(len(tables)):
        table = tables[series]
        for band in range(len(table)):
            for slot in range(PENDING):
                is_due = table[band, _TARGETS + slot] == times_us[series] // 1000
                for side in range(2):
                    if is_due and math.isfinite(table[band, _BOUNDS + 2 * slot + side]):
                        slope = slopes[series, band, 2 * slot + side] * (1 if side else -1)
                        for other in range(len(table)):
                            gradients[series, other, side] += slope if other == band else _SHARED * slope


@kernel
def stretch_of(table: np.ndarray, band: int, side: int) -> float:
    """The stretch below the median (side 0) or above it. Keeps it within its limits."""
    table[band, _STRETCHES + side] = min(max(table[band, _STRETCHES + side], _NARROWEST), _WIDEST)
    return math.exp(table[band, _STRETCHES + side])


@kernel
def keep_pending(table: np.ndarray, band: int, time_us: int, target_us: int, lower: float, upper: float) -> None:
    """Keeps a range to be scored, if the band has room. A bound of NaN is not scored."""
    for slot in range(PENDING):
        if table[band, _TARGETS + slot] <= time_us // 1000:
            table[band, _TARGETS + slot] = target_us // 1000
            table[band, _BOUNDS + 2 * slot] = lower
            table[band, _BOUNDS + 2 * slot + 1] = upper
            return
