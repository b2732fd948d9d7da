"""Fits regime classifiers to histories and to files of windows, and runs them on files."""

from .api import classify_regimes, fit_regime_model
from .fitting import Course
from .held_out import held_out_events
from .labels import read_labels
from .summary import describe_regimes

__all__ = ["Course", "classify_regimes", "describe_regimes", "fit_regime_model", "held_out_events", "read_labels"]
