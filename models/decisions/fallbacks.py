"""Keeps decisions calibrated while a known input is missing, by stacking the evidence with other weights.

Networks that have learnt to lean on an input stay too sure without it. On Victoria's power without its temperature,
their calls stated 90% and 85% came true. So stacking is fitted again with each input hidden, and with all of them.
"""

import numpy as np

from ...schemas.library.decisions import Fallback, StackingModel
from ..validation import PurgedFolds
from . import network
from .known_features import missing_inputs, without_inputs
from .stacking import fit_stacking, stack_evidence

_MIN_COMPLETE_SHARE = 0.25


def complete_rows(inputs: np.ndarray, known_count: int) -> np.ndarray | slice:
    """The examples that lack no known input, on which the usual weights are fitted. All of them if those are few."""
    is_complete = missing_inputs(inputs, known_count).sum(axis=1) == 0
    return is_complete if _MIN_COMPLETE_SHARE <= is_complete.mean() < 1 else slice(None)


def score_out_of_fold(networks: network.FittedNetworks, folds: PurgedFolds, inputs: np.ndarray) -> np.ndarray:
    """Returns each example's logits, for other inputs than in training, from the member that did not learn from it."""
    scores = np.empty_like(networks.out_of_fold)
    for fold in range(folds.count):
        member = [weights[fold : fold + 1] for weights in networks.weights]
        rows = folds.fold_of_row == fold
        scores[rows] = network.predict(member, inputs[rows] - networks.centre)
    return scores


def fit_fallbacks(
    inputs: np.ndarray,
    known_count: int,
    networks: network.FittedNetworks,
    folds: PurgedFolds,
    evidence: np.ndarray,
    one_hot: np.ndarray,
    row_weight: float,
) -> list[Fallback]:
    """Returns the weights for each known input that is missing alone and then, if there are several, for all.

    `evidence` is out of fold. Its first piece, the networks' scores, is worked out again for each case.
    """
    cases = [*np.eye(known_count, dtype=bool), *[np.ones(known_count, bool)] * (known_count > 1)]
    fallbacks = []
    for is_hidden in cases:
        degraded = evidence.copy()
        degraded[:, 0] = score_out_of_fold(networks, folds, without_inputs(inputs, is_hidden))
        weights, biases = fit_stacking(degraded, one_hot, row_weight)
        fallbacks.append(Fallback(weights=weights.tolist(), biases=biases.tolist()))
    return fallbacks


def stack_with_fallbacks(rule: StackingModel, evidence: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Returns the probabilities. A row that lacks several known inputs is trusted as little as one that lacks all."""
    probabilities = stack_evidence(evidence, np.array(rule.weights), np.array(rule.biases))
    if not rule.fallbacks:
        return probabilities
    is_missing = missing_inputs(inputs, max(len(rule.fallbacks) - 1, 1))
    missing_counts = is_missing.sum(axis=1)
    cases = np.where(missing_counts > 1, len(rule.fallbacks) - 1, is_missing.argmax(axis=1))
    for case in np.unique(cases[missing_counts > 0]).tolist():
        fallback = rule.fallbacks[case]
        rows = (missing_counts > 0) & (cases == case)
        probabilities[rows] = stack_evidence(evidence[rows], np.array(fallback.weights), np.array(fallback.biases))
    return probabilities
