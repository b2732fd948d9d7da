"""The weighted rule: combines the networks' scores with the DTW evidence into one probability for each outcome.

This is stacking (Wolpert, 1992). The weights are a conditional logit (McFadden, 1974), fitted on evidence that was made
without each example's own stretch of time. That is what calibrates the probabilities. Stored weights are applied to
the pieces of evidence by position, so their order and arithmetic are part of the library's format.
"""

import numpy as np

from .neighbours import NeighbourVotes
from .network import softmax

_CHANCE_DEVIATIONS = 2.5
_MAX_THEME_LOG_RATIO = 3
# Ridge penalties.
_NETWORK_PENALTY = 1.0
_DTW_PENALTY = 10.0
_BIAS_PENALTY = 0.1


def collect_evidence(
    scores: np.ndarray,
    votes: NeighbourVotes,
    neighbours: list[int],
    theme_probabilities: np.ndarray,
    base_rates: np.ndarray,
) -> np.ndarray:
    """Returns (rows, pieces, outcomes). The networks' scores are the first piece, and all the rest come from DTW.

    `neighbours` is how many episodes voted in each view.
    """
    excess = votes.shares - base_rates
    # A rare shape that is followed by one outcome must not be drowned by the ordinary days' chance majorities.
    chance = _CHANCE_DEVIATIONS * np.sqrt(base_rates * (1 - base_rates) / np.array(neighbours)[:, None])
    clear_excess = np.sign(excess) * np.maximum(np.abs(excess) - chance, 0)
    theme = np.log(theme_probabilities / base_rates).clip(-_MAX_THEME_LOG_RATIO, _MAX_THEME_LOG_RATIO)
    return np.concatenate([scores[:, None], theme[:, None], excess, 3 * clear_excess, votes.residuals], axis=1)


def stack_evidence(evidence: np.ndarray, weights: np.ndarray, biases: np.ndarray) -> np.ndarray:
    """Returns the probabilities, (rows, outcomes), from a weight for each piece and a bias for each outcome."""
    return softmax((evidence * weights[:, None]).sum(axis=1) + biases)


def fit_stacking(evidence: np.ndarray, one_hot: np.ndarray, row_weight: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns the weights and the biases. Each row counts as `row_weight` of an independent example.

    No weight is negative. Leaving a stretch out biases the rest against it, so on noise every piece of evidence looks
    slightly wrong, and a negative weight would turn that into false skill.
    """
    from scipy.optimize import minimize  # slow to import, and only mining needs it

    _, pieces, classes = evidence.shape
    # The examples run along the last axis, as numpy is slow to reduce along one of two or three outcomes.
    design = np.ascontiguousarray(evidence.reshape(len(evidence), -1).T).reshape(pieces, -1)
    actual = np.ascontiguousarray(one_hot.T)
    penalties = np.r_[_NETWORK_PENALTY, np.full(pieces - 1, _DTW_PENALTY), np.full(classes, _BIAS_PENALTY)]

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scores = (parameters[:pieces] @ design).reshape(actual.shape) + parameters[pieces:, None]
        probabilities = softmax(scores.T).T
        log_loss = -np.log((probabilities * actual).sum(axis=0) + 1e-300).sum()
        errors = probabilities - actual
        gradient = np.r_[design @ errors.ravel(), errors.sum(axis=1)]
        return row_weight * log_loss + penalties @ parameters**2 / 2, row_weight * gradient + penalties * parameters

    bounds = [(0, None)] * pieces + [(None, None)] * classes
    start = np.r_[0.5, np.zeros(pieces - 1 + classes)]
    fitted = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-7}).x
    return fitted[:pieces], fitted[pieces:]
