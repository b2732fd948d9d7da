"""The labels of a series.

A label arrives as an event named `label:` and its text. It holds until the next one, and an empty text ends it.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from ...schemas.errors import TercetError
from ...schemas.settings import Layout
from ...schemas.time import Span
from ..events import EVERY_SERIES, LABEL_PREFIX
from ..history import group_rows


def canonical_label(label: str) -> float | str:
    """Returns a key that is equal for every spelling of one number.

    >>> canonical_label("1") == canonical_label("1.0000000e+00")
    True
    """
    try:
        return label if label.isalpha() else float(label)
    except ValueError:
        return label


def one_versus_rest(label: str, versus: str | None) -> str:
    """Returns what a label becomes when the label `versus`, if any, is told apart from all the others.

    >>> one_versus_rest("sunday", versus="weekday")
    'not weekday'
    """
    if not (versus and label):
        return label
    return versus if canonical_label(label) == canonical_label(versus) else f"not {versus}"


def check_versus(labels: np.ndarray | list[str], versus: str | None) -> None:
    """Raises TercetError if `--regime-versus` names a label that no window has."""
    if versus and versus not in labels:
        raise TercetError(f"--regime-versus: no window is labelled {versus!r}")


class LabelTimeline:
    """Looks up the label that a series had at a time. A label for the series `*` holds for all."""

    def __init__(self, events: Iterable[tuple[str, str, int]], versus: str | None) -> None:
        self._changes = defaultdict[str, list[tuple[int, str]]](list)
        self._changes_of = cache(self._sort_changes)
        for series, name, time_us in events:
            if name.startswith(LABEL_PREFIX):
                self._changes[series].append((time_us, one_versus_rest(name.removeprefix(LABEL_PREFIX), versus)))

    def __bool__(self) -> bool:
        """Whether any series has a label at any time."""
        return any(label for changes in self._changes.values() for _, label in changes)

    def window_labels(
        self, names: Sequence[str], series: np.ndarray, ends_us: np.ndarray, layout: Layout, every: Span | None
    ) -> np.ndarray:
        """Returns each window's label, or "" if it has none. `series` holds each window's index into `names`.

        That is the label just before the window closed or, if `every` is longer than a bar, in the middle of that span.
        """
        times_us = ends_us - (every.us // 2 if every and every.us > layout.layers.step.us else 1)
        window_labels = np.full(len(series), "", object)
        for name, rows in zip(names, group_rows(series, len(names)), strict=False):
            changes_us, labels = self._changes_of(name)
            window_labels[rows] = labels[np.searchsorted(changes_us, times_us[rows], side="right")]
        return window_labels

    def _sort_changes(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Returns the times at which a series' label changes, and the labels before, between and after them."""
        changes = sorted(self._changes[EVERY_SERIES] + self._changes[name], key=lambda change: change[0])
        return np.array([time_us for time_us, _ in changes]), np.array(["", *(label for _, label in changes)], object)
