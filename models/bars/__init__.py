"""Ticks to bars, under the rules of time."""

from .batches import Bars, Ticks
from .resampler import DISPROVES_HELD, HELD, LATE, Resampler

__all__ = ["DISPROVES_HELD", "HELD", "LATE", "Bars", "Resampler", "Ticks"]
