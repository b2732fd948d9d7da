"""The latest raw B bars of a series, as they stood at a B close."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..bars.batches import Table
from ..bars.grid import Grid, starts_of

WEIGHT, LAST, FIRST_CHANNEL = range(3)
"""The columns of a kept bar: the target's count and last value, then its mean and each covariate."""


@dataclass(frozen=True)
class Trails(Table):
    """A row for each close, ending with the bar that closed. Bars without ticks of the target are left out."""

    ends_us: np.ndarray
    """(closes, bars). 0 where `values` has no bar."""
    values: np.ndarray
    """(closes, bars, 3 + covariates). NaN before a series began or started afresh, and for a silent covariate."""

    @property
    def time_us(self) -> np.ndarray:
        return self.ends_us[:, -1]

    def latest(self, bars: int) -> Self:
        return type(self)(self.ends_us[:, -bars:], self.values[:, -bars:])

    def starts_us(self, grid: Grid) -> np.ndarray:
        """A bar follows a gap if its start is not the end of the one before."""
        return starts_of(grid, self.ends_us.ravel() - 1).reshape(self.ends_us.shape)
