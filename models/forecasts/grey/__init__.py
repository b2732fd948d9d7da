"""The grey member: many weighted GM(1,1) fits, averaged by their record (after Wang, Lu and Ke).

A candidate is a window length, and an order in which the window's values are fitted. `gm11` fits one, `forecaster`
scores and averages them, and `fit` chooses them, with position weights from `mic`.
"""

from .fit import fit_grey
from .forecaster import GreyForecaster, length_probabilities
from .gm11 import fit_window

__all__ = ["GreyForecaster", "fit_grey", "fit_window", "length_probabilities"]
