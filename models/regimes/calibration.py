"""Turns the members' scores into one calibrated probability for each label.

Each member's scores are calibrated alone, the results are pooled as a weighted sum of log probabilities, and the pool
is calibrated again. All three steps are fitted on cross-validated scores.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ...schemas.library.regimes import Calibration, Vote
from ...schemas.records import MAX_CONFIDENCE
from ...schemas.settings.tasks import MemberName
from ..decisions.network import softmax

MemberScores = Mapping[MemberName, np.ndarray]
"""Each member's scores, shaped (windows, labels)."""

# The stacking weights shrink toward these. DTW gets weight only where cross-validation supports it.
_PRIOR_WEIGHTS = {"hmm": 1.0, "entropy": 1.0, "dtw": 0.0, "convolutions": 4.0}
_PRIOR_STRENGTH = 2.0
_MIN_WEIGHT = 0.05
_MIN_PROBABILITY = 1e-4  # so that no member can veto a label
_CHANCE_GAIN = 2.5  # the gain in log-likelihood that the best of a few useless members may reach
_MAX_SCORE = 1e30


def pool_scores(scores: MemberScores, votes: Mapping[MemberName, Vote], base_rates: np.ndarray) -> np.ndarray:
    """Returns the weighted sum of the members' log probabilities. It is only a score, since members are correlated."""
    terms = (
        vote.weight * np.log(_calibrate(scores[name], vote.calibration, base_rates) + _MIN_PROBABILITY)
        for name, vote in votes.items()
    )
    return sum(terms, np.zeros((1, len(base_rates))))


def to_probabilities(pooled: np.ndarray, calibration: Calibration, base_rates: np.ndarray) -> np.ndarray:
    """Returns calibrated probabilities for pooled scores, shrunk slightly toward the base rates so that none is 1."""
    return MAX_CONFIDENCE * _calibrate(pooled, calibration, base_rates) + (1 - MAX_CONFIDENCE) * base_rates


def _calibrate(scores: np.ndarray, calibration: Calibration, base_rates: np.ndarray) -> np.ndarray:
    bounded = np.nan_to_num(scores, nan=-_MAX_SCORE).clip(-_MAX_SCORE, _MAX_SCORE)
    margins = bounded - bounded.max(axis=1, keepdims=True)
    return softmax(margins * calibration.sharpness + calibration.lean * np.log(base_rates))


@dataclass(frozen=True)
class Calibrator:
    """Fits calibrations and stacking weights to the scores of held-out windows whose labels are known."""

    classes: np.ndarray
    """The index of each window's true label."""
    sample_weights: np.ndarray
    """What each window counts as, where an independent one is 1."""
    base_rates: np.ndarray

    def fit_votes(self, scores: MemberScores) -> dict[MemberName, Vote]:
        """Weighs the members by stacking (Wolpert, 1992) on squared error, and drops those that get little weight."""
        from scipy.optimize import nnls  # slow to import, and only fitting needs it

        calibrations = {name: self.fit_calibration(member_scores) for name, member_scores in scores.items()}
        root_weights = np.sqrt(self.sample_weights)[:, None]
        errors = [
            ((_calibrate(scores[name], calibration, self.base_rates) - self._one_hot) * root_weights).ravel()
            for name, calibration in calibrations.items()
        ]
        prior = np.array([_PRIOR_WEIGHTS[name] for name in scores]) + 1e-9
        # For weights that sum to 1, both the error and the shrinkage are linear with no constant. So the best weights
        # under any penalty on their sum are in the same proportions.
        shrinkage = np.sqrt(_PRIOR_STRENGTH) * (np.eye(len(scores)) - (prior / prior.sum())[:, None])
        design = np.vstack([np.column_stack(errors), shrinkage, np.ones(len(scores))])
        weights, _ = nnls(design, np.r_[np.zeros(len(design) - 1), 1])
        weights *= weights >= _MIN_WEIGHT * weights.sum()
        return {
            name: Vote(calibration=calibration, weight=weight)
            for (name, calibration), weight in zip(calibrations.items(), weights / weights.sum(), strict=True)
            if weight
        }

    def fit_calibration(self, scores: np.ndarray) -> Calibration:
        """Fits temperature scaling. The targets are smoothed (Platt, 1999), so few windows give a low confidence."""
        from scipy.optimize import minimize

        margins = scores - scores.max(axis=1, keepdims=True)
        runner_up_margins = np.sort(margins, axis=1)[:, -2]
        unit = max(-np.median(runner_up_margins), -margins.mean() / 100, 1e-9)
        design = np.stack([margins / unit, np.broadcast_to(np.log(self.base_rates), margins.shape)], axis=2)
        smoothing = 1 / (self.sample_weights.sum() + 1)
        targets = (1 - smoothing) * self._one_hot + smoothing * self.base_rates

        def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            logits = design @ parameters
            log_probabilities = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
            loss = -self.sample_weights @ (targets * log_probabilities).sum(axis=1)
            gradient = np.einsum("n,nk,nkj->j", self.sample_weights, np.exp(log_probabilities) - targets, design)
            return loss, gradient

        best = minimize(loss_and_gradient, np.ones(2), jac=True, method="L-BFGS-B", bounds=[(0, 1e3), (0, 1)])

        # Shrink toward the base rates, all the way if chance could have made the gain over them.
        base_rates_only = np.array([0.0, 1.0])
        gain = loss_and_gradient(base_rates_only)[0] - best.fun
        kept_share = 1 - (_CHANCE_GAIN / max(gain, _CHANCE_GAIN)) ** 2
        sharpness, lean = base_rates_only + kept_share * (best.x - base_rates_only)
        # A trace of sharpness still breaks ties between labels.
        return Calibration(sharpness=max(sharpness, 1e-3) / unit, lean=min(max(lean, 0), 1))

    @property
    def _one_hot(self) -> np.ndarray:
        return np.eye(len(self.base_rates))[self.classes]
