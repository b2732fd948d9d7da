"""Bands of steps. What is fitted for each band is interpolated between their middles, so a path has no kinks."""

from typing import NamedTuple

import numpy as np

from ....schemas.library.paths import band_ends


class Bands(NamedTuple):
    """The bands of one horizon, in a form that kernels can read. Steps count from 0."""

    first: np.ndarray
    size: np.ndarray
    below: np.ndarray
    above: np.ndarray
    """For each step, the two bands between whose middles it lies."""
    share: np.ndarray
    """For each step, the weight of the band above."""


def bands_of(steps: int) -> Bands:
    """Cuts a horizon into bands.

    >>> bands = bands_of(6)
    >>> bands.first.tolist(), bands.size.tolist()
    ([0, 1, 2, 4], [1, 1, 2, 2])
    """
    ends = np.array(band_ends(steps))
    size = np.diff(ends, prepend=0)
    places = np.interp(np.arange(steps), ends - (size + 1) / 2, np.arange(len(ends)))
    below = places.astype(np.int64)
    return Bands(ends - size, size, below, np.minimum(below + 1, len(ends) - 1), places - below)


def by_step(bands: Bands, values: np.ndarray) -> np.ndarray:
    """Interpolates a table of (bands, columns) to (steps, columns)."""
    share = bands.share[:, None]
    return (1 - share) * values[bands.below] + share * values[bands.above]
