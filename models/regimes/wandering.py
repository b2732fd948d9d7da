"""Finds the channels of a series whose level wanders, as a price does. Tomorrow's will be one that was never learnt."""

import numpy as np

from .folds import Fold
from .windows import Windows

_MOST_BY_LABEL, _LEAST_BY_TIME = 0.25, 0.25  # shares of the variance of the windows' levels


def wandering_channels(windows: Windows, classes: np.ndarray, folds: list[Fold]) -> list[int]:
    """Those whose level goes with the stretch of time and not with the label, and moves more than a window does."""
    levels, stretches = windows.levels(), np.empty(len(classes), np.int64)
    for number, fold in enumerate(folds):
        stretches[fold.held_out] = number
    total = levels.var(axis=0)
    inside = np.square(windows.centred(list(range(windows.channels))).scaling().scales)
    by_label, by_time = (_variance_between(levels, groups) for groups in (classes, stretches))
    return np.flatnonzero(
        (by_label < _MOST_BY_LABEL * total) & (by_time > _LEAST_BY_TIME * total) & (total > inside)
    ).tolist()


def _variance_between(levels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    means = np.array([levels[groups == group].mean(axis=0) for group in range(groups.max() + 1)])
    return means[groups].var(axis=0)
