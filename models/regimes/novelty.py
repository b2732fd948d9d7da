"""Whether a window is like any that was learnt from. The members only say which label it is least unlike."""

import numpy as np

from ...schemas.library.regimes import SKETCH_POINTS, Classifier, NoveltyModel
from ..dtw import Candidates
from .sampling import Fold

_LEAST_SPREAD = 0.02  # in deviations of the channel. Any that are far smaller all count as level
_LEAST_UNIT = 0.1
_LEAST_REACH = 0.5
_NOVEL_BEYOND = 1.5  # times the reach
_FEWEST_FOR_OWN_REACH = 50
_MOST_TAIL = 2.5
"""A label's reach is at most this many times what nine in ten of its windows kept within. The windows on the edge of
an incident would stretch it without end."""
_KEPT_IN_DOUBT = 0.1


def fit_outlines(shapes: np.ndarray, classes: np.ndarray, folds: list[Fold]) -> dict[str, NoveltyModel]:
    """The reach is as far as all but one in a hundred left-out windows lay from the nearest of the rest.

    A label with enough windows has its own, so that a wide-ranging label does not make all windows look familiar.
    """
    labels = range(classes.max() + 1)
    left_out = np.concatenate([classes[fold.held_out] for fold in folds])

    def fitted(numbers: np.ndarray, units: np.ndarray) -> NoveltyModel:
        known = numbers / units
        apart = np.concatenate([_least_distances(Candidates(known[learnt]), known[left]) for learnt, left in folds])
        reach = max(np.quantile(apart, 0.99, method="higher"), _LEAST_REACH)
        reaches = [_own_reach(apart[left_out == label]) or reach for label in labels]
        return NoveltyModel(units=units, known=known, reach=reach, reaches=reaches)

    sizes = _sizes(shapes)
    sketches = _sketches(shapes)
    # The usual size within a label. A deviation over all the windows would be set by the largest incident.
    middles = np.array([np.median(sizes[classes == label], axis=0) for label in labels])
    deviations = 1.48 * np.median(np.abs(sizes - middles[classes]), axis=0)
    return {
        "sizes": fitted(sizes, np.maximum(deviations, _LEAST_UNIT)),
        "sketches": fitted(sketches, np.ones(sketches.shape[1], np.float32)),
    }


def _own_reach(apart: np.ndarray) -> float | None:
    if len(apart) < _FEWEST_FOR_OWN_REACH:
        return None
    most, nearly_all = np.quantile(apart, (0.9, 0.99), method="higher")
    return float(max(min(nearly_all, _MOST_TAIL * most), _LEAST_REACH))


class NoveltyDetector:
    def __init__(self, classifier: Classifier) -> None:
        kinds = (_sizes, classifier.sizes), (_sketches, classifier.sketches)
        labels = len(classifier.labels)
        self._kinds = [
            (outline, stored.units, Candidates(stored.known), np.array(stored.reaches or [stored.reach] * labels))
            for outline, stored in kinds
            if stored
        ]

    def is_novel(self, shapes: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Whether each window lies further from all that were learnt than those of its label do."""
        found = np.zeros(len(shapes), bool)
        for outline, units, known, reaches in self._kinds:
            found |= _least_distances(known, outline(shapes) / units) > _NOVEL_BEYOND * reaches[labels]
        return found


def flatten_probabilities(said: np.ndarray, in_doubt: np.ndarray) -> np.ndarray:
    """Makes the probabilities of some windows nearly equal, in the same order.

    The base rates would not do: they are those of familiar windows, and make a common label look certain.
    """
    return np.where(in_doubt[:, None], _KEPT_IN_DOUBT * said + (1 - _KEPT_IN_DOUBT) / said.shape[1], said)


def _sizes(shapes: np.ndarray) -> np.ndarray:
    """Each channel's level, and the logarithms of its spread and of the size of its short and long moves."""
    lines = np.ascontiguousarray(shapes.swapaxes(1, 2))
    length = lines.shape[2]
    levels = lines.mean(axis=2, keepdims=True)
    moves = [lines - levels, *(lines[..., lag:] - lines[..., :-lag] for lag in (1, length // 8 + 2))]
    sizes = [np.log(np.sqrt(np.square(own).sum(axis=2) / length) + _LEAST_SPREAD) for own in moves]
    return np.hstack([levels[..., 0], *sizes])


def _sketches(shapes: np.ndarray) -> np.ndarray:
    """Each channel's means over equal parts of the window, less their own mean."""
    lines = np.ascontiguousarray(shapes.swapaxes(1, 2))
    length = shapes.shape[1]
    borders = np.linspace(0, length, min(SKETCH_POINTS, length) + 1).astype(np.int64)
    means = np.add.reduceat(lines, borders[:-1], axis=2) / np.diff(borders).astype(np.float32)
    return (means - means.mean(axis=2, keepdims=True)).reshape(len(shapes), -1)


def _least_distances(known: Candidates, asked: np.ndarray) -> np.ndarray:
    return np.sqrt(known.squared(asked, 0).min(axis=1), dtype=float)
