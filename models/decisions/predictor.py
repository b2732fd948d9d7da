"""Applies a library's model to a batch of windows, giving each outcome a probability."""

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
from .features import FeatureExtractor, Features
from .neighbours import DtwNeighbours, NeighbourVotes
from .patterns import NO_MATCH, PatternMatcher
from .stacking import collect_evidence, stack_evidence
from .themes import NO_THEME, ThemeTable
from .unanimous import LayerVoters, agreement_probabilities, are_unanimous


@dataclass(frozen=True)
class Prediction(ArrayTable):
    """The model's probabilities for each close, with the evidence that a record shows."""

    patterns: np.ndarray
    """(rows, 3): each layer's pattern, or NO_MATCH for a window outside every radius."""
    distances: np.ndarray
    """(rows, 3): each window's distance from its pattern."""
    votes: np.ndarray
    """(rows, 3): the outcome that each layer votes for."""
    theme: np.ndarray
    """An index into the model's themes, or NO_THEME."""
    episodes: np.ndarray
    """(rows, up to 3): the nearest past episodes."""
    probabilities: np.ndarray
    """(rows, outcomes). NaN where the unanimous rule has no answer."""


class Predictor:
    """Runs one model. It holds no state of any series, and a row's result does not depend on the other rows."""

    def __init__(self, layout: Layout, question: Question, model: Model, attributes: Mapping[str, list[str]]) -> None:
        self._layout = layout
        self._model = model
        self._attributes = attributes
        self._base_rates = np.array(model.base_rates)
        without = model.rule.without if isinstance(model.rule, StackingModel) else ()
        self._extractor = FeatureExtractor(layout, question, model.context, without)
        self._matchers = [PatternMatcher(patterns) for patterns in model.layers]
        self._neighbours = DtwNeighbours(model.episodes)
        self._themes = ThemeTable(model.themes, model.context.tags)
        # NO_THEME is -1, so it picks the base rates at the end.
        self._theme_probabilities = np.array([*(theme.probabilities for theme in model.themes), model.base_rates])
        if isinstance(model.rule, Joint):
            self._voters = LayerVoters(model.layers, model.rule.prefix_share, question)
            self._agreement_probabilities = agreement_probabilities(model.rule, self._base_rates)

    def predict(self, batch: WindowBatch, series: Sequence[str], events: EventLog) -> Prediction:
        """Returns the prediction for each row, whose windows must be full. `series` names each row's series."""
        windows = NormalisedWindows.of(batch, self._layout)
        layers = [windows.layer(self._layout, name) for name in LAYER_NAMES]
        features = self._extractor.extract(batch, windows, series, events, self._attributes)
        matches = [matcher.classify(columns) for matcher, columns in zip(self._matchers, layers, strict=True)]
        patterns, distances = map(np.column_stack, zip(*matches, strict=True))
        theme = self._themes.find(patterns, features.has_tag)
        neighbours = self._neighbours.vote(layers, features.contexts)

        rule = self._model.rule
        if isinstance(rule, StackingModel):
            votes = neighbours.shares[:, : len(layers)].argmax(axis=2)
            probabilities = self._weighted_rule(rule, features, neighbours, theme)
        else:
            votes = self._voters.vote(windows, layers)
            probabilities = self._unanimous_rule(votes, patterns, theme)
        return Prediction(patterns, distances, votes, theme, neighbours.closest, probabilities)

    def _weighted_rule(
        self, rule: StackingModel, features: Features, neighbours: NeighbourVotes, theme: np.ndarray
    ) -> np.ndarray:
        scores = network.predict(rule.networks, features.inputs - rule.centre)
        counts = self._model.episodes.neighbours
        evidence = collect_evidence(scores, neighbours, counts, self._theme_probabilities[theme], self._base_rates)
        return stack_evidence(evidence, np.array(rule.weights), np.array(rule.biases))

    def _unanimous_rule(self, votes: np.ndarray, patterns: np.ndarray, theme: np.ndarray) -> np.ndarray:
        """A theme's probabilities if one occurs, or else those of a unanimous vote, or else NaN."""
        is_agreed = are_unanimous(votes) & (patterns != NO_MATCH).all(axis=1)
        by_vote = np.where(is_agreed[:, None], self._agreement_probabilities[votes[:, 0]], np.nan)
        return np.where((theme != NO_THEME)[:, None], self._theme_probabilities[theme], by_vote)
