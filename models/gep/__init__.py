"""Forecasts from formulas that are evolved by gene expression programming (Ferreira, 2001).

The mild and severe classes, and the methods' names, are from Chen, Tang, Zhong, Duan and Qiao, "A Novel Approaches for
Time Series Prediction Based on Gene Expression Programming". FWASWPM and DAPM are reconstructed from those names.
"""

from .classes import autocorrelations, classify
from .evaluator import Evaluator
from .evolution import FEWEST_BARS, evolve
from .printing import describe
from .terminals import WINDOW

__all__ = ["FEWEST_BARS", "WINDOW", "Evaluator", "autocorrelations", "classify", "describe", "evolve"]
