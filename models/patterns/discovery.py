"""Segmentation, patterns and the residual set."""

from dataclasses import dataclass

import numpy as np

from ...schemas.library import Patterns
from ...schemas.settings import Mining
from ..bars.batches import Table
from ..dtw import Candidates
from ..kmeans import cluster
from ..nearest import nearest
from ..spread import Spread, in_pieces
from ..windows.shapes import band_radius, on_grid, standardised

_SEGMENTS = 4096
_RECURRENCES = 8
_MOTIF_CONTRAST = 3.0  # how much nearer, in squares, a motif is to its recurrences than to any pattern so far


@dataclass(frozen=True)
class Segments(Table):
    values: np.ndarray
    lengths: np.ndarray
    times_us: np.ndarray


def discover(
    columns: np.ndarray, times_us: np.ndarray, span_us: int, window: int, mining: Mining, seed: int, spread: Spread
) -> Patterns:
    """`columns` is (occasions, columns, points) of one layer, whose points are `span_us` apart."""
    rng = np.random.default_rng(seed)
    segments, radius = segment(columns, times_us, window, rng), band_radius(window)
    clustering = cluster(segments.values, segments.lengths, mining.clusters, radius, seed, spread)
    centres = [
        stretched(clustering.centres[index, : clustering.centre_lengths[index]], window)
        for index in np.unique(clustering.labels)
    ]
    packed = Candidates(segments.values, segments.lengths)

    def apart(shapes: list[np.ndarray]) -> np.ndarray:
        return packed.squared(np.array(shapes), radius) / ((segments.lengths + window) / 2)

    # k-means on sliding windows tends to sinusoids whatever the input (Keogh and Lin, 2003). Motifs do not.
    usual = segments[segments.lengths == window]
    shapes, reach = centres.copy(), _reach_of_recurrences(usual.values[:, :window], usual.times_us, span_us, spread)
    for _ in range(mining.motifs):
        contrast = apart(shapes).min(axis=0)[segments.lengths == window] / (reach + 0.01)
        if contrast.max() < _MOTIF_CONTRAST:
            break
        shapes.append(usual.values[contrast.argmax(), :window])

    distances = apart(shapes)
    labels, least = distances.argmin(axis=0), distances.min(axis=0)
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


def stretched(shape: np.ndarray, length: int) -> np.ndarray:
    """(points, columns), drawn with another number of points."""
    places = np.linspace(0, len(shape) - 1, length)
    return on_grid(np.column_stack([np.interp(places, np.arange(len(shape)), column) for column in shape.T]))


def _reach_of_recurrences(windows: np.ndarray, times_us: np.ndarray, span_us: int, spread: Spread) -> np.ndarray:
    """How far each window must look to meet itself several times. Windows that overlap it do not count."""
    packed, length = Candidates(windows), windows.shape[1]

    def reach(rows: slice) -> np.ndarray:
        distances = packed.squared(windows[rows], band_radius(length))
        distances[np.abs(times_us[rows, None] - times_us) < length * span_us] = np.inf
        return np.take_along_axis(distances, nearest(distances, _RECURRENCES)[:, -1:], axis=1)[:, 0] / length

    return in_pieces(spread, reach, len(windows), 256)


def _evenly_by_length(lengths: np.ndarray, most: int) -> np.ndarray:
    """The first few of each length. Equal numbers fill the SIMD lanes, which each take windows of one length."""
    place = np.zeros(len(lengths), int)
    for length in np.unique(lengths):
        place[lengths == length] = np.arange(np.count_nonzero(lengths == length))
    kept = np.argsort(place, kind="stable")[:most]
    return kept[np.argsort(lengths[kept], kind="stable")]
