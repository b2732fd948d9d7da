"""Regimes: which of some labelled states a window of bars is in.

Trend segments, an HMM for each label, the stationary subspace and relative entropy follow Li Xia, "Time Series
Classification Algorithm Based on Continuous Density Hidden Markov", Computer Simulation, 2021(1).
"""

from .companion import RegimeCompanion
from .entropy import RelativeEntropy
from .fitting import fit_classifier
from .hmm import FactorHmm
from .labelling import Labeller
from .subspace import Moments, stationary_subspace
from .trends import trend_segments

__all__ = [
    "FactorHmm",
    "Labeller",
    "Moments",
    "RegimeCompanion",
    "RelativeEntropy",
    "fit_classifier",
    "stationary_subspace",
    "trend_segments",
]
