"""First centres by greedy k-means++ (Arthur and Vassilvitskii, 2007)."""

import math

import numpy as np

from .windows import Piece


def seed_centres(piece: Piece, proposals: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """For each centre, draws a few windows in proportion to their cost so far, and keeps the one that helps most.

    `proposals` holds the members of the piece as centres.
    """
    chosen = [random.integers(len(proposals))]
    costs = piece.squared(proposals[chosen])[0] * piece.weights
    while len(chosen) < count:
        # With no cost left every window equals a centre, and this draws a repeat.
        running = costs.cumsum()
        drawn = running.searchsorted(random.random(2 + int(math.log(count))) * running[-1])
        costs_with = np.minimum(costs, piece.squared(proposals[drawn]) * piece.weights)
        best = costs_with.sum(axis=1).argmin()
        chosen.append(drawn[best])
        costs = costs_with[best]
    return proposals[chosen]
