"""A share of the windows, and what it has to say about a set of centres."""

import numpy as np
from numba import njit

from ..dtw import Candidates
from ..dtw.pair import accumulate


class Piece:
    """Windows packed for matching against centres of one length.

    A warping path has at least as many cells as the longer of its two sides. Each window is weighted by the inverse of
    that, so that a long window counts for no more than a short one.
    """

    def __init__(self, values: np.ndarray, lengths: np.ndarray, centre_length: int, radius: int) -> None:
        self.values, self.lengths, self.centre_length, self.radius = values, lengths, centre_length, radius
        self.weights = 1 / np.maximum(lengths, centre_length)
        self._candidates = Candidates(values, lengths)

    def squared(self, centres: np.ndarray) -> np.ndarray:
        """Squared distances, shaped (centres, windows)."""
        return self._candidates.squared(centres, self.radius)

    def as_centre(self, window: int) -> np.ndarray:
        """A window, stretched or squeezed to the length of a centre."""
        length = self.lengths[window]
        if length == self.centre_length:
            return self.values[window, :length]
        times = np.linspace(0, length - 1, self.centre_length)
        channels = [np.interp(times, np.arange(length), channel) for channel in self.values[window, :length].T]
        return np.stack(channels, axis=1).astype(np.float32)

    def tally(self, centres: np.ndarray) -> np.ndarray:
        """Aligns each window with its nearest centre. Returns one record, which is all that other processes need.

        `sums` and `weights` are of the points that each centre point was matched with, `inertia` is the weighted sum of
        squared distances, and `outlier` is the window that adds most to it, namely `outlier_cost`.
        """
        squared = self.squared(centres)
        costs = squared.min(axis=0) * self.weights
        record = np.zeros(
            1,
            [
                ("sums", float, centres.shape),
                ("weights", float, centres.shape[:2]),
                ("inertia", float),
                ("outlier_cost", float),
                ("outlier", float, centres.shape[1:]),
            ],
        )
        record["inertia"], record["outlier_cost"] = costs.sum(), costs.max()
        record["outlier"] = self.as_centre(int(costs.argmax()))
        table = np.empty((self.values.shape[1] + 1, self.centre_length + 2))
        labels, sums, weights = squared.argmin(axis=0), record["sums"][0], record["weights"][0]
        _add_alignments(self.values, self.lengths, self.weights, labels, centres, self.radius, table, sums, weights)
        return record


@njit(cache=True)
def _add_alignments(
    values: np.ndarray,
    lengths: np.ndarray,
    window_weights: np.ndarray,
    labels: np.ndarray,
    centres: np.ndarray,
    radius: int,
    table: np.ndarray,
    sums: np.ndarray,
    weights: np.ndarray,
) -> None:
    for window in range(len(values)):
        label, weight = labels[window], window_weights[window]
        accumulate(values[window, : lengths[window]], centres[label], radius, table)
        row, column = lengths[window] - 1, centres.shape[1] - 1
        while row >= 0 and column >= 0:
            weights[label, column] += weight
            for channel in range(values.shape[2]):
                sums[label, column, channel] += weight * values[window, row, channel]
            diagonal, above, left = table[row, column], table[row, column + 1], table[row + 1, column]
            straight = diagonal <= min(above, left)
            row -= straight | (above <= left)
            column -= straight | (left < above)
