"""Scenes offline: fitted for a library, or sought in a file."""

from .fitting import fit_scenes
from .search import SceneSearch, find_scenes, search_sources
from .summary import describe_scenes

__all__ = ["SceneSearch", "describe_scenes", "find_scenes", "fit_scenes", "search_sources"]
