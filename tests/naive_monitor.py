"""Slow, obvious twins of the kernels that follow calls, test them for drift and learn from them."""

from collections import defaultdict
from math import log

import numpy as np
from scipy.special import expit, logit

from tercet.schemas.records import MAX_CONFIDENCE


class NaiveDrift:
    """A CUSUM for each outcome, and one under None for all."""

    def __init__(self):
        self.tests = defaultdict(lambda: (False, 0.0))

    def update(self, outcome, hit, confidence, base_rate, horizon):
        healthy, drifted = (base_rate + share * (confidence - base_rate) for share in (0.85, 0.3))
        evidence = log(drifted / healthy if hit else (1 - drifted) / (1 - healthy)) / horizon
        for key in None, outcome:
            has_drifted, statistic = self.tests[key]
            statistic = max(0.0, statistic + (-evidence if has_drifted else evidence))
            self.tests[key] = (not has_drifted, 0.0) if statistic >= log(2000) else (has_drifted, statistic)

    def has_drifted(self, outcome, alone=False):
        return self.tests[outcome][0] or (self.tests[None][0] and not alone)


class NaiveScaler:
    """Newton steps that forget, with matrices."""

    NEUTRAL = np.array([1.0, 0.0])
    PRIOR = 16 * np.eye(2)

    def __init__(self):
        self.weights = self.NEUTRAL
        self.information = np.zeros((2, 2))

    def update(self, probability, happened, overlap):
        inputs = np.array([logit(np.clip(probability, 1 - MAX_CONFIDENCE, MAX_CONFIDENCE)), 1])
        rescaled = expit(self.weights @ inputs)
        forgotten = 1 / overlap / 500
        curvature = rescaled * (1 - rescaled) * np.outer(inputs, inputs) / overlap
        self.information = (1 - forgotten) * self.information + curvature
        gradient = (happened - rescaled) * inputs / overlap - forgotten * self.PRIOR @ (self.weights - self.NEUTRAL)
        self.weights = self.weights + np.linalg.solve(self.information + self.PRIOR, gradient)
        self.weights[0] = max(self.weights[0], 0.1)

    def parameters(self):
        excess = self.weights - self.NEUTRAL
        wald = excess @ (self.information + self.PRIOR) @ excess
        return self.NEUTRAL + (1 - (1.5 / max(wald, 1.5)) ** 2) * excess
