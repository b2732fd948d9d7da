"""From the members' scores to one probability for each label, fitted on scores of windows that were left out."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ...schemas.library.regimes import Calibration, Vote
from ...schemas.records import MAX_CONFIDENCE
from ...schemas.settings.tasks import MemberName
from ..decisions.network import softmax

Scores = Mapping[MemberName, np.ndarray]

# Where the weights stay unless the left-out windows move them. DTW starts with none, and has to earn its place.
_EXPECTED_WEIGHTS = {"hmm": 1.0, "entropy": 1.0, "dtw": 0.0, "convolutions": 4.0}
_PULL = 2.0
_LEAST_WEIGHT = 0.05
_LEAST_OPINION = 1e-4  # no member can veto a label
_CHANCE_GAIN = 2.5  # in log-likelihood: what the best of a few useless members may reach
_MOST_SCORE = 1e30


def calibrated(scores: np.ndarray, calibration: Calibration, base_rates: np.ndarray) -> np.ndarray:
    bounded = np.nan_to_num(scores, nan=-_MOST_SCORE).clip(-_MOST_SCORE, _MOST_SCORE)
    leads = bounded - bounded.max(axis=1, keepdims=True)
    return softmax(leads * calibration.sharpness + calibration.lean * np.log(base_rates))


def pooled(scores: Scores, votes: Mapping[MemberName, Vote], base_rates: np.ndarray) -> np.ndarray:
    """A weighted sum of log probabilities. It is a score again, as members partly repeat each other."""
    opinions = (
        vote.weight * np.log(calibrated(scores[name], vote.calibration, base_rates) + _LEAST_OPINION)
        for name, vote in votes.items()
    )
    return sum(opinions, np.zeros((1, len(base_rates))))


def stated(pool: np.ndarray, calibration: Calibration, base_rates: np.ndarray) -> np.ndarray:
    return MAX_CONFIDENCE * calibrated(pool, calibration, base_rates) + (1 - MAX_CONFIDENCE) * base_rates


@dataclass(frozen=True)
class Calibrator:
    """The truth about left-out windows."""

    classes: np.ndarray
    worth: np.ndarray
    """What each counts as, where an independent window is 1."""
    base_rates: np.ndarray

    def votes(self, scores: Scores) -> dict[MemberName, Vote]:
        """Stacking (Wolpert, 1992) by squared error. Members that add next to nothing are left out."""
        from scipy.optimize import nnls  # slow to import, and only fitting needs it

        calibrations = {name: self.calibration(own) for name, own in scores.items()}
        truth = np.eye(len(self.base_rates))[self.classes]
        root = np.sqrt(self.worth)[:, None]
        errors = [((calibrated(scores[n], c, self.base_rates) - truth) * root).ravel() for n, c in calibrations.items()]
        expected = np.array([_EXPECTED_WEIGHTS[name] for name in scores]) + 1e-9
        # For weights that sum to 1, both the error and the pull are linear with no constant. So the best weights
        # under any penalty on their sum are in the same proportions.
        pull = np.sqrt(_PULL) * (np.eye(len(scores)) - (expected / expected.sum())[:, None])
        design = np.vstack([np.column_stack(errors), pull, np.ones(len(scores))])
        weights = nnls(design, np.r_[np.zeros(len(design) - 1), 1])[0]
        weights *= weights >= _LEAST_WEIGHT * weights.sum()
        return {
            name: Vote(calibration=calibration, weight=weight)
            for (name, calibration), weight in zip(calibrations.items(), weights / weights.sum(), strict=True)
            if weight
        }

    def calibration(self, scores: np.ndarray) -> Calibration:
        """Temperature scaling, toward softened targets as in Platt (1999), so that few windows promise little."""
        from scipy.optimize import minimize

        leads = scores - scores.max(axis=1, keepdims=True)
        unit = max(-np.median(np.sort(leads, axis=1)[:, -2]), -leads.mean() / 100, 1e-9)
        design = np.stack([leads / unit, np.broadcast_to(np.log(self.base_rates), leads.shape)], axis=2)
        doubt = 1 / (self.worth.sum() + 1)
        targets = (1 - doubt) * np.eye(len(self.base_rates))[self.classes] + doubt * self.base_rates

        def loss(both: np.ndarray) -> tuple[float, np.ndarray]:
            logits = design @ both
            logs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
            return -self.worth @ (targets * logs).sum(axis=1), np.einsum(
                "n,nk,nkj->j", self.worth, np.exp(logs) - targets, design
            )

        silent = np.array([0.0, 1.0])
        found = minimize(loss, np.ones(2), jac=True, method="L-BFGS-B", bounds=[(0, 1e3), (0, 1)])
        # A gain that chance could have made is not believed. A trace of sharpness still breaks ties between labels.
        belief = 1 - (_CHANCE_GAIN / max(loss(silent)[0] - found.fun, _CHANCE_GAIN)) ** 2
        sharpness, lean = silent + belief * (found.x - silent)
        return Calibration(sharpness=max(sharpness, 1e-3) / unit, lean=min(max(lean, 0), 1))
