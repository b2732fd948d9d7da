"""How well chromosomes forecast the training rows."""

import numpy as np

from ...schemas.library.formulas import GENES
from ...schemas.settings.evolution import Method
from ..kernels import kernel
from .moments import MASK, MEAN, SQUARES, TARGET, WITH_NEXT, WITH_TARGET, blank_memory, measure, name_genes
from .terminals import BASE, METHODS, lay_out

_RIDGE, _FLOOR = 1e-6, 1e-9
_ROUNDING = 1e-14  # charged on the squares, or huge genes that cancel would win by rounding error


class Fitness:
    """Scores populations on some windows and the value that followed each. No score depends on an earlier call."""

    def __init__(self, windows: np.ndarray, following: np.ndarray, method: Method, needed: int, fitted: bool) -> None:
        self._memory = blank_memory(len(windows))
        columns, rows = self._memory.columns, len(windows)
        lay_out(windows, 0, METHODS.index(method), needed, columns)
        target = following - columns[BASE, :rows]
        columns[MASK, :rows], columns[TARGET, :rows] = 1, target - target.mean()
        self._target = float(target.mean()), float(np.square(columns[TARGET]).sum())
        self._fitted = fitted

    def __call__(self, population: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each chromosome's RMSE, which is infinite if a gene fails, and its weights followed by its intercept."""
        count = len(population)
        names, moments = np.empty((count, GENES), np.uint64), np.empty((count, GENES, WITH_NEXT + 1))
        errors, coefficients = np.empty(count), np.zeros((count, GENES + 1))
        name_genes(population, names)
        measure(population, names, self._memory, moments)
        _link(moments, self._memory.rows, *self._target, self._fitted, errors, coefficients)
        return errors, coefficients


@kernel
def _link(
    moments: np.ndarray,
    rows: int,
    target_mean: float,
    target_squares: float,
    fitted: bool,
    errors: np.ndarray,
    coefficients: np.ndarray,
) -> None:
    for index in range(len(moments)):
        genes = moments[index]
        errors[index] = np.inf
        if not genes[0, SQUARES] + genes[1, SQUARES] + genes[2, SQUARES] < np.inf:
            continue
        weights = _least_squares(genes) if fitted else (1.0, 1.0, 1.0)
        bias, squares = target_mean, target_squares
        for gene in range(GENES):
            weight = coefficients[index, gene] = weights[gene]
            bias -= weight * genes[gene, MEAN]
            shared = weights[(gene + 1) % GENES] * genes[gene, WITH_NEXT] - genes[gene, WITH_TARGET]
            squares += weight * (weight * genes[gene, SQUARES] * (1 + _ROUNDING) + 2 * shared)
        coefficients[index, GENES] = bias if fitted else 0.0
        errors[index] = np.sqrt(max(squares, 0.0) / rows + (0.0 if fitted else bias * bias))


@kernel
def _least_squares(genes: np.ndarray) -> tuple[float, float, float]:
    """The weights of three genes, by elimination. The ridge keeps each pivot positive."""
    first = genes[0, SQUARES] * (1 + _RIDGE) + _FLOOR
    second_on_first, third_on_first = genes[0, WITH_NEXT] / first, genes[2, WITH_NEXT] / first
    second = genes[1, SQUARES] * (1 + _RIDGE) + _FLOOR - second_on_first * genes[0, WITH_NEXT]
    shared = genes[1, WITH_NEXT] - second_on_first * genes[2, WITH_NEXT]
    third = genes[2, SQUARES] * (1 + _RIDGE) + _FLOOR - third_on_first * genes[2, WITH_NEXT] - shared * shared / second
    second_aim = genes[1, WITH_TARGET] - second_on_first * genes[0, WITH_TARGET]
    third_weight = (
        genes[2, WITH_TARGET] - third_on_first * genes[0, WITH_TARGET] - shared / second * second_aim
    ) / third
    second_weight = (second_aim - shared * third_weight) / second
    first_weight = genes[0, WITH_TARGET] / first - second_on_first * second_weight - third_on_first * third_weight
    return first_weight, second_weight, third_weight
