"""Classifies a series as mild or severe by its autocorrelation, and evolves formulas for it."""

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
_MILD_AUTOCORRELATION = 0.5
_NEGLIGIBLE_AUTOCORRELATION = 0.1

MIN_BARS = 100
_MIN_ROWS = MIN_BARS - WINDOW  # what so many bars give if they have no gap
_MAX_ROWS = 1000


def autocorrelations(values: np.ndarray, lags: int) -> np.ndarray:
    """Returns the autocorrelations at lags 1 to `lags`, or zeros for a constant. Pairs with a gap (NaN) are skipped."""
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
    """Returns the class, and the embedding dimension: the first lag with a negligible autocorrelation."""
    correlations = autocorrelations(values, _MILD_LAGS)
    negligible_lags = np.flatnonzero(np.abs(correlations) < _NEGLIGIBLE_AUTOCORRELATION) + 1
    dimension = max(int(negligible_lags.min(initial=MAX_DIFFERENCES)), MIN_DIFFERENCES)
    return "mild" if correlations.min() >= _MILD_AUTOCORRELATION else "severe", dimension


def evolve(
    values: np.ndarray, settings: Evolution, seed: int, parallel_map: ParallelMap = serial_map
) -> Formulas | None:
    """Evolves one formula in each run. Returns None if there are too few bars, or too few unbroken windows.

    `values` have been divided by their standard deviation, and are NaN at gaps.
    """
    values = np.where(np.isfinite(values), values, np.nan).astype(np.float64)
    known = values[~np.isnan(values)]
    if len(known) < MIN_BARS:
        return None
    kind, dimension = classify(values)
    method: GepMethod = "fwaswpm" if kind == "mild" else "dapm"
    if settings.gep_method != "auto":
        method = settings.gep_method
    if known.min() == known.max():
        return Formulas(kind=kind, method=method, dimension=dimension, chromosomes=[], changes=(0, 0))
    needed = values_needed(method, dimension)
    windows, targets = training_rows(values, needed)
    if len(windows) < _MIN_ROWS:
        return None
    fitness = Fitness(windows, targets, method, needed, settings.gep_linking == "fitted")
    choices = FIRST_TERMINAL if settings.gep_root else ROOT, len(CONSTANTS) + variable_count(method, dimension)

    def run(index: int) -> np.ndarray:
        best_by_generation = generations(fitness, settings.gep_population, choices, random_state(seed, index))
        best = next(islice(best_by_generation, settings.gep_generations, None))
        return np.concatenate([best, fitness(best[None])[1][0]])

    chromosomes = [
        Chromosome.model_validate(
            {
                "genes": decode_genes(found[:LENGTH].astype(int)),
                "weights": found[LENGTH:][:GENES],
                "intercept": found[-1],
            }
        )
        for found in parallel_map(run, settings.gep_runs)
    ]
    changes = np.nanmin(np.diff(values)), np.nanmax(np.diff(values))
    return Formulas(kind=kind, method=method, dimension=dimension, chromosomes=chromosomes, changes=changes)


def training_rows(values: np.ndarray, needed: int) -> tuple[np.ndarray, np.ndarray]:
    """The latest windows whose needed values are all known, and the value after each."""
    rows = sliding_window_view(np.concatenate([np.full(WINDOW, np.nan), values]), WINDOW + 1)
    chosen = np.flatnonzero(~np.isnan(rows[:, -needed - 1 :]).any(axis=1))[-_MAX_ROWS:]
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
