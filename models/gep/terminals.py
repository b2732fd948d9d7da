"""What each method's formulas are made of, and the base that they are added to."""

from typing import get_args

import numpy as np

from ...schemas.library.formulas import ALPHABET, CONSTANTS, MOST_DIFFERENCES, SLIDING_WINDOW, VARIABLES
from ...schemas.settings.evolution import Method
from ..kernels import kernel
from .genes import FIRST_TERMINAL

WINDOW = MOST_DIFFERENCES + 1
"""The most values that any method needs."""

METHODS = get_args(Method)
_FWASWPM, _DAPM = METHODS.index("fwaswpm"), METHODS.index("dapm")

BASE = 0
"""The column of the base. It is free, as its symbol is a function."""
_FIRST_VARIABLE = ALPHABET.index(VARIABLES[0])
_CONSTANTS = tuple(CONSTANTS.values())


def values_needed(method: Method, dimension: int) -> int:
    return dimension + 1 if method == "dapm" else SLIDING_WINDOW


@kernel
def lay_out(windows: np.ndarray, first: int, method: int, needed: int, columns: np.ndarray) -> None:
    """Writes the terminals and bases of the windows from `first` on. The last window fills any lanes that are left.

    Variables run from the newest value or difference to the oldest, and the mean comes after them.
    """
    for lane in range(columns.shape[1]):
        row, newest = min(first + lane, len(windows) - 1), WINDOW - 1
        for constant in range(len(_CONSTANTS)):
            columns[FIRST_TERMINAL + constant, lane] = _CONSTANTS[constant]
        base = 0.0
        if method == _DAPM:
            dimension, last = needed - 1, windows[row, newest]
            for lag in range(dimension):
                columns[_FIRST_VARIABLE + lag, lane] = windows[row, newest - lag] - windows[row, newest - lag - 1]
            mean = (last - windows[row, newest - dimension]) / dimension
            columns[_FIRST_VARIABLE + dimension, lane] = mean
            columns[_FIRST_VARIABLE + dimension + 1, lane] = last
            base = last + mean
        else:
            if method == _FWASWPM:
                weight, following, total = 1.0, 1.0, 0.0
                for position in range(WINDOW - needed, WINDOW):
                    base += weight * windows[row, position]
                    weight, following, total = following, weight + following, total + weight
                base /= total
                columns[_FIRST_VARIABLE + needed, lane] = base
            for lag in range(needed):
                columns[_FIRST_VARIABLE + lag, lane] = windows[row, newest - lag] - base
        columns[BASE, lane] = base
