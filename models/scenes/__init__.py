"""Scenes: events that run across channels, and a library of their patterns (after Wu, Wang, Wei and Feng)."""

from .task import SceneTask

__all__ = ["SceneTask"]
