"""The joint decision as published: three layers vote, and only a unanimous vote counts."""

from collections.abc import Sequence

import numpy as np

from ...schemas.library import Patterns
from ...schemas.settings import Question
from ..bars.normalise import NormalisedWindows
from .outcomes import classify_outcomes
from .patterns import Continuations


def joint_confidence(prior: float, accuracies: Sequence[float]) -> float:
    """The chance that independent voters who agree are right. A prior of 0.5 with 0.6, 0.7 and 0.6 gives 0.84."""
    right = prior * np.prod(accuracies)
    wrong = (1 - prior) * np.prod(1 - np.array(accuracies))
    return float(right / (right + wrong))


class LayerVoters:
    def __init__(self, layers: Sequence[Patterns], prefix_share: float, question: Question) -> None:
        self._continuations = [Continuations(patterns, prefix_share) for patterns in layers]
        self._question = question

    def vote(self, shapes: NormalisedWindows, layers: Sequence[np.ndarray]) -> np.ndarray:
        """(occasions, 3): the outcome that each layer's continuation would bring."""
        reference = shapes.latest[:, 0]
        unit = shapes.unit[:, 0]
        deciding = {"below": 1, "above": 2}.get(self._question.outcome.kind, 0)
        moves = (each.follow(columns)[:, deciding] for each, columns in zip(self._continuations, layers, strict=True))
        return np.column_stack(
            [classify_outcomes(self._question, reference, reference + move * unit) for move in moves]
        )


def are_unanimous(votes: np.ndarray) -> np.ndarray:
    return (votes == votes[:, :1]).all(axis=1)
