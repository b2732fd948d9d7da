"""From a series' training bars to its formulas."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...schemas.library.formulas import CONSTANTS, GENES, Chromosome, Formulas, variable_count
from ...schemas.settings.evolution import Evolution, Method
from ..spread import Spread, alone
from .chance import random_state
from .classes import classify
from .fitness import Fitness
from .genes import FIRST_TERMINAL, ROOT, spelled
from .operators import LENGTH, MUTATION, mutate, recombine, select
from .terminals import WINDOW, values_needed

FEWEST_BARS = 100
_FEWEST_ROWS = FEWEST_BARS - WINDOW  # what so many bars give if they have no gap
_MOST_ROWS = 1000


def evolve(values: np.ndarray, settings: Evolution, seed: int, spread: Spread = alone) -> Formulas | None:
    """`values` have been divided by their standard deviation, and are NaN at gaps.

    None if there are too few bars, or too few unbroken windows.
    """
    values = np.where(np.isfinite(values), values, np.nan).astype(np.float64)
    known = values[~np.isnan(values)]
    if len(known) < FEWEST_BARS:
        return None
    kind, dimension = classify(values)
    method: Method = "fwaswpm" if kind == "mild" else "dapm"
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
            {"genes": spelled(found[:LENGTH].astype(int)), "weights": found[LENGTH:][:GENES], "intercept": found[-1]}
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
    population, parents = np.empty((size, LENGTH), np.uint8), np.empty(size, np.int64)
    mutate(population, 1.0, choices, state)
    while True:
        errors, _ = fitness(population)
        parents[0] = errors.argmin()
        yield population[parents[0]]
        select(errors, state, parents[1:])
        population = population.take(parents, axis=0)
        mutate(population[1:], MUTATION, choices, state)
        recombine(population[1:], state)
