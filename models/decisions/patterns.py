"""The recurring shapes of one layer: telling which one a live window shows, and finding them in a history.

A layer's patterns are k-means centres and motifs. Its residual set is a sample of the mined windows that lie within a
radius of some pattern, each labelled with the nearest.
"""

from dataclasses import dataclass

import numpy as np

from ...schemas.library import Patterns
from ...schemas.settings import Layout, Mining
from ..bars.normalise import band_radius, extremes_of, quantise, standardised
from ..bars.tables import ArrayTable
from ..dtw import Candidates
from ..dtw.kmeans import cluster
from ..dtw.nearest import nearest
from ..dtw.simd import LANES
from ..jit import kernel
from ..parallel import ParallelMap, map_chunks

NO_MATCH = -1
RESIDUAL_NEIGHBOURS = 5
"""How many windows of the residual set vote on a live one."""

_SAMPLE_SIZE = 4096
_RESIDUAL_SIZES = {"weighted": 3 * LANES, "unanimous": 11 * LANES}  # by rule: a block of three lengths, or of all
_LENGTH_FACTORS = np.arange(5, 16) / 10
_RECURRENCES = 8
_MOTIF_CONTRAST = 3.0  # how much nearer, in squares, a motif is to its recurrences than to any pattern so far
_ROWS_PER_CHUNK = 256


def pattern_length(layout: Layout, mining: Mining) -> int:
    """Returns how many points a pattern has."""
    return mining.window or layout.points * 2 // 3


class WindowSearch:
    """Compares queries of one length with stored windows of unequal lengths under DTW."""

    def __init__(self, windows: np.ndarray, lengths: np.ndarray, query_length: int) -> None:
        self.query_length = query_length
        self._candidates = Candidates(windows, lengths)
        self._per_point = (2 / (lengths + query_length)).astype(np.float32)

    def distances(self, queries: np.ndarray) -> np.ndarray:
        """Returns (queries, windows): the squared distances, divided by each pair's mean length."""
        distances = self._candidates.squared(queries, band_radius(self.query_length))
        distances *= self._per_point
        return distances


class PatternMatcher:
    """Classifies a window as one of a layer's patterns, by its nearest neighbours in the residual set."""

    def __init__(self, patterns: Patterns) -> None:
        self._patterns = patterns
        count, self.length, _ = patterns.shapes.shape
        self._residual = WindowSearch(patterns.residual, patterns.residual_lengths, self.length)
        self._shapes = WindowSearch(patterns.shapes, np.full(count, self.length), self.length)

    def classify(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns each window's pattern and its distance from it. `columns` is (rows, columns, points).

        A window outside every pattern's radius gets NO_MATCH, and its distance from the nearest.
        """
        windows = standardised(columns[:, :, -self.length :])
        votes = self._patterns.residual_patterns[nearest(self._residual.distances(windows), RESIDUAL_NEIGHBOURS)]
        winners = np.empty(len(votes), np.int64)
        squared = np.empty(len(votes), np.float32)
        radius = np.float32(self._patterns.radius)
        _count_votes(votes.astype(np.int64), self._shapes.distances(windows), radius, winners, squared)
        return winners, np.sqrt(squared)


@kernel
def _count_votes(
    votes: np.ndarray, distances: np.ndarray, radius: float, winners: np.ndarray, winning_distances: np.ndarray
) -> None:
    """`votes` is (rows, neighbours), and a tie goes to the nearest. `distances` is (rows, patterns)."""
    for row in range(len(votes)):
        winner = NO_MATCH
        most_support = 0
        for vote in votes[row]:
            support = 0
            for other in votes[row]:
                support += other == vote
            winner = vote if support > most_support else winner
            most_support = max(support, most_support)
        least, _ = extremes_of(distances[row])
        winners[row] = winner if least <= radius else NO_MATCH
        winning_distances[row] = distances[row, winner] if least <= radius else least


@dataclass(frozen=True)
class _Subsequences(ArrayTable):
    """Standardised windows of unequal lengths, padded with zeros."""

    values: np.ndarray
    lengths: np.ndarray
    times_us: np.ndarray


def discover_patterns(
    columns: np.ndarray,
    times_us: np.ndarray,
    span_us: int,
    length: int,
    mining: Mining,
    parallel_map: ParallelMap,
) -> Patterns:
    """Finds patterns of `length` points in one layer: (rows, columns, points), with points `span_us` apart."""
    sample = _sample_subsequences(columns, times_us, length, np.random.default_rng(mining.seed))
    radius = band_radius(length)
    candidates = Candidates(sample.values, sample.lengths)

    def distances_to_sample(shapes: list[np.ndarray]) -> np.ndarray:
        return candidates.squared(np.array(shapes), radius) / ((sample.lengths + length) / 2)

    # 1. The centres of clusters.
    clustering = cluster(sample.values, sample.lengths, mining.clusters, radius, mining.seed, parallel_map)
    shapes = [
        stretch_shape(clustering.centres[label, : clustering.centre_lengths[label]], length)
        for label in np.unique(clustering.labels)
    ]
    centre_count = len(shapes)

    # 2. Motifs, since k-means on sliding windows tends to sinusoids whatever the input (Keogh and Lin, 2003).
    is_full_length = sample.lengths == length
    windows = sample.values[is_full_length][:, :length]
    recurrence = _recurrence_distances(windows, sample.times_us[is_full_length], span_us, parallel_map)
    for _ in range(mining.motifs):
        contrast = distances_to_sample(shapes).min(axis=0)[is_full_length] / (recurrence + 0.01)
        if contrast.max() < _MOTIF_CONTRAST:
            break
        shapes.append(windows[contrast.argmax()])

    # 3. The radius and the residual set.
    return _with_residual_set(np.array(shapes), centre_count, sample, distances_to_sample(shapes), mining)


def stretch_shape(shape: np.ndarray, length: int) -> np.ndarray:
    """Resamples (points, columns) to another number of points, by linear interpolation."""
    positions = np.linspace(0, len(shape) - 1, length)
    return quantise(np.column_stack([np.interp(positions, np.arange(len(shape)), column) for column in shape.T]))


def _sample_subsequences(
    columns: np.ndarray, times_us: np.ndarray, usual_length: int, rng: np.random.Generator
) -> _Subsequences:
    """A sample, in random order, of the subsequences of 0.5 to 1.5 times the usual length.

    Half have the usual length, since that is what live windows have and what motifs are sought among.
    """
    count, width, points = columns.shape
    choices = np.clip(np.rint(_LENGTH_FACTORS * usual_length).astype(int), 3, points)
    lengths = np.where(np.arange(_SAMPLE_SIZE) % 2, rng.choice(choices, _SAMPLE_SIZE), usual_length)[: 2 * count]
    sources = np.resize(np.repeat(rng.permutation(count), 2), len(lengths))
    values = np.zeros((len(lengths), choices.max(), width), np.float32)
    for length in np.unique(lengths):
        rows = np.flatnonzero(lengths == length)
        if length == usual_length:
            starts = np.full(len(rows), points - length)
        else:
            starts = rng.integers(0, points - length + 1, len(rows))
        indices = starts[:, None, None] + np.arange(length)
        values[rows, :length] = standardised(np.take_along_axis(columns[sources[rows]], indices, axis=2))
    return _Subsequences(values, lengths, times_us[sources])


def _recurrence_distances(
    windows: np.ndarray, times_us: np.ndarray, span_us: int, parallel_map: ParallelMap
) -> np.ndarray:
    """Each window's mean squared distance to its k-th nearest neighbour, not counting those that overlap it."""
    candidates = Candidates(windows)
    length = windows.shape[1]

    def kth_distances(rows: slice) -> np.ndarray:
        distances = candidates.squared(windows[rows], band_radius(length))
        distances[np.abs(times_us[rows, None] - times_us) < length * span_us] = np.inf
        return np.take_along_axis(distances, nearest(distances, _RECURRENCES)[:, -1:], axis=1)[:, 0] / length

    return map_chunks(parallel_map, kth_distances, len(windows), _ROWS_PER_CHUNK)


def _with_residual_set(
    shapes: np.ndarray, centre_count: int, sample: _Subsequences, distances: np.ndarray, mining: Mining
) -> Patterns:
    """The shapes that have any window within the radius, the most common first. `distances` is (shapes, sample)."""
    labels = distances.argmin(axis=0)
    min_distances = distances.min(axis=0)
    radius = float(np.quantile(min_distances, mining.residual_share))
    inside = np.flatnonzero(min_distances <= radius)
    counts = np.bincount(labels[inside], minlength=len(shapes))
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    ranks = np.zeros(len(shapes), int)
    ranks[order] = np.arange(len(order))
    size = mining.residual_size or _RESIDUAL_SIZES[mining.rule]
    kept = inside[_balance_lengths(sample.lengths[inside], shapes.shape[1], size)]
    return Patterns(
        shapes=shapes[order],
        origins=["centre" if index < centre_count else "motif" for index in order],
        shares=(counts[order] / len(sample)).tolist(),
        radius=radius,
        residual=sample.values[kept],
        residual_lengths=sample.lengths[kept],
        residual_patterns=ranks[labels[kept]],
    )


def _balance_lengths(lengths: np.ndarray, usual_length: int, max_count: int) -> np.ndarray:
    """The indices of a SIMD block's worth of each length in turn, from the usual one outward, and then of the next."""
    ranks = np.zeros(len(lengths), int)
    for length in np.unique(lengths):
        ranks[lengths == length] = np.arange(np.count_nonzero(lengths == length))
    kept = np.lexsort((lengths, np.abs(lengths - usual_length), ranks // LANES))[:max_count]
    return kept[np.argsort(lengths[kept], kind="stable")]
