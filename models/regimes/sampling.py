"""Which windows a classifier learns from, so that its size and cost do not grow with their number."""

from typing import NamedTuple

import numpy as np

from ...schemas.errors import TercetError
from ...schemas.library.regimes import MOST_FRAMED_CHANNELS, MOST_LABELS

_MOST_NUMBERS = 4_000_000
_FEWEST_OF_A_LABEL = 50


class Sample(NamedTuple):
    rows: np.ndarray
    labels: list[str]
    classes: np.ndarray
    """Of those rows, as indices into `labels`."""
    base_rates: np.ndarray
    """Among all the windows."""


def sample_of(labels: list[str], length: int, channels: int, most: int, seed: int) -> Sample:
    """At random within each label. A rare label keeps more than its share."""
    names = sorted(set(labels))
    if len(names) > MOST_LABELS:
        raise TercetError(f"there are {len(names):,} different labels, and at most {MOST_LABELS} can be learnt")
    numbers = {name: number for number, name in enumerate(names)}
    classes = np.array([numbers[label] for label in labels])
    counts = np.bincount(classes)
    size = max(length * channels, (2 * channels) ** 2 * (channels <= MOST_FRAMED_CHANNELS))
    if 2 * len(names) * size > 8 * _MOST_NUMBERS:
        raise TercetError(f"windows of {length:,} points and {channels:,} channels are too large to learn from")
    most = max(min(most, _MOST_NUMBERS // size), 2 * len(names))
    kept = np.minimum(counts, max(min(_FEWEST_OF_A_LABEL, most // (2 * len(names))), 2))
    spare = counts - kept
    kept += np.minimum(spare, spare * (most - kept.sum()) // max(spare.sum(), 1))
    random = np.random.default_rng(seed)
    drawn = [random.permutation(np.flatnonzero(classes == own))[:count] for own, count in enumerate(kept)]
    rows = np.sort(np.concatenate(drawn))
    return Sample(rows, names, classes[rows], counts / len(labels))
