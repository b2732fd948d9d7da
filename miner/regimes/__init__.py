"""Fits regime classifiers to histories and to files of windows, and runs them on files."""

from .api import classify_regimes, fit_regime_model
from .fitting import fit_regimes
from .labels import read_labels
from .summary import describe_regimes

__all__ = ["classify_regimes", "describe_regimes", "fit_regime_model", "fit_regimes", "read_labels"]
