"""Forecasting with stored formulas."""

from collections import defaultdict
from enum import IntEnum

import numpy as np

from ....schemas.library.forecasts import (
    CONSTANTS,
    FUNCTIONS,
    GENE_LENGTH,
    GENES,
    SLIDING_WINDOW,
    VARIABLES,
    Chromosome,
    Formulas,
)
from ...jit import kernel
from .genes import BASE, FIRST_FREE_COLUMN, METHODS, TOO_LARGE, WINDOW, encode_genes, express, lay_out, values_needed
from .simd import LANES, SMALLEST_DIVISOR

_MARGIN = 0.25
_BLOCK = 8 * LANES


def allowed_changes(formulas: Formulas) -> tuple[float, float]:
    """Those of training, with a margin. Levels are never clipped, since a trend leaves their range."""
    least, greatest = formulas.changes
    margin = _MARGIN * (greatest - least)
    return least - margin, greatest + margin


class FormulaEvaluator:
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
        lay_out(windows, first, method, needed, columns)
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


# MERGED models/gep/printing.py: Formulas as people write them.

_KINDS = {"mild": "mild (slow to forget its level)", "severe": "severe (quick to forget its level)"}


class _Binding(IntEnum):
    SUM = 0
    QUOTIENT = 1
    """A product with a division in it. Division by zero gives 1, so a * (b / c) is not a * b / c."""
    PRODUCT = 2
    ATOM = 3


_Term = tuple[str, _Binding]


def describe_formulas(formulas: Formulas, digits: int = 6) -> list[str]:
    """The class, the method, what the symbols mean, and each run's formula."""
    if not formulas.chromosomes:
        return ["The series was constant, so the forecast is its last value."]
    names, base, meaning = _vocabulary(formulas)
    least, greatest = allowed_changes(formulas)
    runs = [_formula(chromosome, names, base, digits) for chromosome in formulas.chromosomes]
    return [
        f"The series is {_KINDS[formulas.kind]}, and the method is {formulas.method.upper()}.",
        "x0 is the last value, x1 the one before, and so on, each divided by the series' standard deviation.",
        *meaning,
        f"Dividing by {SMALLEST_DIVISOR:g} or less in size gives 1."
        + (" root(x) is the square root of the size of x." if any("root" in run for run in runs) else ""),
        f"The forecast is the median of these, each kept between x0 {_signed(least, 3)} and x0 {_signed(greatest, 3)}:",
        *(f"{number:>3}. {run}" for number, run in enumerate(runs, 1)),
    ]


def _vocabulary(formulas: Formulas) -> tuple[list[str], str, list[str]]:
    """The names of the variables, the base, and what they mean."""
    if formulas.method == "dapm":
        differences = [f"d{lag}" for lag in range(formulas.dimension)]
        meaning = f"d0 is x0 - x1, d1 is x1 - x2, and so on. D is the mean of d0 to {differences[-1]}."
        return [*differences, "D", "x0"], "x0 + D", [meaning]
    if formulas.method == "fwaswpm":
        meaning = "F is the mean of x0 to x9, weighted 55, 34, 21, ..., 1, 1. e0 is x0 - F, e1 is x1 - F, and so on."
        return [*(f"e{lag}" for lag in range(SLIDING_WINDOW)), "F"], "F", [meaning]
    return [f"x{lag}" for lag in range(SLIDING_WINDOW)], "", []


def _formula(chromosome: Chromosome, names: list[str], base: str, digits: int) -> str:
    weights: dict[_Term, float] = defaultdict(float)
    for gene, weight in zip(chromosome.genes, chromosome.weights, strict=True):
        weights[_infix(gene, names)] += weight
    parts = [base] if base else []
    for term, weight in weights.items():
        if weight == 1:
            parts.append(f"+ {term[0]}")
        elif weight:
            parts.append(_joined("*", (_signed(weight, digits), _Binding.ATOM), term)[0])
    if chromosome.intercept or not parts:
        parts.append(_signed(chromosome.intercept, digits))
    text = " ".join(parts).removeprefix("+ ")
    return "-" + text[2:] if text.startswith("- ") else text


def _signed(number: float, digits: int) -> str:
    return f"{'-' if number < 0 else '+'} {abs(number):.{digits}g}"


def _infix(gene: str, names: list[str], position: int = 0) -> _Term:
    symbol = gene[position]
    if symbol not in FUNCTIONS:
        return f"{CONSTANTS[symbol]:g}" if symbol in CONSTANTS else names[VARIABLES.index(symbol)], _Binding.ATOM
    first = 1 + sum(1 if earlier == "Q" else 2 for earlier in gene[:position] if earlier in FUNCTIONS)
    if symbol == "Q":
        return f"root({_infix(gene, names, first)[0]})", _Binding.ATOM
    return _joined(symbol, _infix(gene, names, first), _infix(gene, names, first + 1))


def _joined(symbol: str, left: _Term, right: _Term) -> _Term:
    def bracketed(term: _Term, least: _Binding) -> str:
        return term[0] if term[1] >= least else f"({term[0]})"

    if symbol in "+-":
        return f"{left[0]} {symbol} {bracketed(right, _Binding.QUOTIENT) if symbol == '-' else right[0]}", _Binding.SUM
    after = bracketed(right, _Binding.ATOM if symbol == "/" else _Binding.PRODUCT)
    divides = symbol == "/" or left[1] == _Binding.QUOTIENT
    return f"{bracketed(left, _Binding.QUOTIENT)}{symbol}{after}", _Binding.QUOTIENT if divides else _Binding.PRODUCT
