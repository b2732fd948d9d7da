"""Labels travel as events, named `label:` and their text. Each holds until the next, and an empty one ends it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ...models.events import EVERY_SERIES
from ...schemas.settings import Columns, Layout, Regimes
from ...schemas.spans import Span
from ..companions import LABEL_PREFIX


def read_labels(
    sources: Sequence[Any], columns: Columns, layout: Layout, regimes: Regimes
) -> list[tuple[str, str, int]]:
    from ..files.labels import read_label_changes  # polars starts threads, and only the first rank needs it

    changes = read_label_changes(sources, columns, layout, regimes.label or "label")
    return [(series, LABEL_PREFIX + text, time_us) for series, text, time_us in changes]


def against(label: str, versus: str | None) -> str:
    """What a label becomes when one is told from all others."""
    return f"not {versus}" if versus and label not in ("", versus) else label


class Timeline:
    """Which label each series had when. A label for the series `*` holds for all."""

    def __init__(self, events: Iterable[tuple[str, str, int]], versus: str | None) -> None:
        self._changes = defaultdict[str, list[tuple[int, str]]](list)
        for series, name, time_us in events:
            if name.startswith(LABEL_PREFIX):
                self._changes[series].append((time_us, against(name.removeprefix(LABEL_PREFIX), versus)))

    def __bool__(self) -> bool:
        return any(text for own in self._changes.values() for _, text in own)

    def of_windows(self, series: np.ndarray, ends_us: np.ndarray, layout: Layout, every: Span | None) -> np.ndarray:
        """The label as each window closed or, if it stands for a longer stretch, in the middle of that."""
        times_us = ends_us - (every.us // 2 if every and every.us > layout.layers.step.us else 1)
        found, (names, counts) = np.full(len(series), "", object), np.unique(series, return_counts=True)
        for name, rows in zip(names, np.split(np.argsort(series, kind="stable"), np.cumsum(counts)), strict=False):
            changes = sorted(self._changes[EVERY_SERIES] + self._changes[name], key=lambda change: change[0])
            places = np.searchsorted([time_us for time_us, _ in changes], times_us[rows], side="right")
            found[rows] = np.array(["", *(text for _, text in changes)], object)[places]
        return found
