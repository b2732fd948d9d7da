"""The unanimous rule, as published: each layer votes by how similar windows went on, and all three must agree."""

from collections.abc import Sequence

import numpy as np

from ...schemas.library import Joint, Patterns
from ...schemas.settings import Question
from ..bars.normalise import NormalisedWindows, amplitude, standardised
from ..dtw.nearest import nearest
from .outcomes import classify_outcomes
from .patterns import RESIDUAL_NEIGHBOURS, WindowSearch

_LAST_MOVE, _LOWEST_MOVE, _HIGHEST_MOVE = range(3)


class Continuations:
    """Predicts how a window goes on, by matching its end with the starts of the residual set's windows."""

    def __init__(self, patterns: Patterns, prefix_share: float) -> None:
        def prefix_length(length: int) -> int:
            return min(round(prefix_share * length), length - 1)

        lengths = patterns.residual_lengths
        prefixes = np.zeros_like(patterns.residual)
        self._moves = np.zeros((len(lengths), 3))
        for length in np.unique(lengths):
            rows = lengths == length
            split = prefix_length(int(length))
            columns = patterns.residual[rows, :length].transpose(0, 2, 1).astype(float)
            prefixes[rows, :split] = standardised(columns[:, :, :split])
            rest = (columns[:, 0, split:] - columns[:, 0, split - 1, None]) / amplitude(columns[:, :1, :split])
            self._moves[rows] = np.column_stack([rest[:, -1], rest.min(axis=1), rest.max(axis=1)])
        prefix_lengths = np.array([prefix_length(length) for length in lengths.tolist()])
        self._search = WindowSearch(prefixes, prefix_lengths, prefix_length(patterns.shapes.shape[1]))

    def predict(self, columns: np.ndarray) -> np.ndarray:
        """Returns (rows, 3): each continuation's last, lowest and highest move, in the units of `columns`."""
        ends = columns[:, :, -self._search.query_length :]
        neighbours = nearest(self._search.distances(standardised(ends)), RESIDUAL_NEIGHBOURS)
        return self._moves[neighbours].mean(axis=1) * amplitude(ends[:, :1])


class LayerVoters:
    """Gives each layer's vote: the outcome that its continuation would bring."""

    def __init__(self, layers: Sequence[Patterns], prefix_share: float, question: Question) -> None:
        self._continuations = [Continuations(patterns, prefix_share) for patterns in layers]
        self._question = question
        self._deciding_move = {-1: _LOWEST_MOVE, 0: _LAST_MOVE, 1: _HIGHEST_MOVE}[question.outcome.sign]

    def vote(self, windows: NormalisedWindows, layers: Sequence[np.ndarray], levels: np.ndarray) -> np.ndarray:
        """Returns (rows, 3). `layers` are the A, B and C columns of `windows`, and `levels` a crossing's."""
        reference = windows.latest[:, 0]
        unit = windows.unit[:, 0]
        votes = []
        for continuations, columns in zip(self._continuations, layers, strict=True):
            move = continuations.predict(columns)[:, self._deciding_move]
            votes.append(classify_outcomes(self._question, reference, reference + move * unit, levels))
        return np.column_stack(votes)


def are_unanimous(votes: np.ndarray) -> np.ndarray:
    """Returns whether all the votes in each row are the same."""
    return (votes == votes[:, :1]).all(axis=1)


def joint_confidence(prior: float, accuracies: Sequence[float]) -> float:
    """Returns the probability that independent voters who agree are right.

    >>> round(joint_confidence(0.5, [0.6, 0.7, 0.6]), 2)
    0.84
    """
    right = prior * np.prod(accuracies)
    wrong = (1 - prior) * np.prod(1 - np.array(accuracies))
    return float(right / (right + wrong))


def agreement_probabilities(rule: Joint, base_rates: np.ndarray) -> np.ndarray:
    """Returns (agreed outcome, outcomes). The outcomes that were not voted for share the rest by their base rates."""
    confidences = np.minimum([joint_confidence(prior, rule.accuracies) for prior in base_rates], rule.ceilings)
    probabilities = np.outer((1 - confidences) / (1 - base_rates), base_rates)
    np.fill_diagonal(probabilities, confidences)
    return probabilities


def fit_unanimous(votes: np.ndarray, actual: np.ndarray, base_rates: np.ndarray, prefix_share: float) -> Joint:
    """Measures how often each layer's vote came true, and each unanimous one. Both have a prior worth two examples."""
    is_right = votes == actual[:, None]
    agreed_on = are_unanimous(votes)[:, None] & (votes[:, :1] == np.arange(len(base_rates)))
    agreed_hits = (agreed_on & is_right[:, :1]).sum(axis=0)
    return Joint(
        prefix_share=prefix_share,
        accuracies=((is_right.sum(axis=0) + 1) / (len(is_right) + 2)).tolist(),
        ceilings=((agreed_hits + 2 * base_rates) / (agreed_on.sum(axis=0) + 2)).tolist(),
    )
