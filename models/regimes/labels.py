"""Labels travel as events, named `label:` and their text. Each holds until the next, and an empty one ends it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ...miner.history import read_history
from ...schemas.errors import TercetError
from ...schemas.settings import Columns, Extras, Layout, Regimes
from ...schemas.time import Span
from ..events import EVERY_SERIES, LABEL_PREFIX
from ..history import History, group_rows


def read_labels(
    sources: Sequence[Any], columns: Columns, layout: Layout, regimes: Regimes
) -> list[tuple[str, str, int]]:
    from ...readers.annotations import read_label_changes  # polars starts threads, and only the first rank needs it

    changes = read_label_changes(sources, columns, layout, regimes.label or "label")
    return [(series, LABEL_PREFIX + text, time_us) for series, text, time_us in changes]


def read_labelled(sources: Sequence[Any], layout: Layout, columns: Columns, serves: str, label: str | None) -> History:
    history = read_history(sources, layout, columns, Extras()).only(serves)
    if not history.series:
        raise TercetError(f"no series matches --serves {serves!r}")
    return replace(history, events=read_labels(sources, columns, layout, Regimes(label=label)) if label else [])


def canonical_label(label: str) -> float | str:
    """Files write one number in several ways, such as `1`, `1.0` and `1.0000000e+00`."""
    try:
        return label if label.isalpha() else float(label)
    except ValueError:
        return label


def one_versus_rest(label: str, versus: str | None) -> str:
    """What a label becomes when one is told from all others."""
    if not (versus and label):
        return label
    return versus if canonical_label(label) == canonical_label(versus) else f"not {versus}"


def check_versus(labels: np.ndarray | list[str], versus: str | None) -> None:
    if versus and versus not in labels:
        raise TercetError(f"--regime-versus: no window is labelled {versus!r}")


class LabelTimeline:
    """Which label each series had when. A label for the series `*` holds for all."""

    def __init__(self, events: Iterable[tuple[str, str, int]], versus: str | None) -> None:
        self._changes = defaultdict[str, list[tuple[int, str]]](list)
        self._of_series = cache(self._sorted_changes)
        for series, name, time_us in events:
            if name.startswith(LABEL_PREFIX):
                self._changes[series].append((time_us, one_versus_rest(name.removeprefix(LABEL_PREFIX), versus)))

    def __bool__(self) -> bool:
        return any(text for own in self._changes.values() for _, text in own)

    def of_windows(
        self, names: Sequence[str], series: np.ndarray, ends_us: np.ndarray, layout: Layout, every: Span | None
    ) -> np.ndarray:
        """The label as each window closed or, if it stands for a longer stretch, in the middle of that."""
        times_us = ends_us - (every.us // 2 if every and every.us > layout.layers.step.us else 1)
        found = np.full(len(series), "", object)
        for name, rows in zip(names, group_rows(series, len(names)), strict=False):
            starts_us, labels = self._of_series(name)
            found[rows] = labels[np.searchsorted(starts_us, times_us[rows], side="right")]
        return found

    def _sorted_changes(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        changes = sorted(self._changes[EVERY_SERIES] + self._changes[name], key=lambda change: change[0])
        return np.array([time_us for time_us, _ in changes]), np.array(["", *(text for _, text in changes)], object)
