"""Weighs the pieces of evidence into one probability per outcome.

The weights are a conditional logit (McFadden, 1974) fitted on evidence that was itself made without the occasion's own
stretch of time (stacking: Wolpert, 1992). That is what makes the probabilities calibrated.
"""

import numpy as np

from .neighbours import NeighbourVotes
from .network import softmax

_CHANCE_DEVIATIONS = 2.5
_RIDGE = 10.0


def collect_evidence(
    scores: np.ndarray, recollection: NeighbourVotes, voters: list[int], theme_says: np.ndarray, base_rates: np.ndarray
) -> np.ndarray:
    """(occasions, pieces, outcomes). The networks' scores come first, and all the rest comes from DTW."""
    lead = recollection.shares - base_rates
    # A rare shape that is followed by one outcome must not be drowned by the ordinary days' chance majorities.
    chance = _CHANCE_DEVIATIONS * np.sqrt(base_rates * (1 - base_rates) / np.array(voters)[:, None])
    clear_lead = np.sign(lead) * np.maximum(np.abs(lead) - chance, 0)
    theme = np.log(theme_says / base_rates).clip(-3, 3)
    return np.concatenate([scores[:, None], theme[:, None], lead, 3 * clear_lead, recollection.surprises], axis=1)


def stack_evidence(evidence: np.ndarray, weights: np.ndarray, biases: np.ndarray) -> np.ndarray:
    return softmax((evidence * weights[:, None]).sum(axis=1) + biases)


def fit_stacking(evidence: np.ndarray, happened: np.ndarray, worth: float) -> tuple[np.ndarray, np.ndarray]:
    """Weights and biases. Each row counts as `worth` of an independent one.

    No weight is negative. Leaving a stretch out makes the rest lean against it, so on noise every piece of evidence
    looks slightly wrong, and a negative weight would turn that into false skill.
    """
    count, pieces, classes = evidence.shape
    design = np.concatenate([evidence, np.broadcast_to(np.eye(classes), (count, classes, classes))], axis=1)
    design = np.ascontiguousarray(design.transpose(0, 2, 1))
    ridge = np.r_[1.0, np.full(pieces - 1, _RIDGE), np.full(classes, 0.1)]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        said = softmax(design @ weights)
        slope = (said - happened).ravel() @ design.reshape(-1, len(weights))
        surprise = -np.log((said * happened).sum(axis=1) + 1e-300).sum()
        return worth * surprise + ridge @ weights**2 / 2, worth * slope + ridge * weights

    from scipy.optimize import minimize  # slow to import, and only mining needs it

    bounds = [(0, None)] * pieces + [(None, None)] * classes
    start = np.r_[0.5, np.zeros(pieces - 1 + classes)]
    found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-7}).x
    return found[:pieces], found[pieces:]
