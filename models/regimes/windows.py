"""The windows that a regime classifier works on, and how they are cut from a series."""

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
from ..bars.grid import bar_starts, ends_after, grid_of
from ..bars.tables import FIRST_CHANNEL
from ..bars.windows import Lookbacks

_MAX_Z_SCORE = 1e3  # keeps every square well within float32, and every covariance invertible

_SKIP_REASONS = {
    "warming_up": "came before a window was full (try a shorter --regime-window)",
    "gap": "had a gap in their window (try longer bars, or --regime-gaps join)",
    "missing_channel": "lacked a channel in some bar (try --regime-gaps join)",
    "unlabelled": "had no label",
}


@dataclass(frozen=True)
class RaggedWindows:
    """Multichannel windows whose lengths may differ, stored end to end in one array.

    >>> windows = RaggedWindows.of([[1, 2, 3], [10, 20]])
    >>> windows.offsets.tolist()
    [0, 3, 5]
    >>> windows.stretched(3)[:, :, 0].tolist()
    [[1.0, 2.0, 3.0], [10.0, 15.0, 20.0]]
    """

    values: np.ndarray
    """float64, shaped (points, channels). NaN marks a missing value."""
    offsets: np.ndarray
    """The row at which each window starts, and then the row after the last window."""

    @classmethod
    def of(cls, windows: "RaggedWindows | Iterable[ArrayLike]") -> "RaggedWindows":
        """Converts an array (n, time) or (n, time, channels), or a list of windows. Raises TercetError if unusable."""
        if isinstance(windows, RaggedWindows):
            return windows
        try:
            arrays = [np.asarray(window, float) for window in windows]
        except (TypeError, ValueError):
            raise TercetError("a window must be an array of numbers") from None
        arrays = [array[:, None] if array.ndim == 1 else array for array in arrays]
        _check_shapes(arrays)
        values = np.ascontiguousarray(np.concatenate(arrays))
        offsets = np.cumsum([0, *map(len, arrays)])
        is_too_large = (np.abs(values) > MAX_MAGNITUDE).any(axis=1)
        if is_too_large.any():
            number = np.searchsorted(offsets, is_too_large.argmax(), side="right")
            raise TercetError(f"window {number} holds infinity, or a number beyond {MAX_MAGNITUDE:g}")
        return cls(values, offsets)

    @classmethod
    def stacked(cls, values: np.ndarray) -> Self:
        """Converts an array shaped (n, time, channels), without checking it."""
        count, length, channels = values.shape
        return cls(np.ascontiguousarray(values, float).reshape(-1, channels), np.arange(count + 1) * length)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        if isinstance(rows, slice) and (span := range(len(self))[rows]) and span.step == 1:
            offsets = self.offsets[span.start : span.stop + 1]
            return type(self)(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])
        lengths = self.lengths[rows]
        offsets = np.r_[0, np.cumsum(lengths)]
        points = np.repeat(self.starts[rows] - offsets[:-1], lengths) + np.arange(offsets[-1])
        return type(self)(self.values[points], offsets)

    @property
    def starts(self) -> np.ndarray:
        """The row of each window's first point."""
        return self.offsets[:-1]

    @cached_property
    def lengths(self) -> np.ndarray:
        """The number of points in each window."""
        return np.diff(self.offsets)

    @property
    def channels(self) -> int:
        """The number of channels."""
        return self.values.shape[1]

    @cached_property
    def columns(self) -> np.ndarray:
        """The values transposed to (channels, points), for kernels that run along a channel."""
        return np.ascontiguousarray(self.values.T)

    def require_complete(self) -> Self:
        """Returns these windows. Raises TercetError if a value is missing."""
        if np.isnan(self.values).any():
            raise TercetError("the frames hold NaN")
        return self

    def filled(self, levels: ArrayLike) -> Self:
        """Returns the windows with missing values interpolated. A channel with no value takes its entry of `levels`."""
        has_missing = np.logical_or.reduceat(np.isnan(self.values), self.starts)
        values = self.values.copy() if has_missing.any() else self.values
        for window, channel in np.argwhere(has_missing):
            column = values[self.offsets[window] : self.offsets[window + 1], channel]
            known = np.flatnonzero(~np.isnan(column))
            if len(known):
                column[:] = np.interp(np.arange(len(column)), known, column[known])
            else:
                column[:] = np.take(levels, channel)
        return type(self)(values, self.offsets)

    def levels(self) -> np.ndarray:
        """Returns the mean of each window's known values, or 0 if it has none, shaped (windows, channels)."""
        is_known = ~np.isnan(self.values)
        sums = np.add.reduceat(np.where(is_known, self.values, 0), self.starts)
        return sums / np.add.reduceat(is_known, self.starts).clip(1)

    def centred(self, channels: list[int]) -> Self:
        """Returns the windows with each one's mean subtracted from these channels."""
        if not channels:
            return self
        levels = self.levels() * np.isin(range(self.channels), channels)
        return type(self)(self.values - np.repeat(levels, self.lengths, axis=0), self.offsets)

    def scaling(self) -> Scaling:
        """Returns each channel's mean and standard deviation over all windows. A constant channel's scale is 1."""
        known = np.ma.masked_invalid(self.values)
        levels = known.mean(axis=0).filled(0)
        scales = known.std(axis=0).filled(0)
        is_constant = scales <= 1e-12 * np.abs(levels)  # the mean of equal numbers may be a rounding away from them
        return Scaling(levels=levels.tolist(), scales=np.where(is_constant, 1, scales).tolist())

    def standardised(self, scaling: Scaling) -> Self:
        """Returns the windows as clipped z-scores."""
        values = np.empty(self.values.shape)
        with np.errstate(over="ignore"):
            for column, out, level, scale in zip(self.values.T, values.T, scaling.levels, scaling.scales, strict=True):
                np.divide(column - level, scale, out=out)  # numpy is slow to broadcast over rows of a few columns
        return type(self)(values.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE, out=values), self.offsets)

    def stretched(self, length: int) -> np.ndarray:
        """Returns the windows interpolated linearly to one length, as float32 shaped (windows, length, channels)."""
        last = self.lengths[:, None] - 1
        if (last == length - 1).all():
            return self.values.reshape(len(self), length, self.channels).astype(np.float32)
        positions = np.arange(length) * last / max(length - 1, 1)
        before = positions.astype(np.int64)
        left = self.values[self.starts[:, None] + before]
        right = self.values[self.starts[:, None] + np.minimum(before + 1, last)]
        return (left + (right - left) * (positions - before)[:, :, None]).astype(np.float32)


def _check_shapes(windows: list[np.ndarray]) -> None:
    if not windows:
        raise TercetError("there are no windows")
    for number, window in enumerate(windows, start=1):
        if window.ndim != 2 or not 0 < len(window) <= MAX_WINDOW_LENGTH or not 0 < window.shape[1] <= MAX_CHANNELS:
            raise TercetError(
                f"window {number} is shaped {window.shape}, and must be 1 to {MAX_WINDOW_LENGTH:,} points by 1 to "
                f"{MAX_CHANNELS:,} channels"
            )
        if window.shape[1] != windows[0].shape[1]:
            raise TercetError(f"window {number} has {window.shape[1]} channels, and the first {windows[0].shape[1]}")


class CutWindows(NamedTuple):
    """The windows of a batch of B closes that can be labelled."""

    rows: np.ndarray
    """Each window's row in the batch."""
    starts_us: np.ndarray
    ends_us: np.ndarray
    values: np.ndarray
    """The target's mean and the covariates, shaped (windows, bars, channels)."""
    skipped: Counter[str]
    """How many closes gave no window, by reason."""


class WindowCutter:
    """Selects the B closes that end a usable window. Fitting and labelling share it, so they see the same windows."""

    def __init__(self, layout: Layout, every: Span | None, gaps: str) -> None:
        self._bar_grid = grid_of(layout)
        self._label_grid = grid_of(layout, every) if every else None
        self._joins_gaps = gaps == "join"

    def cut(self, lookbacks: Lookbacks) -> CutWindows:
        """Returns the usable windows among these lookbacks, which are one window long."""
        rows = np.arange(len(lookbacks))
        skipped = Counter[str]()

        def skip(is_unusable: np.ndarray, reason: str) -> np.ndarray:
            if is_unusable.any():
                skipped[reason] += int(is_unusable.sum())
            return rows[~is_unusable]

        if self._label_grid:
            rows = rows[ends_after(self._label_grid, lookbacks.time_us - 1, 1) == lookbacks.time_us]
        rows = skip(np.isnan(lookbacks.values[rows, 0, FIRST_CHANNEL]), "warming_up")
        if not self._joins_gaps:
            rows = skip(lookbacks[rows].has_gap(self._bar_grid), "gap")
        values = lookbacks.values[rows, :, FIRST_CHANNEL:]
        if (is_missing := np.isnan(values)).any():
            lacks_channel = (is_missing.all(axis=1) if self._joins_gaps else is_missing.any(axis=1)).any(axis=1)
            rows = skip(lacks_channel, "missing_channel")
            values = values[~lacks_channel]
        starts_us = bar_starts(self._bar_grid, lookbacks.ends_us[rows, 0] - 1)
        return CutWindows(rows, starts_us, lookbacks.time_us[rows], values, skipped)


def describe_skipped(skipped: Counter[str]) -> str:
    """Says why closes gave no window, and which flag would help."""
    reasons = [f"{count:,} closes {_SKIP_REASONS[reason]}" for reason, count in skipped.most_common()]
    return "; ".join(reasons) or "no bar closed at a time that is labelled (see --regime-every and --session-start)"
