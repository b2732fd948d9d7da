"""Which windows a classifier learns from, so that its size and cost do not grow with their number."""

from typing import NamedTuple

import numpy as np

from ...schemas.errors import TercetError
from ...schemas.library.regimes import MAX_FRAMED_CHANNELS, MAX_LABELS
from .windows import RaggedWindows

_MOST_NUMBERS = 4_000_000
_FEWEST_OF_A_LABEL = 50


class WindowSample(NamedTuple):
    rows: np.ndarray
    labels: list[str]
    classes: np.ndarray
    """Of those rows, as indices into `labels`."""
    base_rates: np.ndarray
    """Among all the windows."""


def sample_windows(labels: list[str], length: int, channels: int, most: int, seed: int) -> WindowSample:
    """At random within each label. A rare label keeps more than its share."""
    names = sorted(set(labels))
    if len(names) > MAX_LABELS:
        raise TercetError(f"there are {len(names):,} different labels, and at most {MAX_LABELS} can be learnt")
    numbers = {name: number for number, name in enumerate(names)}
    classes = np.array([numbers[label] for label in labels])
    counts = np.bincount(classes)
    size = max(length * channels, (2 * channels) ** 2 * (channels <= MAX_FRAMED_CHANNELS))
    if 2 * len(names) * size > 8 * _MOST_NUMBERS:
        raise TercetError(f"windows of {length:,} points and {channels:,} channels are too large to learn from")
    most = max(min(most, _MOST_NUMBERS // size), 2 * len(names))
    kept = np.minimum(counts, max(min(_FEWEST_OF_A_LABEL, most // (2 * len(names))), 2))
    spare = counts - kept
    kept += np.minimum(spare, spare * (most - kept.sum()) // max(spare.sum(), 1))
    random = np.random.default_rng(seed)
    drawn = [random.permutation(np.flatnonzero(classes == own))[:count] for own, count in enumerate(kept)]
    rows = np.sort(np.concatenate(drawn))
    return WindowSample(rows, names, classes[rows], counts / len(labels))


# MERGED models/regimes/folds.py: Which windows are left out together while the rest are learnt from.

_FEW_WINDOWS = 200


class TooFewWindows(TercetError):
    pass


class Fold(NamedTuple):
    training: np.ndarray
    held_out: np.ndarray


def _count(windows: int) -> int:
    return min(10 if windows <= _FEW_WINDOWS else 5, windows)


def stratified_folds(classes: np.ndarray) -> list[Fold]:
    """For windows that have nothing to do with each other. Each class is dealt out in turn."""
    count = _count(len(classes))
    owners = np.argsort(np.argsort(classes, kind="stable")) % count
    return [Fold(np.flatnonzero(owners != fold), np.flatnonzero(owners == fold)) for fold in range(count)]


def blocked_folds(starts_us: np.ndarray, ends_us: np.ndarray) -> list[Fold]:
    """For windows cut from series. A fold is a stretch of time, and learns from no window that overlaps it.

    That goes for other series too, which may all be moved by one cause.
    """
    count = _count(len(ends_us))
    borders = np.unique(np.sort(ends_us)[np.arange(count) * len(ends_us) // count])
    owners = np.searchsorted(borders, ends_us, side="right") - 1
    folds = []
    for rows in (np.flatnonzero(owners == fold) for fold in range(len(borders))):
        is_apart = (ends_us <= starts_us[rows].min()) | (starts_us >= ends_us[rows].max())
        folds.append(Fold(np.flatnonzero(is_apart), rows))
    return folds


def without_own_incidents(folds: list[Fold], incidents: np.ndarray) -> list[Fold]:
    """No fold learns from an incident that it holds a part of. Windows of no incident have the number -1."""
    return [
        Fold(training[(incidents[training] < 0) | ~np.isin(incidents[training], incidents[held_out])], held_out)
        for training, held_out in folds
    ]


def telling(folds: list[Fold], classes: np.ndarray) -> list[Fold]:
    """A left-out window says nothing unless its own label and another were learnt."""
    return [
        Fold(training, rows)
        for training, held_out in folds
        if len(set(classes[training])) > 1 and len(rows := held_out[np.isin(classes[held_out], classes[training])])
    ]


# MERGED models/regimes/wandering.py: Finds the channels of a series whose level wanders, as a price does. Tomorrow's will be one that was never learnt.

# shares of the variance of the windows' levels
_MOST_BY_LABEL = 0.25
_LEAST_BY_TIME = 0.25


def wandering_channels(windows: RaggedWindows, classes: np.ndarray, folds: list[Fold]) -> list[int]:
    """Those whose level goes with the stretch of time and not with the label, and moves more than a window does."""
    levels = windows.levels()
    stretches = np.empty(len(classes), np.int64)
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
