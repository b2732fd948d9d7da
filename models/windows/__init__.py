"""C bars to A, B and C windows."""

from .history import Windows
from .occasions import Occasions
from .trails import Trails

__all__ = ["Occasions", "Trails", "Windows"]
