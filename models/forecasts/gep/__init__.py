"""Forecasts from formulas that are evolved by gene expression programming (Ferreira, 2001).

The mild and severe classes, and the methods' names, are from Chen, Tang, Zhong, Duan and Qiao, "A Novel Approaches for
Time Series Prediction Based on Gene Expression Programming". FWASWPM and DAPM are reconstructed from those names.
"""

from .evolution import MIN_BARS, autocorrelations, classify, evolve
from .formulas import FormulaEvaluator
from .genes import WINDOW
from .printing import describe_formulas

__all__ = ["MIN_BARS", "WINDOW", "FormulaEvaluator", "autocorrelations", "classify", "describe_formulas", "evolve"]
