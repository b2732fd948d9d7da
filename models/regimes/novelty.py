"""Detects windows that are unlike every training window. The members cannot: they only rank the labels.

A window is summarised in two ways, by its sizes and by a sketch of its shape. It is novel if either summary lies too
far from its nearest neighbour among the training windows.
"""

from typing import NamedTuple

import numpy as np

from ...schemas.library.regimes import SKETCH_POINTS, Classifier, NoveltyModel
from ..dtw import Candidates
from .sampling import Fold

_MIN_SPREAD = 0.02  # in standard deviations of the channel: all spreads far below it count as flat
_MIN_UNIT = 0.1
_MAD_TO_DEVIATION = 1.48
_MIN_RADIUS = 0.5
_NOVEL_RADII = 1.5  # a window is novel beyond so many radii
_MIN_WINDOWS_FOR_LABEL_RADIUS = 50
_MAX_TAIL_RATIO = 2.5
"""Caps a label's radius at this multiple of its 90th percentile. Windows on an incident's edge would inflate it."""
_SHARE_KEPT_BY_FLATTENING = 0.1
_FIRST_SAMPLE = 128


class NoveltyModels(NamedTuple):
    """The fitted model of each of the two summaries."""

    sizes: NoveltyModel
    sketches: NoveltyModel


def fit_novelty(windows: np.ndarray, classes: np.ndarray, folds: list[Fold]) -> NoveltyModels:
    """Fits both summaries to standardised windows of one length."""
    sizes = _sizes(windows)
    sketches = _sketches(windows)
    # Sizes are measured in their spread within a label. The spread over all windows would be the largest incident's.
    medians = np.array([np.median(sizes[classes == label], axis=0) for label in range(classes.max() + 1)])
    deviations = _MAD_TO_DEVIATION * np.median(np.abs(sizes - medians[classes]), axis=0)
    return NoveltyModels(
        sizes=_fit_summary(sizes, np.maximum(deviations, _MIN_UNIT), classes, folds),
        sketches=_fit_summary(sketches, np.ones(sketches.shape[1], np.float32), classes, folds),
    )


def _fit_summary(summaries: np.ndarray, units: np.ndarray, classes: np.ndarray, folds: list[Fold]) -> NoveltyModel:
    """Sets the radius (stored as `reach`) to the 99th percentile of held-out windows' nearest-neighbour distances.

    A label with enough windows gets its own radius, so that a wide-ranging label does not make all look familiar.
    """
    known = summaries / units
    distances = np.concatenate(
        [_nearest_distances(Candidates(known[fold.training]), known[fold.held_out]) for fold in folds]
    )
    held_out_classes = np.concatenate([classes[fold.held_out] for fold in folds])
    radius = max(np.quantile(distances, 0.99, method="higher"), _MIN_RADIUS)
    radii = [_label_radius(distances[held_out_classes == label]) or radius for label in range(classes.max() + 1)]
    return NoveltyModel(units=units, known=known, reach=radius, reaches=radii)


def _label_radius(distances: np.ndarray) -> float | None:
    if len(distances) < _MIN_WINDOWS_FOR_LABEL_RADIUS:
        return None
    p90, p99 = np.quantile(distances, (0.9, 0.99), method="higher")
    return float(max(min(p99, _MAX_TAIL_RATIO * p90), _MIN_RADIUS))


class NoveltyDetector:
    """Tests windows against the novelty models of a fitted classifier."""

    def __init__(self, classifier: Classifier) -> None:
        label_count = len(classifier.labels)
        self._summaries = [
            (summarise, model.units, _samples(model.known), np.array(model.reaches or [model.reach] * label_count))
            for summarise, model in ((_sizes, classifier.sizes), (_sketches, classifier.sketches))
            if model
        ]

    def is_novel(self, windows: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Returns whether each window lies further from the training windows than is usual for its predicted class."""
        is_novel = np.zeros(len(windows), bool)
        for summarise, units, samples, radii in self._summaries:
            summaries = summarise(windows) / units
            limits = _NOVEL_RADII * radii[classes]
            far = np.arange(len(windows))
            for known in samples:
                far = far[_nearest_distances(known, summaries[far]) > limits[far]]
            is_novel[far] = True
        return is_novel


def _samples(known: np.ndarray) -> list[Candidates]:
    """An even sample of the known windows, and then all. Most windows are near one of the sample, which settles it."""
    return [Candidates(known[:: -(-len(known) // _FIRST_SAMPLE)]), Candidates(known)]


def flatten_probabilities(probabilities: np.ndarray, is_doubtful: np.ndarray) -> np.ndarray:
    """Makes the doubtful rows nearly uniform, and keeps the order of their labels.

    The base rates would not do: they are those of familiar windows, and make a common label look certain.
    """
    flat = _SHARE_KEPT_BY_FLATTENING * probabilities + (1 - _SHARE_KEPT_BY_FLATTENING) / probabilities.shape[1]
    return np.where(is_doubtful[:, None], flat, probabilities)


def _sizes(windows: np.ndarray) -> np.ndarray:
    """Returns each channel's level, and the logarithms of its spread and of the size of its short and long moves."""
    length = windows.shape[1]
    channels = np.ascontiguousarray(windows.swapaxes(1, 2))
    levels = channels.mean(axis=2, keepdims=True)
    moves = [channels - levels, *(channels[..., lag:] - channels[..., :-lag] for lag in (1, length // 8 + 2))]
    log_sizes = [np.log(np.sqrt(np.square(move).sum(axis=2) / length) + _MIN_SPREAD) for move in moves]
    return np.hstack([levels[..., 0], *log_sizes])


def _sketches(windows: np.ndarray) -> np.ndarray:
    """Returns each channel's piecewise aggregate approximation: its means over equal parts, centred on zero."""
    length = windows.shape[1]
    channels = np.ascontiguousarray(windows.swapaxes(1, 2))
    borders = np.linspace(0, length, min(SKETCH_POINTS, length) + 1).astype(np.int64)
    means = np.add.reduceat(channels, borders[:-1], axis=2) / np.diff(borders).astype(np.float32)
    return (means - means.mean(axis=2, keepdims=True)).reshape(len(windows), -1)


def _nearest_distances(known: Candidates, queries: np.ndarray) -> np.ndarray:
    """Returns each query's Euclidean distance to its nearest neighbour. That is DTW with a band of radius 0."""
    return np.sqrt(known.squared(queries, 0).min(axis=1), dtype=float)
