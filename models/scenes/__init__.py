"""Scenes: events that run across channels, and a library of their patterns (after Wu, Wang, Wei and Feng)."""

from .companion import SceneCompanion

__all__ = ["SceneCompanion"]
