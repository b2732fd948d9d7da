"""Chooses the windows that a classifier trains on, and splits them into folds for cross-validation."""

from typing import NamedTuple

import numpy as np

from ...schemas.errors import TercetError
from ...schemas.library.regimes import MAX_FRAMED_CHANNELS, MAX_LABELS

NO_INCIDENT = -1

_MAX_SAMPLE_NUMBERS = 4_000_000
_MIN_WINDOWS_PER_LABEL = 50
_MAX_WINDOWS_FOR_TEN_FOLDS = 200


class WindowSample(NamedTuple):
    """The windows that were chosen for training, with their labels."""

    rows: np.ndarray
    """The chosen windows, in rising order."""
    labels: list[str]
    """The distinct labels, sorted."""
    classes: np.ndarray
    """Each chosen window's index into `labels`."""
    base_rates: np.ndarray
    """Each label's share of all the windows, chosen or not."""


class Fold(NamedTuple):
    """One split of a sample, as the rows to train on and the rows to score."""

    training: np.ndarray
    held_out: np.ndarray


def sample_windows(labels: list[str], length: int, channels: int, max_windows: int, seed: int) -> WindowSample:
    """Draws a stratified sample, so that a classifier's size and cost are bounded. A rare label is oversampled.

    >>> sample = sample_windows(["calm"] * 990 + ["storm"] * 10, length=24, channels=1, max_windows=100, seed=0)
    >>> np.bincount(sample.classes).tolist()
    [90, 10]
    """
    names = sorted(set(labels))
    if len(names) > MAX_LABELS:
        raise TercetError(f"there are {len(names):,} different labels, and at most {MAX_LABELS} can be learnt")
    covariance_size = (2 * channels) ** 2 if channels <= MAX_FRAMED_CHANNELS else 0
    numbers_per_window = max(length * channels, covariance_size)
    min_windows = 2 * len(names)
    if min_windows * numbers_per_window > 8 * _MAX_SAMPLE_NUMBERS:
        raise TercetError(f"windows of {length:,} points and {channels:,} channels are too large to learn from")
    budget = max(min(max_windows, _MAX_SAMPLE_NUMBERS // numbers_per_window), min_windows)

    # Each label gets a floor, and the rest of the budget is shared in proportion.
    class_of_label = {name: index for index, name in enumerate(names)}
    classes = np.array([class_of_label[label] for label in labels])
    counts = np.bincount(classes)
    quotas = np.minimum(counts, max(min(_MIN_WINDOWS_PER_LABEL, budget // min_windows), 2))
    spare = counts - quotas
    quotas += np.minimum(spare, spare * (budget - quotas.sum()) // max(spare.sum(), 1))

    rng = np.random.default_rng(seed)
    drawn = [rng.permutation(np.flatnonzero(classes == index))[:quota] for index, quota in enumerate(quotas)]
    rows = np.sort(np.concatenate(drawn))
    return WindowSample(rows, names, classes[rows], counts / len(labels))


def stratified_folds(classes: np.ndarray) -> list[Fold]:
    """Returns folds for independent windows. Each class is spread evenly over them."""
    count = _fold_count(len(classes))
    fold_of_row = np.argsort(np.argsort(classes, kind="stable")) % count
    return [Fold(np.flatnonzero(fold_of_row != fold), np.flatnonzero(fold_of_row == fold)) for fold in range(count)]


def blocked_folds(starts_us: np.ndarray, ends_us: np.ndarray) -> list[Fold]:
    """Returns folds for windows cut from series. Each holds out a block of time, and purges windows that overlap it.

    The windows of other series are purged too, since one cause may move them all.
    """
    count = _fold_count(len(ends_us))
    borders_us = np.unique(np.sort(ends_us)[np.arange(count) * len(ends_us) // count])
    fold_of_row = np.searchsorted(borders_us, ends_us, side="right") - 1
    folds = []
    for fold in range(len(borders_us)):
        held_out = np.flatnonzero(fold_of_row == fold)
        is_apart = (ends_us <= starts_us[held_out].min()) | (starts_us >= ends_us[held_out].max())
        folds.append(Fold(np.flatnonzero(is_apart), held_out))
    return folds


def purge_incidents(folds: list[Fold], incidents: np.ndarray) -> list[Fold]:
    """Drops from each fold's training rows every incident of which the fold holds out a part."""
    purged = []
    for training, held_out in folds:
        is_apart = (incidents[training] == NO_INCIDENT) | ~np.isin(incidents[training], incidents[held_out])
        purged.append(Fold(training[is_apart], held_out))
    return purged


def informative_folds(folds: list[Fold], classes: np.ndarray) -> list[Fold]:
    """Keeps the held-out windows whose fold trains on their own label and on another. The rest measure nothing."""
    informative = []
    for training, held_out in folds:
        scorable = held_out[np.isin(classes[held_out], classes[training])]
        if len(set(classes[training])) > 1 and len(scorable):
            informative.append(Fold(training, scorable))
    return informative


def _fold_count(windows: int) -> int:
    return min(10 if windows <= _MAX_WINDOWS_FOR_TEN_FOLDS else 5, windows)
