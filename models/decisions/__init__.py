"""From windows to records."""

from .judge import Decided, Judge

__all__ = ["Decided", "Judge"]
