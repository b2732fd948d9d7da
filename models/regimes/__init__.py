"""Regimes: which of some labelled states a window of bars is in.

A window (`windows`) is scored by up to four `members`: an `hmm` for each label, relative entropy in the stationary
`subspace`, nearest-neighbour DTW, and a ridge regression on `rocket` features. `calibration` pools their scores, and
`novelty` flags unfamiliar windows. `classifier` puts these together, `fit` trains on a history, and `task` labels each
B close.

Trend segments, an HMM for each label, the stationary subspace and relative entropy follow Li Xia, "Time Series
Classification Algorithm Based on Continuous Density Hidden Markov", Computer Simulation, 2021(1).
"""

from .classifier import Labeller, fit_classifier
from .hmm import FactorHmm
from .subspace import Moments, RelativeEntropy, stationary_subspace
from .task import RegimeTask
from .trends import trend_segments

__all__ = [
    "FactorHmm",
    "Labeller",
    "Moments",
    "RegimeTask",
    "RelativeEntropy",
    "fit_classifier",
    "stationary_subspace",
    "trend_segments",
]
