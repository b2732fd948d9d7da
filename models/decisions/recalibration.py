"""Online Platt scaling (Platt, 1999; Gupta and Ramdas, 2023) of one series' probabilities, from its own outcomes.

A model is calibrated on its history as a whole. A series can be surer or less sure than that, and can change. The
probability of one outcome, the likeliest or else the crossing, is mapped by `slope * log odds + bias`, and the other
outcomes share what is left. A series whose outcomes agree with the model is left exactly as it is.
"""

from math import exp, log
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from ...schemas.records import MAX_CONFIDENCE
from .outcomes import CROSSED

NEUTRAL = (1.0, 0.0)
"""The slope and bias that change nothing."""
MAX_OVERLAP = 4
"""How many sampled predictions are open at once, on average, however long the horizon."""

_MEMORY = 500  # horizons
_PRIOR_PRECISION = 16.0  # of the slope and of the bias: each starts at its neutral value, give or take 0.25
_MIN_SLOPE = 0.1
_CHANCE_WALD = 1.5  # a calibrated series' Wald statistic is mostly below this, as forgetting halves its variance

_SURE = 0.99
_SURE_SAMPLING_RATE = 1 / 8
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


class PlattScaler(Struct, array_like=True):
    """A logistic regression of two parameters, learnt by Newton steps that forget.

    It is stored as a MessagePack array, so the order of its fields is part of the state's format.

    >>> scaler = PlattScaler()
    >>> for hit in [True, True, False] * 300:  # stated at 90%, and right two times in three
    ...     scaler.update(0.9, hit, overlap=1)
    >>> rescale(np.array([[0.9, 0.1]]), PlattScaling(np.array([scaler.parameters()]))).round(1)
    array([[0.7, 0.3]])
    """

    slope: float = 1.0
    bias: float = 0.0
    slope_information: float = 0.0
    shared_information: float = 0.0
    bias_information: float = 0.0
    """These three are the Fisher information of the outcomes that it remembers."""

    def parameters(self) -> tuple[float, float]:
        """The slope and bias to apply: shrunk toward neutral by what chance explains."""
        excess = self.slope - 1
        bias = self.bias
        wald = (self.slope_information + _PRIOR_PRECISION) * excess**2 + 2 * self.shared_information * excess * bias
        wald += (self.bias_information + _PRIOR_PRECISION) * bias**2
        if wald <= _CHANCE_WALD:
            return NEUTRAL
        kept = 1 - (_CHANCE_WALD / wald) ** 2
        return 1 + kept * excess, kept * bias

    def update(self, probability: float, happened: bool, overlap: int) -> None:
        """Learns from the model's own probability of one outcome. Samples' horizons lie `overlap` deep."""
        weight = 1 / overlap
        forgotten = weight / _MEMORY
        probability = min(max(probability, 1 - MAX_CONFIDENCE), MAX_CONFIDENCE)
        log_odds = log(probability / (1 - probability))
        rescaled = 1 / (1 + exp(-self.slope * log_odds - self.bias))

        curvature = weight * rescaled * (1 - rescaled)
        self.slope_information += curvature * log_odds**2 - forgotten * self.slope_information
        self.shared_information += curvature * log_odds - forgotten * self.shared_information
        self.bias_information += curvature - forgotten * self.bias_information

        # What is forgotten is replaced by the prior, which draws the parameters back to neutral.
        error = weight * (happened - rescaled)
        slope_gradient = error * log_odds - forgotten * _PRIOR_PRECISION * (self.slope - 1)
        bias_gradient = error - forgotten * _PRIOR_PRECISION * self.bias
        slope_precision = self.slope_information + _PRIOR_PRECISION
        bias_precision = self.bias_information + _PRIOR_PRECISION
        shared = self.shared_information
        determinant = slope_precision * bias_precision - shared**2
        self.slope += (bias_precision * slope_gradient - shared * bias_gradient) / determinant
        self.bias += (slope_precision * bias_gradient - shared * slope_gradient) / determinant
        self.slope = max(self.slope, _MIN_SLOPE)


def is_sampled(times_us: np.ndarray, probabilities: np.ndarray, horizon: int) -> np.ndarray:
    """Which predictions to follow to their outcomes and learn from.

    Following costs time and state, and little is learnt from horizons that overlap deeply or from the near-certain. The
    choice is a hash of the time, as every n-th close would always be at the same time of day.
    """
    is_sure = np.maximum(probabilities, 1 - probabilities) > _SURE
    rates = min(1, MAX_OVERLAP / horizon) * np.where(is_sure, _SURE_SAMPLING_RATE, 1)
    hashes = times_us.astype(np.uint64)
    for _ in range(2):
        hashes = (hashes ^ hashes >> np.uint64(32)) * _GOLDEN_RATIO
    return (hashes >> np.uint64(11)) / 2**53 < rates


def scaled_outcomes(probabilities: np.ndarray, is_crossing: bool) -> np.ndarray:
    """The outcome of each row whose probability is learnt from, and rescaled."""
    return np.full(len(probabilities), CROSSED) if is_crossing else probabilities.argmax(axis=1)


class PlattScaling(NamedTuple):
    """What to apply to each row of a batch."""

    parameters: np.ndarray
    """(rows, 2): the slope and the bias."""
    is_crossing: bool = False

    @property
    def is_neutral(self) -> np.ndarray:
        """The rows that it leaves as they are."""
        return (self.parameters == NEUTRAL).all(axis=1)


def rescale(probabilities: np.ndarray, scaling: PlattScaling) -> np.ndarray:
    """Returns the probabilities, (rows, outcomes), with the odds of each row's scaled outcome changed."""
    scaled = np.arange(len(probabilities)), scaled_outcomes(probabilities, scaling.is_crossing)
    own = probabilities[scaled].clip(1 - MAX_CONFIDENCE, MAX_CONFIDENCE)
    slopes, biases = scaling.parameters.T
    weights = probabilities.copy()
    weights[scaled] *= np.exp((slopes - 1) * np.log(own / (1 - own)) + biases)
    return np.where(scaling.is_neutral[:, None], probabilities, weights / weights.sum(axis=1, keepdims=True))
