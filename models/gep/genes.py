"""Reading a gene: a tree written breadth first, as indices into the alphabet.

Genes are evaluated on many rows at once. Each symbol of the alphabet has the column of its own number, so a terminal is
read where it lies, and some scratch columns follow.
"""

import numpy as np

from ...schemas.library.formulas import ALPHABET, FUNCTIONS, GENE_LENGTH, HEAD
from ..kernels import inlined
from .lanes import apply

ROOT = FUNCTIONS.index("Q")
FIRST_TERMINAL = len(FUNCTIONS)
SCRATCH = len(ALPHABET)
FIRST_FREE_COLUMN = SCRATCH + HEAD
TOO_LARGE = 1e12
"""A gene whose output reaches this has failed."""


def encoded(symbols: str) -> np.ndarray:
    return np.array([ALPHABET.index(symbol) for symbol in symbols], np.uint8)


def spelled(chromosome: np.ndarray) -> list[str]:
    return ["".join(ALPHABET[symbol] for symbol in gene) for gene in chromosome.reshape(-1, GENE_LENGTH)]


@inlined
def expressed_length(chromosome: np.ndarray, start: int) -> int:
    """Of the gene that begins at `start`. The symbols after that are inert."""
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
