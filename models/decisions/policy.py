"""Whether to call, and what."""

from dataclasses import dataclass

import numpy as np

from ...schemas.library import Joint, Model, Policy
from ...schemas.records import MAX_CONFIDENCE
from ..bars.tables import ArrayTable
from .patterns import NO_MATCH
from .predictor import Prediction
from .themes import NO_THEME

DIGITS = 4


@dataclass(frozen=True)
class Decisions(ArrayTable):
    probabilities: np.ndarray
    """As they are stated."""
    outcome: np.ndarray
    """The outcome that is called, or that came nearest to it."""
    confidence: np.ndarray
    by_theme: np.ndarray
    abstain_reason: np.ndarray
    """Why the evidence makes no call, or "" if it makes one. Whether such calls are proven is another matter."""

    @property
    def confident(self) -> np.ndarray:
        return self.abstain_reason == ""


def _tempered(probabilities: np.ndarray, base_rates: np.ndarray, trust: np.ndarray) -> np.ndarray:
    """Keeps the share `trust` of each row's evidence, in log odds. With none, the base rates are left."""
    weights = base_rates * (probabilities / base_rates) ** np.maximum(trust, 1e-9)[:, None]  # NaN stays NaN
    return weights / weights.sum(axis=1, keepdims=True)


def apply_policy(assessment: Prediction, model: Model, policy: Policy) -> Decisions:
    base_rates = np.array(model.base_rates)
    rows = np.arange(len(assessment))
    theme_outcome = np.array([*(theme.outcome for theme in model.themes), NO_THEME])[assessment.theme]
    silent = np.isnan(assessment.probabilities[:, 0])
    # A call must beat its base rate. Of two that qualify, the one further past its threshold is called.
    bar = np.maximum(policy.thresholds, base_rates + 10**-DIGITS)
    if isinstance(model.rule, Joint):
        outcome = np.where(assessment.theme != NO_THEME, theme_outcome, assessment.votes[:, 0])
    else:
        outcome = (assessment.probabilities / bar).argmax(axis=1)
    tempered = _tempered(assessment.probabilities, base_rates, np.array(policy.trust)[outcome])
    stated = np.round(tempered, DIGITS).clip(0, MAX_CONFIDENCE)
    confidence = stated[rows, outcome]
    objection = np.select(
        [silent & (assessment.patterns == NO_MATCH).any(axis=1), silent, confidence < bar[outcome]],
        ["no_match", "layers_disagree", "below_confidence"],
        "",
    )
    return Decisions(stated, outcome, confidence, theme_outcome == outcome, objection)
