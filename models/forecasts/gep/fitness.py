"""Scores chromosomes by their error on the training rows.

The error follows from a few sums for each gene and pair of genes. Most of those recur, so the sums are cached by a
64-bit hash of the gene's expressed symbols. The latest genes' centred outputs are cached too, in columns.
"""

from typing import NamedTuple

import numpy as np

from ....schemas.library.forecasts import GENE_LENGTH, GENES
from ....schemas.settings.tasks import GepMethod
from ...dtw.simd import aligned_floats
from ...jit import kernel
from .genes import BASE, FIRST_FREE_COLUMN, METHODS, TOO_LARGE, express, expressed_length, write_terminals
from .operators import mix_bits
from .simd import SUMMED_LANES, centre, dot

MASK, TARGET, _FIRST_CACHED = range(FIRST_FREE_COLUMN, FIRST_FREE_COLUMN + 3)
"""The mask is 1 for a training row and 0 for padding. The target is centred and masked."""
_CACHED_COLUMNS = 64  # so many columns fit a core's own cache
_TABLE_SIZE = 1 << 13

MEAN, SQUARES, WITH_TARGET, WITH_NEXT = range(4)
"""The moments of a gene: its mean, and its centred dot products with itself, the target and the gene after it, which
for the last gene is the first. A failed gene has infinite squares."""

_FLAT = 1e-24  # a gene whose relative variance is below this varies only by rounding
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

_RIDGE = 1e-6
_FLOOR = 1e-9
_ROUNDING = 1e-14  # charged on the squares, or huge genes that cancel would win by rounding error


class GeneCache(NamedTuple):
    """The outputs of the latest genes, and the moments of many more."""

    columns: np.ndarray
    rows: int
    slot_hashes: np.ndarray
    slot_moments: np.ndarray
    used: np.ndarray
    """For each slot, the time of its last use times the number of slots, plus its own number."""
    keys: np.ndarray
    sums: np.ndarray
    """With `keys`, a table of the moments of genes and of pairs. A new entry replaces any that it collides with."""
    places: np.ndarray
    """Scratch for `express`."""


def _empty_cache(rows: int) -> GeneCache:
    shape = _FIRST_CACHED + _CACHED_COLUMNS, -(-rows // SUMMED_LANES) * SUMMED_LANES
    columns = aligned_floats(2 * shape[0] * shape[1]).view(np.float64).reshape(shape)
    columns[:] = 0
    slots = np.zeros(_CACHED_COLUMNS, np.uint64), np.zeros((_CACHED_COLUMNS, WITH_NEXT)), np.arange(_CACHED_COLUMNS)
    table = np.zeros(_TABLE_SIZE, np.uint64), np.zeros((_TABLE_SIZE, WITH_NEXT))
    return GeneCache(columns, rows, *slots, *table, np.zeros(GENE_LENGTH, np.int64))


@kernel
def _hash_genes(population: np.ndarray, hashes: np.ndarray) -> None:
    """Fills (chromosomes, genes) with the hashes."""
    for index in range(len(population)):
        chromosome = population[index]
        for gene in range(GENES):
            length = expressed_length(chromosome, gene * GENE_LENGTH)
            gene_hash = np.uint64(1)
            for position in range(GENE_LENGTH):
                gene_hash = gene_hash * _MULTIPLIER + np.uint64(
                    chromosome[gene * GENE_LENGTH + position] * (position < length)
                )
            hashes[index, gene] = mix_bits(gene_hash)


@kernel
def _fill_moments(population: np.ndarray, hashes: np.ndarray, cache: GeneCache, moments: np.ndarray) -> None:
    """Fills (chromosomes, genes, moments)."""
    keys = cache.keys
    sums = cache.sums
    for index in range(len(population)):
        chromosome = population[index]
        for gene in range(GENES):
            gene_hash = hashes[index, gene]
            entry = gene_hash % np.uint64(_TABLE_SIZE)
            if keys[entry] != gene_hash:
                slot = _cached_slot(chromosome, gene, gene_hash, cache)
                keys[entry] = gene_hash
                for moment in range(WITH_NEXT):
                    sums[entry, moment] = cache.slot_moments[slot, moment]
            for moment in range(WITH_NEXT):
                moments[index, gene, moment] = sums[entry, moment]
        for gene in range(GENES):
            after = (gene + 1) % GENES
            pair = mix_bits(hashes[index, gene] + hashes[index, after])
            entry = pair % np.uint64(_TABLE_SIZE)
            if keys[entry] != pair:
                one = _cached_slot(chromosome, gene, hashes[index, gene], cache)
                other = _cached_slot(chromosome, after, hashes[index, after], cache)
                keys[entry] = pair
                sums[entry, 0] = dot(cache.columns, _FIRST_CACHED + one, _FIRST_CACHED + other)
            moments[index, gene, WITH_NEXT] = sums[entry, 0]


@kernel
def _cached_slot(chromosome: np.ndarray, gene: int, gene_hash: np.uint64, cache: GeneCache) -> int:
    """The slot that holds a gene's output. If none does, it is evaluated into the one that was used longest ago."""
    columns = cache.columns
    rows = cache.rows
    used = cache.used
    found = -1
    oldest = used[0]
    newest = used[0]
    for slot in range(_CACHED_COLUMNS):
        found = max(found, slot if cache.slot_hashes[slot] == gene_hash else -1)
        oldest = min(oldest, used[slot])
        newest = max(newest, used[slot])
    if found < 0:
        found = oldest % _CACHED_COLUMNS
        output = express(chromosome, gene * GENE_LENGTH, columns, cache.places)
        out = _FIRST_CACHED + found
        mean = dot(columns, output, MASK) / rows
        squares, with_target = centre(columns, mean, output, MASK, TARGET, out)
        if not abs(mean) + np.sqrt(squares) < TOO_LARGE / 2:  # else no row can be too large
            for row in range(rows):
                if not abs(columns[output, row]) < TOO_LARGE:
                    squares = np.inf
        elif squares < _FLAT * rows * (1 + mean * mean):
            squares = 0.0
            with_target = 0.0
            for row in range(rows):
                columns[out, row] = 0.0
        own = cache.slot_moments[found]
        cache.slot_hashes[found] = gene_hash
        own[MEAN] = mean
        own[SQUARES] = squares
        own[WITH_TARGET] = with_target
    used[found] = (newest // _CACHED_COLUMNS + 1) * _CACHED_COLUMNS + found
    return found


class Fitness:
    """Scores populations on some windows and the value that followed each. No score depends on an earlier call."""

    def __init__(self, windows: np.ndarray, targets: np.ndarray, method: GepMethod, needed: int, fitted: bool) -> None:
        self._cache = _empty_cache(len(windows))
        columns = self._cache.columns
        rows = len(windows)
        write_terminals(windows, 0, METHODS.index(method), needed, columns)
        target = targets - columns[BASE, :rows]
        columns[MASK, :rows] = 1
        columns[TARGET, :rows] = target - target.mean()
        self._target = float(target.mean()), float(np.square(columns[TARGET]).sum())
        self._fitted = fitted

    def __call__(self, population: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each chromosome's RMSE, which is infinite if a gene fails, and its weights followed by its intercept."""
        count = len(population)
        hashes = np.empty((count, GENES), np.uint64)
        moments = np.empty((count, GENES, WITH_NEXT + 1))
        errors = np.empty(count)
        coefficients = np.zeros((count, GENES + 1))
        _hash_genes(population, hashes)
        _fill_moments(population, hashes, self._cache, moments)
        _link(moments, self._cache.rows, *self._target, self._fitted, errors, coefficients)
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
    """Links each chromosome's genes, by least squares if `fitted` or else by their sum, and writes its RMSE."""
    for index in range(len(moments)):
        genes = moments[index]
        errors[index] = np.inf
        if not genes[0, SQUARES] + genes[1, SQUARES] + genes[2, SQUARES] < np.inf:
            continue
        weights = _least_squares(genes) if fitted else (1.0, 1.0, 1.0)
        bias = target_mean
        squares = target_squares
        for gene in range(GENES):
            weight = weights[gene]
            coefficients[index, gene] = weight
            bias -= weight * genes[gene, MEAN]
            shared = weights[(gene + 1) % GENES] * genes[gene, WITH_NEXT] - genes[gene, WITH_TARGET]
            squares += weight * (weight * genes[gene, SQUARES] * (1 + _ROUNDING) + 2 * shared)
        coefficients[index, GENES] = bias if fitted else 0.0
        errors[index] = np.sqrt(max(squares, 0.0) / rows + (0.0 if fitted else bias * bias))


@kernel
def _least_squares(genes: np.ndarray) -> tuple[float, float, float]:
    """The weights of three genes, by elimination. The ridge keeps each pivot positive."""
    first = genes[0, SQUARES] * (1 + _RIDGE) + _FLOOR
    second_on_first = genes[0, WITH_NEXT] / first
    third_on_first = genes[2, WITH_NEXT] / first
    second = genes[1, SQUARES] * (1 + _RIDGE) + _FLOOR - second_on_first * genes[0, WITH_NEXT]
    shared = genes[1, WITH_NEXT] - second_on_first * genes[2, WITH_NEXT]
    third = genes[2, SQUARES] * (1 + _RIDGE) + _FLOOR - third_on_first * genes[2, WITH_NEXT] - shared * shared / second
    second_target = genes[1, WITH_TARGET] - second_on_first * genes[0, WITH_TARGET]
    third_weight = (
        genes[2, WITH_TARGET] - third_on_first * genes[0, WITH_TARGET] - shared / second * second_target
    ) / third
    second_weight = (second_target - shared * third_weight) / second
    first_weight = genes[0, WITH_TARGET] / first - second_on_first * second_weight - third_on_first * third_weight
    return first_weight, second_weight, third_weight
