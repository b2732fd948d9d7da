"""Turns predicted probabilities into a call or an abstention, by a library's thresholds."""

from dataclasses import dataclass

import numpy as np

from ...schemas.library import Joint, Model, Policy
from ...schemas.records import MAX_CONFIDENCE
from ..bars.tables import ArrayTable
from .patterns import NO_MATCH
from .predictor import Prediction
from .recalibration import PlattScaling, rescale
from .themes import NO_THEME

DIGITS = 4
"""The decimal places of a probability in a record."""


@dataclass(frozen=True)
class Decisions(ArrayTable):
    """What the policy makes of each row of a prediction."""

    probabilities: np.ndarray
    """(rows, outcomes), tempered and rounded as records state them."""
    outcome: np.ndarray
    """The outcome that is called, or that came nearest to it."""
    confidence: np.ndarray
    """That outcome's probability."""
    by_theme: np.ndarray
    """Whether a theme occurred that is for that outcome."""
    abstain_reason: np.ndarray
    """Why the evidence makes no call, or "" if it makes one. The task may still abstain, as for unproven skill."""

    @property
    def confident(self) -> np.ndarray:
        """Whether the evidence makes a call."""
        return self.abstain_reason == ""


def apply_policy(
    prediction: Prediction, model: Model, policy: Policy, scaling: PlattScaling | None = None
) -> Decisions:
    """Picks an outcome for each row, and calls it if its tempered probability reaches its threshold.

    `scaling` is what each row's series has learnt from its own outcomes.
    """
    base_rates = np.array(model.base_rates)
    thresholds = np.maximum(policy.thresholds, base_rates + 10**-DIGITS)  # a call must also beat its base rate
    theme_outcome = np.array([*(theme.outcome for theme in model.themes), NO_THEME])[prediction.theme]
    if isinstance(model.rule, Joint):
        outcome = np.where(prediction.theme != NO_THEME, theme_outcome, prediction.votes[:, 0])
    else:  # of two that qualify, the one further past its threshold
        outcome = (prediction.probabilities / thresholds).argmax(axis=1)

    tempered = _temper(prediction.probabilities, base_rates, np.array(policy.trust)[outcome])
    if scaling:
        tempered = rescale(tempered, scaling)
        # Where the likeliest outcome is scaled, a series that the model is wrong about must not get the opposite calls.
        if scaling.is_crossing and not isinstance(model.rule, Joint):
            outcome = np.where(scaling.is_neutral, outcome, (tempered / thresholds).argmax(axis=1))
    stated = np.round(tempered, DIGITS).clip(0, MAX_CONFIDENCE)
    confidence = stated[np.arange(len(prediction)), outcome]

    has_no_answer = np.isnan(prediction.probabilities[:, 0])
    is_unmatched = (prediction.patterns == NO_MATCH).any(axis=1)
    abstain_reason = np.select(
        [has_no_answer & is_unmatched, has_no_answer, confidence < thresholds[outcome]],
        ["no_match", "layers_disagree", "below_confidence"],
        "",
    )
    return Decisions(stated, outcome, confidence, theme_outcome == outcome, abstain_reason)


def _temper(probabilities: np.ndarray, base_rates: np.ndarray, inverse_temperature: np.ndarray) -> np.ndarray:
    """Temperature scaling toward the base rates: 1 changes nothing, and 0 leaves only them."""
    exponents = np.maximum(inverse_temperature, 1e-9)[:, None]  # above 0, so that NaN stays NaN
    weights = base_rates * (probabilities / base_rates) ** exponents
    return weights / weights.sum(axis=1, keepdims=True)
