"""The recurring shapes of one layer: finding them, and telling which one a live window shows."""

from .discovery import discover
from .matching import NO_MATCH, Continuations, Matcher

__all__ = ["NO_MATCH", "Continuations", "Matcher", "discover"]
