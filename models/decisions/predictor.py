"""All that a model makes of an occasion, before any policy decides whether to speak."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...schemas.library import Joint, Model, StackingModel
from ...schemas.settings import Layout, Question
from ...schemas.settings.layout import LAYER_NAMES
from ..bars.normalise import NormalisedWindows
from ..bars.tables import ArrayTable
from ..bars.windows import WindowBatch
from ..events import EventLog
from . import network
from .features import FeatureExtractor
from .neighbours import DtwNeighbours
from .patterns import NO_MATCH, PatternMatcher
from .stacking import collect_evidence, stack_evidence
from .themes import NO_THEME, ThemeTable
from .unanimous import LayerVoters, are_unanimous, joint_confidence


@dataclass(frozen=True)
class Prediction(ArrayTable):
    patterns: np.ndarray
    """(occasions, 3), with NO_MATCH for a window outside every radius."""
    distances: np.ndarray
    votes: np.ndarray
    """(occasions, 3): each layer's outcome."""
    theme: np.ndarray
    episodes: np.ndarray
    probabilities: np.ndarray
    """(occasions, outcomes). NaN where the unanimous rule has nothing to say."""


class Predictor:
    def __init__(self, layout: Layout, question: Question, model: Model, attributes: Mapping[str, list[str]]) -> None:
        self._layout = layout
        self._model = model
        self._attributes = attributes
        self._base_rates = np.array(model.base_rates)
        without = model.rule.without if isinstance(model.rule, StackingModel) else ()
        self._describer = FeatureExtractor(layout, question, model.context, without)
        self._matchers = [PatternMatcher(patterns) for patterns in model.layers]
        self._recall = DtwNeighbours(model.episodes)
        self._themes = ThemeTable(model.themes, model.context.tags)
        self._theme_says = np.array(
            [*(theme.probabilities for theme in model.themes), model.base_rates]
        )  # NO_THEME last
        if isinstance(model.rule, Joint):
            self._voters = LayerVoters(model.layers, model.rule.prefix_share, question)
            self._agreement_says = _agreement_says(model.rule, self._base_rates)

    def predict(self, occasions: WindowBatch, series: Sequence[str], events: EventLog) -> Prediction:
        """The occasions' windows must be full. `series` names the series of each."""
        shapes = NormalisedWindows.of(occasions, self._layout)
        rule = self._model.rule
        layers = [shapes.layer(self._layout, name) for name in LAYER_NAMES]
        situation = self._describer.describe(occasions, shapes, series, events, self._attributes)
        matches = [matcher.classify(columns) for matcher, columns in zip(self._matchers, layers, strict=True)]
        patterns, distances = map(np.column_stack, zip(*matches, strict=True))
        theme = self._themes.find(patterns, situation.present)
        recollection = self._recall.vote(layers, situation.contexts)

        if isinstance(rule, StackingModel):
            votes = recollection.shares[:, :3].argmax(axis=2)
            scores = network.predict(rule.networks, situation.features - rule.centre)
            voters = self._model.episodes.neighbours
            evidence = collect_evidence(scores, recollection, voters, self._theme_says[theme], self._base_rates)
            probabilities = stack_evidence(evidence, np.array(rule.weights), np.array(rule.biases))
        else:
            votes = self._voters.vote(shapes, layers)
            agreed = are_unanimous(votes) & (patterns != NO_MATCH).all(axis=1)
            probabilities = np.where(agreed[:, None], self._agreement_says[votes[:, 0]], np.nan)
            probabilities = np.where((theme != NO_THEME)[:, None], self._theme_says[theme], probabilities)
        return Prediction(patterns, distances, votes, theme, recollection.closest, probabilities)


def _agreement_says(joint: Joint, base_rates: np.ndarray) -> np.ndarray:
    """(agreed outcome, outcomes). The outcomes that were not voted for share the rest by their base rates."""
    sure = np.minimum([joint_confidence(prior, joint.accuracies) for prior in base_rates], joint.ceilings)
    says = np.outer((1 - sure) / (1 - base_rates), base_rates)
    np.fill_diagonal(says, sure)
    return says
