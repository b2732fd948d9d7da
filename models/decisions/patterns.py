"""Segmentation, patterns and the residual set."""

from dataclasses import dataclass

import numpy as np

from ...schemas.library import Patterns
from ...schemas.settings import Mining
from ..bars.normalise import amplitude, band_radius, quantise, standardised
from ..bars.tables import ArrayTable
from ..dtw import Candidates
from ..dtw.kmeans import cluster
from ..dtw.search import nearest
from ..parallel import ParallelMap, map_chunks

_SEGMENTS = 4096
_RECURRENCES = 8
_MOTIF_CONTRAST = 3.0  # how much nearer, in squares, a motif is to its recurrences than to any pattern so far


@dataclass(frozen=True)
class Segments(ArrayTable):
    values: np.ndarray
    lengths: np.ndarray
    times_us: np.ndarray


def discover_patterns(
    columns: np.ndarray, times_us: np.ndarray, span_us: int, window: int, mining: Mining, seed: int, spread: ParallelMap
) -> Patterns:
    """`columns` is (occasions, columns, points) of one layer, whose points are `span_us` apart."""
    rng = np.random.default_rng(seed)
    segments = segment(columns, times_us, window, rng)
    radius = band_radius(window)
    clustering = cluster(segments.values, segments.lengths, mining.clusters, radius, seed, spread)
    centres = [
        stretch_shape(clustering.centres[index, : clustering.centre_lengths[index]], window)
        for index in np.unique(clustering.labels)
    ]
    packed = Candidates(segments.values, segments.lengths)

    def apart(shapes: list[np.ndarray]) -> np.ndarray:
        return packed.squared(np.array(shapes), radius) / ((segments.lengths + window) / 2)

    # k-means on sliding windows tends to sinusoids whatever the input (Keogh and Lin, 2003). Motifs do not.
    usual = segments[segments.lengths == window]
    shapes = centres.copy()
    reach = _reach_of_recurrences(usual.values[:, :window], usual.times_us, span_us, spread)
    for _ in range(mining.motifs):
        contrast = apart(shapes).min(axis=0)[segments.lengths == window] / (reach + 0.01)
        if contrast.max() < _MOTIF_CONTRAST:
            break
        shapes.append(usual.values[contrast.argmax(), :window])

    distances = apart(shapes)
    labels = distances.argmin(axis=0)
    least = distances.min(axis=0)
    limit = float(np.quantile(least, mining.residual_share))
    inside = np.flatnonzero(least <= limit)
    counts = np.bincount(labels[inside], minlength=len(shapes))
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    renumbered = np.zeros(len(shapes), int)
    renumbered[order] = np.arange(len(order))
    kept = inside[_evenly_by_length(segments.lengths[inside], mining.residual_size)]
    return Patterns(
        shapes=np.array(shapes)[order],
        origins=["centre" if index < len(centres) else "motif" for index in order],
        shares=(counts[order] / len(segments)).tolist(),
        radius=limit,
        residual=segments.values[kept],
        residual_lengths=segments.lengths[kept],
        residual_patterns=renumbered[labels[kept]],
    )


def segment(columns: np.ndarray, times_us: np.ndarray, window: int, rng: np.random.Generator) -> Segments:
    """A sample, in random order, of the windows of 0.5 to 1.5 times the usual length at every stride.

    Half have the usual length, since that is what live windows have and what motifs are sought among.
    """
    count, width, points = columns.shape
    choices = np.clip(np.rint(np.arange(5, 16) / 10 * window).astype(int), 3, points)
    lengths = np.where(np.arange(_SEGMENTS) % 2, rng.choice(choices, _SEGMENTS), window)[: 2 * count]
    sources = np.resize(np.repeat(rng.permutation(count), 2), len(lengths))
    values = np.zeros((len(lengths), choices.max(), width), np.float32)
    for length in np.unique(lengths):
        rows = np.flatnonzero(lengths == length)
        starts = (
            np.full(len(rows), points - length) if length == window else rng.integers(0, points - length + 1, len(rows))
        )
        cut = np.take_along_axis(columns[sources[rows]], starts[:, None, None] + np.arange(length), axis=2)
        values[rows, :length] = standardised(cut)
    return Segments(values, lengths, times_us[sources])


def stretch_shape(shape: np.ndarray, length: int) -> np.ndarray:
    """(points, columns), drawn with another number of points."""
    places = np.linspace(0, len(shape) - 1, length)
    return quantise(np.column_stack([np.interp(places, np.arange(len(shape)), column) for column in shape.T]))


def _reach_of_recurrences(windows: np.ndarray, times_us: np.ndarray, span_us: int, spread: ParallelMap) -> np.ndarray:
    """How far each window must look to meet itself several times. Windows that overlap it do not count."""
    packed = Candidates(windows)
    length = windows.shape[1]

    def reach(rows: slice) -> np.ndarray:
        distances = packed.squared(windows[rows], band_radius(length))
        distances[np.abs(times_us[rows, None] - times_us) < length * span_us] = np.inf
        return np.take_along_axis(distances, nearest(distances, _RECURRENCES)[:, -1:], axis=1)[:, 0] / length

    return map_chunks(spread, reach, len(windows), 256)


def _evenly_by_length(lengths: np.ndarray, most: int) -> np.ndarray:
    """The first few of each length. Equal numbers fill the SIMD lanes, which each take windows of one length."""
    place = np.zeros(len(lengths), int)
    for length in np.unique(lengths):
        place[lengths == length] = np.arange(np.count_nonzero(lengths == length))
    kept = np.argsort(place, kind="stable")[:most]
    return kept[np.argsort(lengths[kept], kind="stable")]


# MERGED models/patterns/matching.py: Live windows against a layer's residual set.

NO_MATCH = -1
_VOTERS = 5


class _Search:
    """Finds the nearest of some windows of unequal lengths, by mean square per point."""

    def __init__(self, windows: np.ndarray, lengths: np.ndarray, query_length: int) -> None:
        self._packed = Candidates(windows, lengths)
        self.length = query_length
        self._per_point = (2 / (lengths + query_length)).astype(np.float32)

    def distances(self, queries: np.ndarray) -> np.ndarray:
        found = self._packed.squared(queries, band_radius(self.length))
        found *= self._per_point
        return found


class PatternMatcher:
    """Classifies a window by its nearest neighbours in the residual set."""

    def __init__(self, patterns: Patterns) -> None:
        self._patterns = patterns
        (count, self.length, _) = patterns.shapes.shape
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
            rows = lengths == length
            cut = prefix_of(int(length))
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
