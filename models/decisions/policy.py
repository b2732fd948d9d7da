"""Whether to call, and what."""

from dataclasses import dataclass

import numpy as np

from ...schemas.library import Joint, Model, Policy
from ..bars.batches import Table
from ..patterns import NO_MATCH
from ..themes import NO_THEME
from .predictor import Assessment

DIGITS = 4
_SUREST = 0.999


@dataclass(frozen=True)
class Rulings(Table):
    probabilities: np.ndarray
    """As they are stated."""
    outcome: np.ndarray
    """The outcome that is called, or that came nearest to it."""
    confidence: np.ndarray
    by_theme: np.ndarray
    objection: np.ndarray
    """Why the evidence makes no call, or "" if it makes one. Whether such calls are proven is another matter."""

    @property
    def confident(self) -> np.ndarray:
        return self.objection == ""


def tempered(probabilities: np.ndarray, base_rates: np.ndarray, trust: float) -> np.ndarray:
    """Keeps the share `trust` of the evidence, in log odds. With none, the base rates are left."""
    weights = base_rates * (probabilities / base_rates) ** max(trust, 1e-9)  # NaN stays NaN
    return weights / weights.sum(axis=1, keepdims=True)


def apply_policy(assessment: Assessment, model: Model, policy: Policy) -> Rulings:
    base_rates, rows = np.array(model.base_rates), np.arange(len(assessment))
    stated = np.round(tempered(assessment.probabilities, base_rates, policy.trust), DIGITS).clip(0, _SUREST)
    theme_outcome = np.array([*(theme.outcome for theme in model.themes), NO_THEME])[assessment.theme]
    silent = np.isnan(assessment.probabilities[:, 0])
    # A call must beat its base rate. Of two that qualify, the one further past its threshold is called.
    bar = np.maximum(policy.thresholds, base_rates + 10**-DIGITS)
    if isinstance(model.rule, Joint):
        outcome = np.where(assessment.theme != NO_THEME, theme_outcome, assessment.votes[:, 0])
    else:
        outcome = (stated / bar).argmax(axis=1)
    confidence = stated[rows, outcome]
    objection = np.select(
        [silent & (assessment.patterns == NO_MATCH).any(axis=1), silent, confidence < bar[outcome]],
        ["no_match", "layers_disagree", "below_confidence"],
        "",
    )
    return Rulings(stated, outcome, confidence, theme_outcome == outcome, objection)
