"""From windows to records."""

from .judge import Decided, Judge
from .panel import Panel

__all__ = ["Decided", "Judge", "Panel"]
