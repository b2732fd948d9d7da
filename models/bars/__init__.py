"""Ticks to bars, under the rules of time."""

from .admission import LATE
from .clock import FOREVER, NEVER
from .resample import Resampler
from .tables import Bars, Ticks

__all__ = ["FOREVER", "LATE", "NEVER", "Bars", "Resampler", "Ticks"]
