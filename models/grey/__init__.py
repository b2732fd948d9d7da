"""An adaptive grey forecaster, after Wang Fengqin, Lu Guanming and Ke Hengjin's model of short-term traffic.

Ninety weighted GM(1,1) fits, which differ in the length and the order of their window, are averaged by their record.
"""

from .fitting import fit_grey
from .gm11 import GreyFit, fit_window
from .information import mic
from .posterior import Grey, length_probabilities

__all__ = ["Grey", "GreyFit", "fit_grey", "fit_window", "length_probabilities", "mic"]
