"""C bars to A, B and C windows."""

from .history import Windows
from .occasions import Occasions

__all__ = ["Occasions", "Windows"]
