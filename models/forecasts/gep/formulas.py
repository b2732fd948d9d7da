"""Forecasts with stored formulas."""

import numpy as np

from ....schemas.library.forecasts import (
    GENE_LENGTH,
    GENES,
    Formulas,
)
from ...jit import kernel
from .genes import (
    BASE,
    FIRST_FREE_COLUMN,
    METHODS,
    TOO_LARGE,
    WINDOW,
    encode_genes,
    express,
    values_needed,
    write_terminals,
)
from .simd import LANES

_MARGIN = 0.25
_BLOCK = 8 * LANES


def allowed_changes(formulas: Formulas) -> tuple[float, float]:
    """Returns the range of the training moves, with a margin. Levels are not clipped, as a trend leaves their range."""
    least, greatest = formulas.changes
    margin = _MARGIN * (greatest - least)
    return least - margin, greatest + margin


class FormulaEvaluator:
    """Forecasts by the median of a series' formulas, each with its move clipped.

    >>> from tercet.models.forecasts.gep import evolve
    >>> from tercet.schemas.settings import Evolution
    >>> formulas = evolve(np.arange(100.0), Evolution(gep_runs=1, gep_generations=1), seed=0)
    >>> FormulaEvaluator(formulas).forecast(np.arange(200.0, 213.0)[None]).tolist()
    [213.0]
    """

    def __init__(self, formulas: Formulas) -> None:
        chromosomes = formulas.chromosomes
        self.needed = values_needed(formulas.method, formulas.dimension) if chromosomes else 1
        """How many of a window's newest values must be known."""
        self._runs = len(chromosomes)
        self._model = (
            METHODS.index(formulas.method),
            self.needed,
            np.array([encode_genes("".join(chromosome.genes)) for chromosome in chromosomes]),
            np.array([[*chromosome.weights, chromosome.intercept] for chromosome in chromosomes]),
            *allowed_changes(formulas),
        )

    def forecast(self, windows: np.ndarray) -> np.ndarray:
        """The value after each row of (closes, WINDOW), newest last. NaN where a needed value is not finite."""
        windows = np.ascontiguousarray(windows, np.float64)
        if windows.ndim != 2 or windows.shape[1] != WINDOW:
            raise ValueError(f"windows are shaped {windows.shape}, not (closes, {WINDOW})")
        if not self._runs:
            return np.where(np.isfinite(windows[:, -1]), windows[:, -1], np.nan)
        if not windows.flags.writeable:
            windows = windows.copy()  # or numba would compile everything again
        out = np.empty(len(windows))
        columns = np.empty((FIRST_FREE_COLUMN + self._runs, LANES if len(windows) <= LANES else _BLOCK))
        _forecast(windows, *self._model, columns, np.empty(GENE_LENGTH, np.int64), out)
        return out


@kernel
def _forecast(
    windows: np.ndarray,
    method: int,
    needed: int,
    chromosomes: np.ndarray,
    coefficients: np.ndarray,
    least: float,
    greatest: float,
    columns: np.ndarray,
    places: np.ndarray,
    out: np.ndarray,
) -> None:
    runs = len(chromosomes)
    width = columns.shape[1]
    members = columns[FIRST_FREE_COLUMN:]
    for first in range(0, len(windows), width):
        count = min(width, len(windows) - first)
        write_terminals(windows, first, method, needed, columns)
        for run in range(runs):
            for lane in range(count):
                members[run, lane] = coefficients[run, GENES]
            for gene in range(GENES):
                weight = coefficients[run, gene]
                if weight != 0:
                    output = columns[express(chromosomes[run], gene * GENE_LENGTH, columns, places)]
                    for lane in range(count):
                        term = weight * output[lane] if abs(output[lane]) < TOO_LARGE else np.nan
                        members[run, lane] += term
            for lane in range(count):
                change = columns[BASE, lane] - windows[first + lane, WINDOW - 1] + members[run, lane]
                members[run, lane] = min(max(change, least), greatest) if abs(change) < np.inf else 0.0
            for later in range(run, 0, -1):  # keeps each lane's changes in order, without a branch
                for lane in range(count):
                    low = members[later - 1, lane]
                    high = members[later, lane]
                    members[later - 1, lane] = min(low, high)
                    members[later, lane] = max(low, high)
        for lane in range(count):
            row = first + lane
            out[row] = windows[row, WINDOW - 1] + (members[(runs - 1) // 2, lane] + members[runs // 2, lane]) / 2
            for position in range(WINDOW - needed, WINDOW):
                if not abs(windows[row, position]) < np.inf:
                    out[row] = np.nan
