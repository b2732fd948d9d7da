"""Ticks to bars, under the rules of time."""

from .batches import Bars, Ticks
from .open_bars import FOREVER
from .resampler import DISPROVES_HELD, HELD, LATE, Resampler

__all__ = ["DISPROVES_HELD", "FOREVER", "HELD", "LATE", "Bars", "Resampler", "Ticks"]
