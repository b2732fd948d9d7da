"""The windows being clustered, and the pieces in which they are worked on."""

from dataclasses import dataclass

import numpy as np

from ..dtw import Candidates
from ..kernels import compiled
from .alignment import Aligner


@dataclass(frozen=True)
class Windows:
    values: np.ndarray
    lengths: np.ndarray
    centre_length: int
    radius: int

    def as_centres(self, chosen: np.ndarray) -> np.ndarray:
        """Some of the windows, stretched or squeezed to the length of a centre."""
        last = self.lengths[chosen, None] - 1
        times = last * np.arange(self.centre_length) / max(self.centre_length - 1, 1)
        earlier = times.astype(np.intp)
        before = self.values[chosen[:, None], earlier]
        after = self.values[chosen[:, None], np.minimum(earlier + 1, last)]
        return (before + (times - earlier)[:, :, None] * (after - before)).astype(np.float32)


class Piece:
    """Some of the windows, packed for matching against centres.

    A warping path has at least as many cells as the longer of its two sides. Each window is weighted by the inverse of
    that, so that a long window counts for no more than a short one. Its cost is its weighted squared distance.
    """

    def __init__(self, windows: Windows, members: np.ndarray) -> None:
        self.windows, self.members = windows, members
        lengths, channels = windows.lengths[members], windows.values.shape[2]
        self.weights = 1 / np.maximum(lengths, windows.centre_length)
        self._candidates = Candidates(windows.values[members], lengths)
        self._aligner = Aligner(self._candidates.packing, windows.centre_length, channels, windows.radius)

    def squared(self, centres: np.ndarray) -> np.ndarray:
        """Squared distances, shaped (centres, members)."""
        return self._candidates.squared(centres, self.windows.radius)

    def tally(self, centres: np.ndarray) -> np.ndarray:
        """All that a round needs from this piece, as one array for sending.

        It holds the sum of the costs, the greatest cost, the window that has it, and then `Aligner.totals`.
        """
        labels, costs = np.empty(len(self.members), np.intp), np.empty(len(self.members))
        _assign(self.squared(centres), self.weights, labels, costs)
        worst = costs.argmax()
        totals = self._aligner.totals(centres, labels, self.weights)
        return np.concatenate([(costs.sum(), costs[worst], self.members[worst]), totals.ravel()])


@compiled
def _assign(squared: np.ndarray, weights: np.ndarray, labels: np.ndarray, costs: np.ndarray) -> None:
    """numpy's argmin down so short an axis would take longer than the distances did."""
    for window in range(len(labels)):
        label, least = 0, squared[0, window]
        for centre in range(1, len(squared)):
            label = centre if squared[centre, window] < least else label
            least = min(least, squared[centre, window])
        labels[window], costs[window] = label, least * weights[window]
