"""Windows of several channels, whose lengths may differ."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ...schemas.errors import TercetError
from ...schemas.library.regimes import MAX_CHANNELS, MAX_WINDOW_LENGTH, Scaling
from ...schemas.settings import Layout
from ...schemas.ticks import MAX_MAGNITUDE
from ...schemas.time import Span
from ..bars.grid import bar_starts, grid_of
from ..bars.tables import FIRST_CHANNEL
from ..bars.windows import Lookbacks

_MOST_DEVIATIONS = 1e3  # keeps every square well within float32, and every covariance invertible


@dataclass(frozen=True)
class RaggedWindows:
    values: np.ndarray
    """float64 (points, channels): the windows end to end. NaN marks a missing value."""
    borders: np.ndarray
    """Where each starts, and the last one ends."""

    @classmethod
    def of(cls, windows: "RaggedWindows | Iterable[ArrayLike]") -> "RaggedWindows":
        """From an array (n, time) or (n, time, channels), or a list of windows. Raises TercetError if unusable."""
        if isinstance(windows, RaggedWindows):
            return windows
        try:
            parts = [np.asarray(window, float) for window in windows]
        except (TypeError, ValueError):
            raise TercetError("a window must be an array of numbers") from None
        if not parts:
            raise TercetError("there are no windows")
        parts = [part[:, None] if part.ndim == 1 else part for part in parts]
        for number, part in enumerate(parts, start=1):
            if part.ndim != 2 or not 0 < len(part) <= MAX_WINDOW_LENGTH or not 0 < part.shape[1] <= MAX_CHANNELS:
                raise TercetError(
                    f"window {number} is shaped {part.shape}, and must be 1 to {MAX_WINDOW_LENGTH:,} points by 1 to "
                    f"{MAX_CHANNELS:,} channels"
                )
            if part.shape[1] != parts[0].shape[1]:
                raise TercetError(f"window {number} has {part.shape[1]} channels, and the first {parts[0].shape[1]}")
        whole = cls(np.ascontiguousarray(np.concatenate(parts)), np.cumsum([0, *map(len, parts)]))
        for point in np.flatnonzero((np.abs(whole.values) > MAX_MAGNITUDE).any(axis=1))[:1]:
            number = np.searchsorted(whole.borders, point, side="right")
            raise TercetError(f"window {number} holds infinity, or a number beyond {MAX_MAGNITUDE:g}")
        return whole

    @classmethod
    def stacked(cls, values: np.ndarray) -> Self:
        """From (n, time, channels), unchecked."""
        count, length, channels = values.shape
        return cls(np.ascontiguousarray(values, float).reshape(-1, channels), np.arange(count + 1) * length)

    def __len__(self) -> int:
        return len(self.borders) - 1

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        starts = self.borders[:-1][rows]
        lengths = self.lengths[rows]
        borders = np.r_[0, np.cumsum(lengths)]
        return type(self)(self.values[np.repeat(starts - borders[:-1], lengths) + np.arange(borders[-1])], borders)

    @cached_property
    def columns(self) -> np.ndarray:
        """(channels, points)"""
        return np.ascontiguousarray(self.values.T)

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.borders)

    @property
    def channels(self) -> int:
        return self.values.shape[1]

    def complete(self) -> Self:
        if np.isnan(self.values).any():
            raise TercetError("the frames hold NaN")
        return self

    def filled(self, levels: ArrayLike) -> Self:
        """Missing values are drawn straight between their neighbours. A channel with none at all takes its level."""
        holes = np.logical_or.reduceat(np.isnan(self.values), self.borders[:-1])
        values = self.values.copy() if holes.any() else self.values
        for window, channel in np.argwhere(holes):
            line = values[self.borders[window] : self.borders[window + 1], channel]
            known = np.flatnonzero(~np.isnan(line))
            line[:] = np.interp(np.arange(len(line)), known, line[known]) if len(known) else np.take(levels, channel)
        return type(self)(values, self.borders)

    def levels(self) -> np.ndarray:
        """(windows, channels): the mean of what is known, or 0."""
        is_known = ~np.isnan(self.values)
        firsts = self.borders[:-1]
        return np.add.reduceat(np.where(is_known, self.values, 0), firsts) / np.add.reduceat(is_known, firsts).clip(1)

    def centred(self, channels: list[int]) -> Self:
        """With these channels measured from each window's own level."""
        if not channels:
            return self
        levels = self.levels() * np.isin(range(self.channels), channels)
        return type(self)(self.values - np.repeat(levels, self.lengths, axis=0), self.borders)

    def scaling(self) -> Scaling:
        """Each channel's mean and deviation. A constant one is divided by 1."""
        known = np.ma.masked_invalid(self.values)
        levels = known.mean(axis=0).filled(0)
        scales = known.std(axis=0).filled(0)
        is_constant = scales <= 1e-12 * np.abs(levels)  # the mean of equal numbers may be a rounding away from them
        return Scaling(levels=levels.tolist(), scales=np.where(is_constant, 1, scales).tolist())

    def standardised(self, scaling: Scaling) -> Self:
        with np.errstate(over="ignore"):
            values = (self.values - scaling.levels) / scaling.scales
        return type(self)(values.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS), self.borders)

    def stretched(self, length: int) -> np.ndarray:
        """float32 (n, length, channels), by linear interpolation."""
        last = self.lengths[:, None] - 1
        if (last == length - 1).all():
            return self.values.reshape(len(self), length, self.channels).astype(np.float32)
        places = np.arange(length) * last / max(length - 1, 1)
        before = places.astype(np.int64)
        starts = self.borders[:-1, None]
        low = self.values[starts + before]
        high = self.values[starts + np.minimum(before + 1, last)]
        return (low + (high - low) * (places - before)[:, :, None]).astype(np.float32)


# MERGED models/regimes/cutting.py: Which B closes end a window that can be labelled. Fitting and labelling both cut their windows here.


class CutWindows(NamedTuple):
    rows: np.ndarray
    """Of the trails."""
    starts_us: np.ndarray
    ends_us: np.ndarray
    values: np.ndarray
    """(windows, bars, channels): the target's mean and the covariates."""
    silent: Counter[str]


class WindowCutter:
    def __init__(self, layout: Layout, every: Span | None, gaps: str) -> None:
        self._bars = grid_of(layout)
        self._stretches = grid_of(layout, every) if every else None
        self._joins = gaps == "join"

    def cut(self, trails: Lookbacks) -> CutWindows:
        rows = np.arange(len(trails))
        silent = Counter[str]()

        def drop(unfit: np.ndarray, reason: str) -> np.ndarray:
            if unfit.any():
                silent[reason] += int(unfit.sum())
            return rows[~unfit]

        if self._stretches:
            times_us = np.ascontiguousarray(trails.time_us)
            rows = rows[bar_starts(self._stretches, times_us) == times_us]
        rows = drop(np.isnan(trails.values[rows, 0, FIRST_CHANNEL]), "warming_up")
        if not self._joins:
            own = trails[rows]
            rows = drop((own.starts_us(self._bars)[:, 1:] != own.ends_us[:, :-1]).any(axis=1), "gap")
        holes = np.isnan(trails.values[rows, :, FIRST_CHANNEL:])
        rows = drop((holes.all(axis=1) if self._joins else holes.any(axis=1)).any(axis=1), "missing_channel")
        starts_us = bar_starts(self._bars, trails.ends_us[rows, 0] - 1)
        return CutWindows(rows, starts_us, trails.time_us[rows], trails.values[rows, :, FIRST_CHANNEL:], silent)
