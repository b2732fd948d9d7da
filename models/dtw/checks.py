"""Checks on arguments. The kernels test no bounds, so nothing reaches them unchecked."""

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike


def checked_windows(values: ArrayLike, name: str, dtype: type[np.floating]) -> np.ndarray:
    """Returns contiguous (n, time, channels) values, copied only if need be."""
    windows = np.asarray(values)
    if windows.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be real numbers, not {windows.dtype}")
    if windows.ndim not in (2, 3):
        raise ValueError(f"{name} must be shaped (n, time) or (n, time, channels), not {windows.shape}")
    if len(windows) and not windows.size:
        raise ValueError(f"{name} need at least one point and one channel, but are shaped {windows.shape}")
    return np.ascontiguousarray(windows if windows.ndim == 3 else windows[:, :, None], dtype)


def checked_lengths(lengths: ArrayLike | None, windows: np.ndarray) -> np.ndarray:
    """Returns each window's length. None means that all are full."""
    count, longest, _ = windows.shape
    if lengths is None:
        return np.full(count, longest, np.intp)
    given = np.asarray(lengths)
    if given.shape != (count,):
        raise ValueError(f"{count} windows need {count} lengths, not an array shaped {given.shape}")
    if count and (given.dtype.kind not in "iu" or given.min() < 1 or given.max() > longest):
        raise ValueError(f"lengths must be whole numbers from 1 to {longest}")
    return np.ascontiguousarray(given, np.intp)


def checked_radius(radius: int | None, longest: int) -> int:
    """Returns a radius of at most `longest`, at which the band already holds every cell."""
    if radius is None:
        return longest
    if not isinstance(radius, int | Integral) or radius < 0:
        raise ValueError(f"radius must be a whole number from 0 up, or None for no band, not {radius!r}")
    return min(int(radius), longest)


def check_channels(asked: int, stored: int) -> None:
    if asked != stored:
        raise ValueError(f"queries have {asked} channels, but candidates have {stored}")
