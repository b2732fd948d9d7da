"""Live windows against a layer's residual set."""

import numpy as np

from ...schemas.library import Patterns
from ..dtw import Candidates
from ..nearest import nearest
from ..windows.shapes import amplitude, band_radius, standardised

NO_MATCH = -1
_VOTERS = 5


class _Search:
    """Finds the nearest of some windows of unequal lengths, by mean square per point."""

    def __init__(self, windows: np.ndarray, lengths: np.ndarray, query_length: int) -> None:
        self._packed, self.length = Candidates(windows, lengths), query_length
        self._per_point = (2 / (lengths + query_length)).astype(np.float32)

    def distances(self, queries: np.ndarray) -> np.ndarray:
        found = self._packed.squared(queries, band_radius(self.length))
        found *= self._per_point
        return found


class Matcher:
    """Classifies a window by its nearest neighbours in the residual set."""

    def __init__(self, patterns: Patterns) -> None:
        self._patterns, (count, self.length, _) = patterns, patterns.shapes.shape
        self._residual = _Search(patterns.residual, patterns.residual_lengths, self.length)
        self._shapes = _Search(patterns.shapes, np.full(count, self.length), self.length)

    def classify(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each window's pattern, or NO_MATCH if it is outside every radius, and how far it lies from that pattern."""
        windows = standardised(columns[:, :, -self.length :])
        votes = self._patterns.residual_patterns[nearest(self._residual.distances(windows), _VOTERS)]
        support = (votes[:, :, None] == votes[:, None, :]).sum(axis=2)
        rows = np.arange(len(votes))
        chosen = votes[rows, support.argmax(axis=1)]  # a tie goes to the nearest
        apart = self._shapes.distances(windows)
        inside = apart.min(axis=1) <= self._patterns.radius
        return np.where(inside, chosen, NO_MATCH), np.sqrt(np.where(inside, apart[rows, chosen], apart.min(axis=1)))


class Continuations:
    """Matches the end of a live window with the starts of the residual set, whose ends then say what comes next."""

    def __init__(self, patterns: Patterns, prefix_share: float) -> None:
        def prefix_of(length: int) -> int:
            return min(round(prefix_share * length), length - 1)

        lengths = patterns.residual_lengths
        prefixes = np.zeros_like(patterns.residual)
        self._paths = np.zeros((len(lengths), 3))
        for length in np.unique(lengths):
            rows, cut = lengths == length, prefix_of(int(length))
            columns = patterns.residual[rows, :length].transpose(0, 2, 1).astype(float)
            prefixes[rows, :cut] = standardised(columns[:, :, :cut])
            rest = (columns[:, 0, cut:] - columns[:, 0, cut - 1, None]) / amplitude(columns[:, :1, :cut])
            self._paths[rows] = np.column_stack([rest[:, -1], rest.min(axis=1), rest.max(axis=1)])
        cuts = np.array([prefix_of(length) for length in lengths.tolist()])
        self._search = _Search(prefixes, cuts, prefix_of(patterns.shapes.shape[1]))

    def follow(self, columns: np.ndarray) -> np.ndarray:
        """(windows, 3): the continuation's last, lowest and highest move, in the units of `columns`."""
        ends = columns[:, :, -self._search.length :]
        found = nearest(self._search.distances(standardised(ends)), _VOTERS)
        return self._paths[found].mean(axis=1) * amplitude(ends[:, :1])
