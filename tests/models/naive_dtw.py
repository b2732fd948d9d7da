"""Slow, obvious twins of the DTW kernels."""

import math

import numpy as np


def cheapest_path(one, other, radius):
    """The least sum of squares over all paths in the band, and that path as pairs of indices."""
    one, other = (np.asarray(window, float).reshape(len(window), -1).tolist() for window in (one, other))
    radius = math.inf if radius is None else radius
    best = {(-1, -1): (0.0, ())}
    for i, point in enumerate(one):
        for j, counterpart in enumerate(other):
            # How far the cell lies from the strip between the diagonals through the two corners.
            offsets = (j - i, (j - len(other)) - (i - len(one)))
            if min(offsets) <= radius and max(offsets) >= -radius:
                cost, path = min(best[cell] for cell in ((i - 1, j - 1), (i - 1, j), (i, j - 1)) if cell in best)
                cost += sum((a - b) ** 2 for a, b in zip(point, counterpart, strict=True))
                best[i, j] = (cost, (*path, (i, j)))
    return best[len(one) - 1, len(other) - 1]


def squared_matrix(queries, candidates, radius):
    return np.array([[cheapest_path(query, candidate, radius)[0] for candidate in candidates] for query in queries])


def trimmed(values, lengths):
    return [window[:length] for window, length in zip(values, lengths, strict=True)]
