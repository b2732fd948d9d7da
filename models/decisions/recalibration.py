"""Online Platt scaling (Platt, 1999; Gupta and Ramdas, 2023) of one series' probabilities, from its own outcomes.

A model is calibrated on its history as a whole. A series can be surer or less sure than that, and can change. The
probability of one outcome, the likeliest or else the crossing, is mapped by `slope * log odds + bias`, and the other
outcomes share what is left. A series whose outcomes agree with the model is left exactly as it is.
"""

from collections.abc import Sequence
from math import exp, log
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from ...schemas.records import MAX_CONFIDENCE
from ..jit import inlined, kernel
from .drift import HAS_DRIFTED, add_evidence, drift_evidence
from .following import FollowedCalls, OpenCall
from .outcomes import CROSSED, VOID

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

_SLOPE, _BIAS, _SLOPE_INFORMATION, _SHARED_INFORMATION, _BIAS_INFORMATION, _DRIFT = range(6)
Scaler = tuple[float, float, float, float, float, float, float]
"""A series' slope and bias, the Fisher information of the outcomes that it remembers, and a drift test of the model."""
NEW_SCALER: Scaler = (*NEUTRAL, 0.0, 0.0, 0.0, 0.0, 0.0)


class Recalibration(Struct, array_like=True):
    """One series' scaler, and the predictions that it is waiting to learn from.

    It is stored as a MessagePack array, so the order of its fields is part of the state's format.
    """

    question: str
    """As JSON. The scaler outlives a library, but not its question."""
    scaler: Scaler = NEW_SCALER
    time_us: int = 0
    age: int = 0
    calls: list[OpenCall] = field(default_factory=list)
    """Each has the model's own probability as its confidence, whether or not that was enough for a call."""


def learn(states: Sequence[Recalibration], owners: np.ndarray, samples: FollowedCalls, horizon: int) -> np.ndarray:
    """Teaches the states' scalers the samples that have ended. `owners` has each row's index into the states.

    Returns each row's slope and bias, as learnt from the samples that had ended by then.
    """
    scalers = np.array([state.scaler for state in states]).reshape(-1, len(NEW_SCALER))
    scored = samples.ended[samples.actual[samples.ended] != VOID]
    calls = samples.calls
    columns = (samples.ends, samples.actual == calls.outcome, calls.confidence, calls.base_rate)
    parameters = np.empty((len(owners), 2))
    learn_in_order(scalers, owners, *(column[scored] for column in columns), min(horizon, MAX_OVERLAP), parameters)
    for state, scaler in zip(states, zip(*scalers.T.tolist(), strict=True), strict=True):
        state.scaler = scaler
    return parameters


@kernel
def learn_in_order(
    scalers: np.ndarray,
    owners: np.ndarray,
    ends: np.ndarray,
    hits: np.ndarray,
    probabilities: np.ndarray,
    base_rates: np.ndarray,
    overlap: int,
    parameters: np.ndarray,
) -> None:
    """Learns from each sample at the row where it `ends`, and fills in each row's `parameters`.

    If the model has stopped working, the scaler starts afresh once it works again. Otherwise low confidence would hide
    the drift from the alerts, and last long after it.
    """
    sample = 0
    for row in range(len(owners)):
        scaler = scalers[owners[row]]
        drift = scaler[_DRIFT:]
        while sample < len(ends) and ends[sample] == row:
            add_evidence(drift, drift_evidence(hits[sample], probabilities[sample], base_rates[sample], overlap))
            if drift[HAS_DRIFTED]:
                scaler[:_DRIFT] = 0
                scaler[_SLOPE] = 1
            else:
                _newton_step(scaler, probabilities[sample], hits[sample], overlap)
            sample += 1
        parameters[row, 0], parameters[row, 1] = _shrunk(scaler)


@inlined
def _shrunk(scaler: np.ndarray) -> tuple[float, float]:
    """The slope and bias to apply: shrunk toward neutral by what chance explains."""
    excess = scaler[_SLOPE] - 1
    bias = scaler[_BIAS]
    wald = (scaler[_SLOPE_INFORMATION] + _PRIOR_PRECISION) * excess**2 + 2 * scaler[_SHARED_INFORMATION] * excess * bias
    wald += (scaler[_BIAS_INFORMATION] + _PRIOR_PRECISION) * bias**2
    if wald <= _CHANCE_WALD:
        return NEUTRAL
    kept = 1 - (_CHANCE_WALD / wald) ** 2
    return 1 + kept * excess, kept * bias


@inlined
def _newton_step(scaler: np.ndarray, probability: float, happened: bool, overlap: int) -> None:
    """One step of a logistic regression that forgets, on the model's own probability of one outcome."""
    slope = scaler[_SLOPE]
    bias = scaler[_BIAS]
    weight = 1 / overlap
    forgotten = weight / _MEMORY
    probability = min(max(probability, 1 - MAX_CONFIDENCE), MAX_CONFIDENCE)
    log_odds = log(probability / (1 - probability))
    rescaled = 1 / (1 + exp(-slope * log_odds - bias))

    curvature = weight * rescaled * (1 - rescaled)
    scaler[_SLOPE_INFORMATION] += curvature * log_odds**2 - forgotten * scaler[_SLOPE_INFORMATION]
    scaler[_SHARED_INFORMATION] += curvature * log_odds - forgotten * scaler[_SHARED_INFORMATION]
    scaler[_BIAS_INFORMATION] += curvature - forgotten * scaler[_BIAS_INFORMATION]

    # What is forgotten is replaced by the prior, which draws the parameters back to neutral.
    error = weight * (happened - rescaled)
    slope_gradient = error * log_odds - forgotten * _PRIOR_PRECISION * (slope - 1)
    bias_gradient = error - forgotten * _PRIOR_PRECISION * bias
    slope_precision = scaler[_SLOPE_INFORMATION] + _PRIOR_PRECISION
    bias_precision = scaler[_BIAS_INFORMATION] + _PRIOR_PRECISION
    shared = scaler[_SHARED_INFORMATION]
    determinant = slope_precision * bias_precision - shared**2
    scaler[_SLOPE] = max(slope + (bias_precision * slope_gradient - shared * bias_gradient) / determinant, _MIN_SLOPE)
    scaler[_BIAS] = bias + (slope_precision * bias_gradient - shared * slope_gradient) / determinant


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
