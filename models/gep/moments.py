"""The sums over the training rows that fitness needs. Most genes and pairs of genes recur, so they are remembered.

A gene is known by a 64-bit hash of its expressed symbols. The latest genes' centred outputs are kept in columns.
"""

from typing import NamedTuple

import numpy as np

from ...schemas.library.formulas import GENE_LENGTH, GENES
from ..dtw.lanes import aligned_floats
from ..kernels import kernel
from .chance import scrambled
from .genes import FIRST_FREE_COLUMN, TOO_LARGE, express, expressed_length
from .lanes import SUMMED_LANES, centre, dot

MASK, TARGET, _FIRST_KEPT = range(FIRST_FREE_COLUMN, FIRST_FREE_COLUMN + 3)
"""The mask is 1 for a training row and 0 for padding. The target is centred and masked."""
_KEPT = 64  # so many columns fit a core's own cache
_REMEMBERED = 1 << 13

MEAN, SQUARES, WITH_TARGET, WITH_NEXT = range(4)
"""The moments of a gene: its mean, and its centred dot products with itself, the target and the gene after it, which
for the last gene is the first. A failed gene has infinite squares."""

_FLAT = 1e-24  # a gene whose relative variance is below this varies only by rounding
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Memory(NamedTuple):
    columns: np.ndarray
    rows: int
    kept_names: np.ndarray
    kept_moments: np.ndarray
    used: np.ndarray
    """For each slot, the time of its last use times the number of slots, plus its own number."""
    keys: np.ndarray
    sums: np.ndarray
    """With `keys`, a table of the moments of genes and of pairs. A newcomer replaces whatever is in its place."""
    places: np.ndarray


def blank_memory(rows: int) -> Memory:
    shape = _FIRST_KEPT + _KEPT, -(-rows // SUMMED_LANES) * SUMMED_LANES
    columns = aligned_floats(2 * shape[0] * shape[1]).view(np.float64).reshape(shape)
    columns[:] = 0
    slots = np.zeros(_KEPT, np.uint64), np.zeros((_KEPT, WITH_NEXT)), np.arange(_KEPT)
    table = np.zeros(_REMEMBERED, np.uint64), np.zeros((_REMEMBERED, WITH_NEXT))
    return Memory(columns, rows, *slots, *table, np.zeros(GENE_LENGTH, np.int64))


@kernel
def name_genes(population: np.ndarray, names: np.ndarray) -> None:
    """Fills (chromosomes, genes) with the hashes."""
    for index in range(len(population)):
        chromosome = population[index]
        for gene in range(GENES):
            length, name = expressed_length(chromosome, gene * GENE_LENGTH), np.uint64(1)
            for position in range(GENE_LENGTH):
                name = name * _MULTIPLIER + np.uint64(chromosome[gene * GENE_LENGTH + position] * (position < length))
            names[index, gene] = scrambled(name)


@kernel
def measure(population: np.ndarray, names: np.ndarray, memory: Memory, moments: np.ndarray) -> None:
    """Fills (chromosomes, genes, moments)."""
    keys, sums = memory.keys, memory.sums
    for index in range(len(population)):
        chromosome = population[index]
        for gene in range(GENES):
            name = names[index, gene]
            entry = name % np.uint64(_REMEMBERED)
            if keys[entry] != name:
                slot = _keep(chromosome, gene, name, memory)
                keys[entry] = name
                for moment in range(WITH_NEXT):
                    sums[entry, moment] = memory.kept_moments[slot, moment]
            for moment in range(WITH_NEXT):
                moments[index, gene, moment] = sums[entry, moment]
        for gene in range(GENES):
            after = (gene + 1) % GENES
            pair = scrambled(names[index, gene] + names[index, after])
            entry = pair % np.uint64(_REMEMBERED)
            if keys[entry] != pair:
                one = _keep(chromosome, gene, names[index, gene], memory)
                other = _keep(chromosome, after, names[index, after], memory)
                keys[entry], sums[entry, 0] = pair, dot(memory.columns, _FIRST_KEPT + one, _FIRST_KEPT + other)
            moments[index, gene, WITH_NEXT] = sums[entry, 0]


@kernel
def _keep(chromosome: np.ndarray, gene: int, name: np.uint64, memory: Memory) -> int:
    """The slot that holds a gene's output. If none does, it is evaluated into the one that was used longest ago."""
    columns, rows, used = memory.columns, memory.rows, memory.used
    found, oldest, newest = -1, used[0], used[0]
    for slot in range(_KEPT):
        found = max(found, slot if memory.kept_names[slot] == name else -1)
        oldest, newest = min(oldest, used[slot]), max(newest, used[slot])
    if found < 0:
        found = oldest % _KEPT
        output, out = express(chromosome, gene * GENE_LENGTH, columns, memory.places), _FIRST_KEPT + found
        mean = dot(columns, output, MASK) / rows
        squares, with_target = centre(columns, mean, output, MASK, TARGET, out)
        if not abs(mean) + np.sqrt(squares) < TOO_LARGE / 2:  # else no row can be too large
            for row in range(rows):
                if not abs(columns[output, row]) < TOO_LARGE:
                    squares = np.inf
        elif squares < _FLAT * rows * (1 + mean * mean):
            squares = with_target = 0.0
            for row in range(rows):
                columns[out, row] = 0.0
        own = memory.kept_moments[found]
        memory.kept_names[found], own[MEAN], own[SQUARES], own[WITH_TARGET] = name, mean, squares, with_target
    used[found] = (newest // _KEPT + 1) * _KEPT + found
    return found
