"""First centres by greedy k-means++ (Arthur and Vassilvitskii, 2007)."""

import math

import numpy as np

from .piece import Piece


def seed_centres(piece: Piece, count: int, random: np.random.Generator) -> np.ndarray:
    """For each centre, draws a few windows in proportion to their cost so far, and keeps the one that helps most."""
    windows = len(piece.values)
    centres = [piece.as_centre(int(random.integers(windows)))]
    costs = piece.squared(centres[0][None])[0] * piece.weights
    while len(centres) < count:
        # With no cost left, every window equals a centre, and the rest can only be repeats.
        chances = costs / costs.sum() if costs.any() else None
        drawn = random.choice(windows, 2 + int(math.log(count)), p=chances)
        proposals = np.stack([piece.as_centre(window) for window in drawn])
        costs_with = np.minimum(costs, piece.squared(proposals) * piece.weights)
        best = costs_with.sum(axis=1).argmin()
        centres.append(proposals[best])
        costs = costs_with[best]
    return np.stack(centres)
