"""Evaluates genes and their terminals. A gene is a tree written breadth first, as indices into the alphabet.

Genes are evaluated on many rows at once. Each symbol of the alphabet has the column of its own number, so a terminal is
read where it lies, and some scratch columns follow.
"""

from typing import get_args

import numpy as np

from ....schemas.library.forecasts import (
    ALPHABET,
    CONSTANTS,
    FUNCTIONS,
    GENE_LENGTH,
    HEAD,
    MAX_DIFFERENCES,
    SLIDING_WINDOW,
    VARIABLES,
)
from ....schemas.settings.tasks import GepMethod
from ...jit import inlined, kernel
from .simd import apply

ROOT = FUNCTIONS.index("Q")
FIRST_TERMINAL = len(FUNCTIONS)
SCRATCH = len(ALPHABET)
FIRST_FREE_COLUMN = SCRATCH + HEAD
TOO_LARGE = 1e12
"""A gene whose output reaches this has failed."""

WINDOW = MAX_DIFFERENCES + 1
"""The most values that any method needs."""

METHODS = get_args(GepMethod)
_FWASWPM = METHODS.index("fwaswpm")
_DAPM = METHODS.index("dapm")

BASE = 0
"""The column of the base. It is free, as its symbol is a function."""
_FIRST_VARIABLE = ALPHABET.index(VARIABLES[0])
_CONSTANTS = tuple(CONSTANTS.values())


def encode_genes(symbols: str) -> np.ndarray:
    return np.array([ALPHABET.index(symbol) for symbol in symbols], np.uint8)


def decode_genes(chromosome: np.ndarray) -> list[str]:
    return ["".join(ALPHABET[symbol] for symbol in gene) for gene in chromosome.reshape(-1, GENE_LENGTH)]


@inlined
def expressed_length(chromosome: np.ndarray, start: int) -> int:
    """How many symbols of the gene that begins at `start` are in its tree. The rest are not expressed."""
    length = 1
    for position in range(HEAD):
        symbol = chromosome[start + position]
        length += (position < length) * ((symbol < FIRST_TERMINAL) + (symbol < ROOT))
    return length


@inlined
def express(chromosome: np.ndarray, start: int, columns: np.ndarray, places: np.ndarray) -> int:
    """Evaluates a gene, and returns the column that holds its output. `places` is scratch, as long as a gene."""
    taken = expressed_length(chromosome, start)
    # Backwards, a function's arguments are the last ones that have not been taken.
    for position in range(taken - 1, -1, -1):
        symbol = chromosome[start + position]
        if symbol >= FIRST_TERMINAL:
            places[position] = symbol
        else:
            right = places[taken - 1]
            taken -= 1 if symbol == ROOT else 2
            left = places[taken]
            # Overwriting an argument keeps the work within the nearest cache.
            places[position] = left if left >= SCRATCH else right if right >= SCRATCH else SCRATCH + position
            apply(columns, symbol, left, right, places[position])
    return places[0]


def values_needed(method: GepMethod, dimension: int) -> int:
    """How many of the latest values a method's formulas read."""
    return dimension + 1 if method == "dapm" else SLIDING_WINDOW


@kernel
def write_terminals(windows: np.ndarray, first: int, method: int, needed: int, columns: np.ndarray) -> None:
    """Writes the terminals and bases of the windows from `first` on. The last window fills any lanes that are left.

    Variables run from the newest value or difference to the oldest, and the mean comes after them.
    """
    for lane in range(columns.shape[1]):
        row = min(first + lane, len(windows) - 1)
        newest = WINDOW - 1
        for constant in range(len(_CONSTANTS)):
            columns[FIRST_TERMINAL + constant, lane] = _CONSTANTS[constant]
        base = 0.0
        if method == _DAPM:
            dimension = needed - 1
            last = windows[row, newest]
            for lag in range(dimension):
                columns[_FIRST_VARIABLE + lag, lane] = windows[row, newest - lag] - windows[row, newest - lag - 1]
            mean = (last - windows[row, newest - dimension]) / dimension
            columns[_FIRST_VARIABLE + dimension, lane] = mean
            columns[_FIRST_VARIABLE + dimension + 1, lane] = last
            base = last + mean
        else:
            if method == _FWASWPM:
                weight = 1.0
                following = 1.0
                total = 0.0
                for position in range(WINDOW - needed, WINDOW):
                    base += weight * windows[row, position]
                    total += weight
                    fibonacci = weight + following
                    weight = following
                    following = fibonacci
                base /= total
                columns[_FIRST_VARIABLE + needed, lane] = base
            for lag in range(needed):
                columns[_FIRST_VARIABLE + lag, lane] = windows[row, newest - lag] - base
        columns[BASE, lane] = base
