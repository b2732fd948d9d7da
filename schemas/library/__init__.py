"""The library: the file that mining writes and workers load."""

from .decisions import (
    VIEWS,
    Context,
    Episodes,
    InputLimits,
    Joint,
    Model,
    Patterns,
    Policy,
    Score,
    StackingModel,
    Theme,
    Validation,
)
from .file import Library, TaskModels, pick_question

__all__ = [
    "VIEWS",
    "Context",
    "Episodes",
    "InputLimits",
    "Joint",
    "Library",
    "Model",
    "Patterns",
    "Policy",
    "Score",
    "StackingModel",
    "TaskModels",
    "Theme",
    "Validation",
    "pick_question",
]
