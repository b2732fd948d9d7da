"""The genetic operators, at Ferreira's customary rates. A population has a row of symbols for each chromosome.

Each keeps functions out of the tails, so every chromosome stays a valid formula. `choices` is the number of functions
and the number of terminals that may be drawn. Random numbers come from SplitMix64 (Steele, Lea and Flood, 2014), whose
`state` is an array of one uint64.
"""

import math

import numpy as np

from ....schemas.library.forecasts import GENE_LENGTH, GENES, HEAD
from ...jit import inlined, kernel
from .genes import FIRST_TERMINAL

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_MULTIPLIER = np.uint64(0x94D049BB133111EB)

LENGTH = GENES * GENE_LENGTH
MUTATION = 0.044
TRANSPOSITION = 0.1
POINT_CROSSOVER = 0.3
GENE_CROSSOVER = 0.1
_LONGEST_TRANSPOSON = 3
_TOURNAMENT = 3


def random_state(seed: int, run: int) -> np.ndarray:
    return np.random.SeedSequence([seed, run]).generate_state(1, np.uint64)


@inlined
def mix_bits(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST_MULTIPLIER
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND_MULTIPLIER
    return bits ^ (bits >> np.uint64(31))


@inlined
def uniform(state: np.ndarray) -> float:
    """Draws a number that is at least 0 and below 1."""
    state[0] += _INCREMENT
    return float(np.int64(mix_bits(state[0]) >> np.uint64(11))) * 2.0**-53


@inlined
def _random_symbol(position: int, choices: tuple[int, int], state: np.ndarray) -> int:
    if position % GENE_LENGTH < HEAD and uniform(state) < 0.5:
        return int(uniform(state) * choices[0])
    return FIRST_TERMINAL + int(uniform(state) * choices[1])


@kernel
def mutate(population: np.ndarray, rate: float, choices: tuple[int, int], state: np.ndarray) -> None:
    """Redraws each symbol with that chance. At a rate of 1, this makes a random population."""
    # The distances between mutations are geometric, so the symbols between them cost nothing.
    spacing = 1 / math.log(1 - rate) if rate < 1 else 0.0
    place = -1
    while True:
        place += 1 + int(math.log(1 - uniform(state)) * spacing)
        if place >= population.size:
            break
        population[place // LENGTH, place % LENGTH] = _random_symbol(place, choices, state)


@inlined
def _insert(chromosome: np.ndarray, source: int, place: int, state: np.ndarray) -> None:
    """Copies a few symbols into a head. Those that are pushed past its end are lost."""
    end = place - place % GENE_LENGTH + HEAD
    count = min(1 + int(uniform(state) * _LONGEST_TRANSPOSON), LENGTH - source, end - place)
    copied = np.int64(0)  # a byte for each, since making room may overwrite them
    for offset in range(count):
        copied |= np.int64(chromosome[source + offset]) << 8 * offset
    for position in range(end - 1, place + count - 1, -1):
        chromosome[position] = chromosome[position - count]
    for offset in range(count):
        chromosome[place + offset] = copied >> 8 * offset & 255


@kernel
def transpose_sequence(chromosome: np.ndarray, state: np.ndarray) -> None:
    """IS transposition: from anywhere, to a head after its root."""
    place = int(uniform(state) * GENES) * GENE_LENGTH + 1 + int(uniform(state) * (HEAD - 1))
    _insert(chromosome, int(uniform(state) * LENGTH), place, state)


@kernel
def transpose_root(chromosome: np.ndarray, state: np.ndarray) -> None:
    """RIS transposition: from a function in a head, to the front of that head."""
    start = int(uniform(state) * GENES) * GENE_LENGTH
    for source in range(start + int(uniform(state) * HEAD), start + HEAD):
        if chromosome[source] < FIRST_TERMINAL:
            _insert(chromosome, source, start, state)
            break


@inlined
def _swap(one: np.ndarray, one_start: int, other: np.ndarray, other_start: int, count: int) -> None:
    for offset in range(count):
        here = one_start + offset
        there = other_start + offset
        symbol = one[here]
        one[here] = other[there]
        other[there] = symbol


@kernel
def transpose_gene(chromosome: np.ndarray, state: np.ndarray) -> None:
    """Moves a later gene to the front."""
    for gene in range(1 + int(uniform(state) * (GENES - 1)), 0, -1):
        _swap(chromosome, gene * GENE_LENGTH, chromosome, (gene - 1) * GENE_LENGTH, GENE_LENGTH)


@kernel
def cross_at_one_point(one: np.ndarray, other: np.ndarray, state: np.ndarray) -> None:
    cut = 1 + int(uniform(state) * (LENGTH - 1))
    _swap(one, cut, other, cut, LENGTH - cut)


@kernel
def cross_at_two_points(one: np.ndarray, other: np.ndarray, state: np.ndarray) -> None:
    first = 1 + int(uniform(state) * (LENGTH - 1))
    second = 1 + int(uniform(state) * (LENGTH - 2))
    second += second >= first
    _swap(one, min(first, second), other, min(first, second), abs(second - first))


@kernel
def cross_genes(one: np.ndarray, other: np.ndarray, state: np.ndarray) -> None:
    start = int(uniform(state) * GENES) * GENE_LENGTH
    _swap(one, start, other, start, GENE_LENGTH)


@kernel
def select(errors: np.ndarray, state: np.ndarray, parents: np.ndarray) -> None:
    """Fills `parents` with the winners of tournaments."""
    for child in range(len(parents)):
        winner = int(uniform(state) * len(errors))
        for _ in range(_TOURNAMENT - 1):
            rival = int(uniform(state) * len(errors))
            winner = rival if errors[rival] < errors[winner] else winner
        parents[child] = winner


@kernel
def recombine(population: np.ndarray, state: np.ndarray) -> None:
    """The transpositions, and then the crossovers between neighbours."""
    for index in range(len(population)):
        chromosome = population[index]
        if uniform(state) < TRANSPOSITION:
            transpose_sequence(chromosome, state)
        if uniform(state) < TRANSPOSITION:
            transpose_root(chromosome, state)
        if uniform(state) < TRANSPOSITION:
            transpose_gene(chromosome, state)
        if index % 2:
            if uniform(state) < POINT_CROSSOVER:
                cross_at_one_point(population[index - 1], chromosome, state)
            if uniform(state) < POINT_CROSSOVER:
                cross_at_two_points(population[index - 1], chromosome, state)
            if uniform(state) < GENE_CROSSOVER:
                cross_genes(population[index - 1], chromosome, state)
