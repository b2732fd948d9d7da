"""Which B closes end a window that can be labelled. Fitting and labelling both cut their windows here."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from ...schemas.settings import Layout
from ...schemas.spans import Span
from ..bars.grid import grid_of, starts_of
from ..windows.trails import FIRST_CHANNEL, Trails


class Cut(NamedTuple):
    rows: np.ndarray
    """Of the trails."""
    starts_us: np.ndarray
    ends_us: np.ndarray
    values: np.ndarray
    """(windows, bars, channels): the target's mean and the covariates."""
    silent: Counter[str]


class Cutter:
    def __init__(self, layout: Layout, every: Span | None, gaps: str) -> None:
        self._bars = grid_of(layout)
        self._stretches = grid_of(layout, every) if every else None
        self._joins = gaps == "join"

    def cut(self, trails: Trails) -> Cut:
        rows, silent = np.arange(len(trails)), Counter[str]()

        def drop(unfit: np.ndarray, reason: str) -> np.ndarray:
            if unfit.any():
                silent[reason] += int(unfit.sum())
            return rows[~unfit]

        if self._stretches:
            times_us = np.ascontiguousarray(trails.time_us)
            rows = rows[starts_of(self._stretches, times_us) == times_us]
        rows = drop(np.isnan(trails.values[rows, 0, FIRST_CHANNEL]), "warming_up")
        if not self._joins:
            own = trails[rows]
            rows = drop((own.starts_us(self._bars)[:, 1:] != own.ends_us[:, :-1]).any(axis=1), "gap")
        holes = np.isnan(trails.values[rows, :, FIRST_CHANNEL:])
        rows = drop((holes.all(axis=1) if self._joins else holes.any(axis=1)).any(axis=1), "missing_channel")
        starts_us = starts_of(self._bars, trails.ends_us[rows, 0] - 1)
        return Cut(rows, starts_us, trails.time_us[rows], trails.values[rows, :, FIRST_CHANNEL:], silent)
