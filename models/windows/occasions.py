"""What is known of a series at the close of a B bar."""

from dataclasses import dataclass

import numpy as np

from ..bars.batches import CLOSE, Table
from .trails import Trails


@dataclass(frozen=True)
class Occasions(Table):
    """One row for each B bar that closed. Windows end with their newest point, and are NaN before their oldest."""

    series: np.ndarray
    time_us: np.ndarray
    """The end of the bar."""
    age: np.ndarray
    """How many B bars the series has had since its windows last started afresh, this one included."""
    depth: np.ndarray
    """How many points the granularity with the fewest has had since then."""
    bar: np.ndarray
    """(occasions, 6): the B bar, in the columns of `Bars.values`."""
    points: np.ndarray
    """(occasions, scales, points, channels)"""
    closes: np.ndarray
    """(occasions, 2, points): the last values of the latest B bars, and of the latest C bars."""
    ends_us: np.ndarray
    """(occasions, 2, points): when those bars ended."""
    recalled: np.ndarray
    """(occasions, lags): the last value as it stood each of the asked lengths of time ago. NaN if there was none."""
    trail_ends_us: np.ndarray
    trail_values: np.ndarray

    @property
    def trails(self) -> Trails:
        """As long as was asked for."""
        return Trails(self.trail_ends_us, self.trail_values)

    @property
    def reference(self) -> np.ndarray:
        return self.bar[:, CLOSE]
