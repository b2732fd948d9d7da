"""Sorts scenes into patterns, and finds a new scene's."""

import numpy as np

from ..kmeans import cluster
from ..spread import Spread

_STARTS, _MOST_ROUNDS = 10, 300


def pattern_name(index: int) -> str:
    return f"S{index + 1}"


def find_centres(points: np.ndarray, count: int, seed: int, spread: Spread) -> np.ndarray:
    """At most `count`, each with members, the most common first."""
    if not len(points):
        return points
    # Between windows of a single point, DTW is the Euclidean distance.
    found = cluster(points[:, None], None, count, 0, seed, spread, starts=_STARTS, rounds=_MOST_ROUNDS, momentum=False)
    centres = found.centres[np.unique(found.labels), 0].astype(np.float64)
    sizes = np.bincount(nearest_centres(points, centres)[0], minlength=len(centres))
    return centres[np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]]


def nearest_centres(points: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's nearest centre, and its distance."""
    squared = np.column_stack([np.square(points - centre).sum(axis=1) for centre in centres])
    return squared.argmin(axis=1), np.sqrt(squared.min(axis=1))
