"""Ticks to bars (`resample`), and bars to the windows that tasks are given (`windows`)."""

from .admission import LATE, MARKET_CLOSED
from .clock import FOREVER, NEVER
from .resample import Resampler
from .tables import Bars, Ticks

__all__ = ["FOREVER", "LATE", "MARKET_CLOSED", "NEVER", "Bars", "Resampler", "Ticks"]
