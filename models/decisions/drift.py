"""Detects when a series' calls stop coming true, and when they start again.

It is Page's CUSUM (1954) of a likelihood ratio. While calls are healthy the ratio's expectation is at most 1, so a
false alarm takes on average more than 2,000 independent calls, however often it is checked (Lorden, 1971).
"""

from collections.abc import Sequence
from math import log

import numpy as np
from msgspec import Struct, field

from ..jit import inlined

HAS_DRIFTED, STATISTIC, HAS_BEGUN = range(3)
"""The columns of a `Cusum` in an array. An outcome's test begins when a call of it is first scored."""
OVERALL = -1
"""In an array of a series' tests by outcome, the place of that of all its calls."""

_THRESHOLD = log(2000)
# The two hypotheses: the share that calls keep of their confidence's excess over the base rate.
_HEALTHY_SHARE = 0.85  # below 1, to allow for a real series' bad days
_DRIFTED_SHARE = 0.3


class Cusum(Struct, array_like=True, gc=False):
    """A two-state CUSUM, which adds up the evidence against whichever state it is in."""

    has_drifted: bool = False
    statistic: float = 0.0


class DriftTests(Struct, array_like=True):
    """One series' tests, as they are stored: the order of the fields is part of the state's format.

    Each outcome has a test of its own, as a common outcome's hits would hide a rare one's misses.
    """

    overall: Cusum = field(default_factory=Cusum)
    by_outcome: dict[int, Cusum] = field(default_factory=dict)


def to_array(tests: Sequence[DriftTests], outcomes: int) -> np.ndarray:
    """Returns (series, tests, 3): a test for each of at least so many outcomes, and then the overall one."""
    own = [(series, *item) for series, each in enumerate(tests) for item in each.by_outcome.items()]
    array = np.zeros((len(tests), max([outcomes, *(outcome + 1 for _, outcome, _ in own)]) + 1, 3))
    array[:, OVERALL, HAS_DRIFTED] = [each.overall.has_drifted for each in tests]
    array[:, OVERALL, STATISTIC] = [each.overall.statistic for each in tests]
    for series, outcome, cusum in own:
        array[series, outcome, HAS_DRIFTED] = cusum.has_drifted
        array[series, outcome, STATISTIC] = cusum.statistic
        array[series, outcome, HAS_BEGUN] = True
    return array


def from_array(array: np.ndarray) -> list[DriftTests]:
    """The inverse of `to_array`."""
    has_drifted = array[:, :, HAS_DRIFTED] > 0
    statistics = array[:, :, STATISTIC]
    tests = list(map(DriftTests, map(Cusum, has_drifted[:, OVERALL].tolist(), statistics[:, OVERALL].tolist())))
    places = np.nonzero(array[:, :OVERALL, HAS_BEGUN])
    cusums = map(Cusum, has_drifted[places].tolist(), statistics[places].tolist())
    for series, outcome, cusum in zip(*map(np.ndarray.tolist, places), cusums, strict=True):
        tests[series].by_outcome[outcome] = cusum
    return tests


@inlined
def drift_evidence(hit: bool, confidence: float, base_rate: float, overlap: int) -> float:
    """Returns a scored call's log likelihood ratio, which is positive if it speaks for drift.

    Calls lie `overlap` deep, so each counts for that much less.
    """
    healthy_rate = base_rate + _HEALTHY_SHARE * (confidence - base_rate)
    drifted_rate = base_rate + _DRIFTED_SHARE * (confidence - base_rate)
    return log(drifted_rate / healthy_rate if hit else (1 - drifted_rate) / (1 - healthy_rate)) / overlap


@inlined
def add_evidence(cusum: np.ndarray, log_ratio: float) -> None:
    """Adds one call's `drift_evidence` to a test."""
    statistic = cusum[STATISTIC] + (-log_ratio if cusum[HAS_DRIFTED] else log_ratio)
    if statistic >= _THRESHOLD:
        cusum[HAS_DRIFTED] = 1 - cusum[HAS_DRIFTED]
    cusum[STATISTIC] = statistic if 0.0 < statistic < _THRESHOLD else 0.0
