"""Whether a series is mild or severe, by how long it remembers."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ....schemas.library.forecasts import (
    CONSTANTS,
    GENES,
    MAX_DIFFERENCES,
    MIN_DIFFERENCES,
    Chromosome,
    Formulas,
    Severity,
    variable_count,
)
from ....schemas.settings.tasks import Evolution, GepMethod
from ...parallel import ParallelMap, serial_map
from .fitness import Fitness
from .genes import FIRST_TERMINAL, ROOT, WINDOW, decode_genes, values_needed
from .operators import LENGTH, MUTATION, mutate, random_state, recombine, select

_MILD_LAGS = 14
_REMEMBERED = 0.5
_FORGOTTEN = 0.1


def autocorrelations(values: np.ndarray, lags: int) -> np.ndarray:
    """At lags 1 to `lags`. Pairs that a gap (NaN) breaks count as the mean of the others. 0 where nothing varies."""
    known = np.isfinite(values)
    found = np.zeros(lags)
    if not known.any() or np.ptp(values[known]) == 0:
        return found
    centred = np.where(known, values - values[known].mean(), 0.0)
    centred /= np.abs(centred).max()  # so that no square overflows or vanishes
    count = known.sum()
    squares = np.square(centred).sum()
    for lag in range(1, lags + 1):
        if pairs := np.count_nonzero(known[lag:] & known[:-lag]):
            found[lag - 1] = (centred[lag:] * centred[:-lag]).sum() / squares * max(count - lag, 0) / pairs
    return found.clip(-1, 1)


def classify(values: np.ndarray) -> tuple[Severity, int]:
    """The class, and the embedding dimension: the first lag at which the series has forgotten."""
    correlations = autocorrelations(values, _MILD_LAGS)
    forgotten = np.flatnonzero(np.abs(correlations) < _FORGOTTEN) + 1
    dimension = max(int(forgotten.min(initial=MAX_DIFFERENCES)), MIN_DIFFERENCES)
    return "mild" if correlations.min() >= _REMEMBERED else "severe", dimension


# MERGED models/gep/evolution.py: From a series' training bars to its formulas.

FEWEST_BARS = 100
_FEWEST_ROWS = FEWEST_BARS - WINDOW  # what so many bars give if they have no gap
_MOST_ROWS = 1000


def evolve(values: np.ndarray, settings: Evolution, seed: int, spread: ParallelMap = serial_map) -> Formulas | None:
    """`values` have been divided by their standard deviation, and are NaN at gaps.

    None if there are too few bars, or too few unbroken windows.
    """
    values = np.where(np.isfinite(values), values, np.nan).astype(np.float64)
    known = values[~np.isnan(values)]
    if len(known) < FEWEST_BARS:
        return None
    kind, dimension = classify(values)
    method: GepMethod = "fwaswpm" if kind == "mild" else "dapm"
    if settings.gep_method != "auto":
        method = settings.gep_method
    if known.min() == known.max():
        return Formulas(kind=kind, method=method, dimension=dimension, chromosomes=[], changes=(0, 0))
    needed = values_needed(method, dimension)
    windows, following = training_rows(values, needed)
    if len(windows) < _FEWEST_ROWS:
        return None
    fitness = Fitness(windows, following, method, needed, settings.gep_linking == "fitted")
    choices = FIRST_TERMINAL if settings.gep_root else ROOT, len(CONSTANTS) + variable_count(method, dimension)

    def run(index: int) -> np.ndarray:
        champions = generations(fitness, settings.gep_population, choices, random_state(seed, index))
        best = next(islice(champions, settings.gep_generations, None))
        return np.concatenate([best, fitness(best[None])[1][0]])

    chromosomes = [
        Chromosome.model_validate(
            {
                "genes": decode_genes(found[:LENGTH].astype(int)),
                "weights": found[LENGTH:][:GENES],
                "intercept": found[-1],
            }
        )
        for found in spread(run, settings.gep_runs)
    ]
    changes = np.nanmin(np.diff(values)), np.nanmax(np.diff(values))
    return Formulas(kind=kind, method=method, dimension=dimension, chromosomes=chromosomes, changes=changes)


def training_rows(values: np.ndarray, needed: int) -> tuple[np.ndarray, np.ndarray]:
    """The latest windows whose needed values are all known, and the value after each."""
    rows = sliding_window_view(np.concatenate([np.full(WINDOW, np.nan), values]), WINDOW + 1)
    chosen = np.flatnonzero(~np.isnan(rows[:, -needed - 1 :]).any(axis=1))[-_MOST_ROWS:]
    return np.ascontiguousarray(rows[chosen, :-1]), rows[chosen, -1]


def generations(fitness: Fitness, size: int, choices: tuple[int, int], state: np.ndarray) -> Iterator[np.ndarray]:
    """The best chromosome of a random population, and then of each generation that is bred from it."""
    population = np.empty((size, LENGTH), np.uint8)
    parents = np.empty(size, np.int64)
    mutate(population, 1.0, choices, state)
    while True:
        errors, _ = fitness(population)
        parents[0] = errors.argmin()
        yield population[parents[0]]
        select(errors, state, parents[1:])
        population = population.take(parents, axis=0)
        mutate(population[1:], MUTATION, choices, state)
        recombine(population[1:], state)
