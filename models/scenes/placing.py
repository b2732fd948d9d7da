"""Numbers bars by their times, so that those which are missing leave holes."""

import numpy as np

from ..bars.grid import Grid, bar_around
from ..kernels import kernel
from .heights import Clock


def clock_of(grid: Grid, ends_us: np.ndarray) -> Clock:
    clock = Clock(grid, np.ascontiguousarray(ends_us), np.empty(len(ends_us), np.int64))
    fill_places(*clock)
    return clock


@kernel
def fill_places(grid: Grid, ends_us: np.ndarray, places: np.ndarray) -> None:
    """The distance between two neighbours depends on them alone, so any run of a series gets the same distances."""
    place, step_us = 0, grid.step_us
    for row in range(len(ends_us)):
        apart_us = ends_us[row] - ends_us[row - 1] if row else 0
        # Months and clock changes make bars of other lengths. A trail's blank rows are no time apart.
        if apart_us == step_us or apart_us <= 0 or bar_around(grid, ends_us[row - 1])[1] == ends_us[row]:
            place += 1
        else:
            place += max(2, (apart_us + step_us // 2) // step_us)
        places[row] = place
