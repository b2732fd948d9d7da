"""The library: what the miner gives the workers."""

from .file import Library
from .model import VIEWS, Context, Episodes, Fusion, Joint, Model, Patterns, Theme
from .validation import Policy, Score, Validation

__all__ = [
    "VIEWS",
    "Context",
    "Episodes",
    "Fusion",
    "Joint",
    "Library",
    "Model",
    "Patterns",
    "Policy",
    "Score",
    "Theme",
    "Validation",
]
