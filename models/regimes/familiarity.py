"""Whether a window is like any that was learnt from. The members only say which label it is least unlike."""

import numpy as np

from ...schemas.library.regimes import SKETCH_POINTS, Classifier, Outlines
from ..dtw import Candidates
from .folds import Fold

_LEAST_SPREAD = 0.02  # in deviations of the channel. Any that are far smaller all count as level
_LEAST_UNIT, _LEAST_REACH = 0.1, 0.5
_NOVEL_BEYOND, _UNKNOWN_BEYOND = 1.5, 2.5  # times the reach


def fit_outlines(shapes: np.ndarray, folds: list[Fold]) -> dict[str, Outlines]:
    """The reach is as far as all but one in a hundred left-out windows lay from the nearest of the rest."""

    def fitted(numbers: np.ndarray, units: np.ndarray) -> Outlines:
        known = numbers / units
        apart = np.concatenate([_least_distances(Candidates(known[learnt]), known[left]) for learnt, left in folds])
        return Outlines(units=units, known=known, reach=max(np.quantile(apart, 0.99, method="higher"), _LEAST_REACH))

    sizes, sketches = _sizes(shapes), _sketches(shapes)
    return {
        "sizes": fitted(sizes, np.maximum(sizes.std(axis=0), _LEAST_UNIT)),
        "sketches": fitted(sketches, np.ones(sketches.shape[1], np.float32)),
    }


class Familiarity:
    def __init__(self, classifier: Classifier) -> None:
        kinds = (_sizes, classifier.sizes), (_sketches, classifier.sketches)
        self._kinds = [(outline, stored, Candidates(stored.known)) for outline, stored in kinds if stored]

    def of(self, shapes: np.ndarray) -> np.ndarray:
        """1 for an ordinary window. Below that it is novel, and at 0 nothing that was learnt applies."""
        apart = np.zeros(len(shapes))
        for outline, stored, known in self._kinds:
            apart = np.maximum(apart, _least_distances(known, outline(shapes) / stored.units) / stored.reach)
        return np.interp(apart, (_NOVEL_BEYOND, _UNKNOWN_BEYOND), (1, 0))


def faded(said: np.ndarray, familiarity: np.ndarray, base_rates: np.ndarray) -> np.ndarray:
    """Probabilities moved toward the base rates, but never so far that another label takes the lead."""
    best = said.argmax(axis=1)[:, None]
    behind, ahead = np.maximum(base_rates - base_rates[best], 0), np.take_along_axis(said, best, 1) - said
    tie = (behind / np.maximum(behind + ahead, 1e-300)).max(axis=1)
    kept = np.maximum(familiarity, tie + 0.01 * (1 - tie))[:, None]
    return kept * said + (1 - kept) * base_rates


def _sizes(shapes: np.ndarray) -> np.ndarray:
    """Each channel's level, and the logarithms of its spread and of the size of its short and long moves."""
    lines = np.ascontiguousarray(shapes.swapaxes(1, 2))
    length, levels = lines.shape[2], lines.mean(axis=2, keepdims=True)
    moves = [lines - levels, *(lines[..., lag:] - lines[..., :-lag] for lag in (1, length // 8 + 2))]
    sizes = [np.log(np.sqrt(np.square(own).sum(axis=2) / length) + _LEAST_SPREAD) for own in moves]
    return np.hstack([levels[..., 0], *sizes])


def _sketches(shapes: np.ndarray) -> np.ndarray:
    """Each channel's means over equal parts of the window, less their own mean."""
    lines, length = np.ascontiguousarray(shapes.swapaxes(1, 2)), shapes.shape[1]
    borders = np.linspace(0, length, min(SKETCH_POINTS, length) + 1).astype(np.int64)
    means = np.add.reduceat(lines, borders[:-1], axis=2) / np.diff(borders).astype(np.float32)
    return (means - means.mean(axis=2, keepdims=True)).reshape(len(shapes), -1)


def _least_distances(known: Candidates, asked: np.ndarray) -> np.ndarray:
    return np.sqrt(known.squared(asked, 0).min(axis=1), dtype=float)
