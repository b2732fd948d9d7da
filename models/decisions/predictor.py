"""Applies the models of libraries to a batch of windows, giving each outcome a probability."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...schemas.library import Joint, Model, Patterns, StackingModel
from ...schemas.settings import Layout, Question
from ...schemas.settings.layout import LAYER_NAMES
from ..bars.normalise import NormalisedWindows
from ..bars.tables import ArrayTable
from ..bars.windows import WindowBatch
from ..events import EventLog
from ..known.log import KnownLog
from ..task import adjacent_slices
from . import network
from .fallbacks import stack_with_fallbacks
from .features import FeatureExtractor, Features, recent_features, season_lags
from .neighbours import DtwNeighbours, NeighbourVotes, pooling_key, spread_contexts
from .patterns import NO_MATCH, PatternMatcher
from .stacking import collect_evidence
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


@dataclass(frozen=True)
class _Matches(ArrayTable):
    """The first two fields of a `Prediction`, which depend on no question."""

    patterns: np.ndarray
    distances: np.ndarray


class QuestionModel:
    """What one question's model does not share with others: its features, its themes and its rule."""

    def __init__(self, layout: Layout, question: Question, model: Model, attributes: Mapping[str, list[str]]) -> None:
        self._layout = layout
        self.model = model
        self.lags_us = season_lags(layout, question)
        self._attributes = attributes
        self._base_rates = np.array(model.base_rates)
        without = model.rule.without if isinstance(model.rule, StackingModel) else ()
        self._extractor = FeatureExtractor(layout, question, model.context, without)
        self._themes = ThemeTable(model.themes, model.context.tags)
        # NO_THEME is -1, so it picks the base rates at the end.
        self._theme_probabilities = np.array([*(theme.probabilities for theme in model.themes), model.base_rates])
        if isinstance(model.rule, Joint):
            self._voters = LayerVoters(model.layers, model.rule.prefix_share, question)
            self._agreement_probabilities = agreement_probabilities(model.rule, self._base_rates)

    def features(
        self,
        batch: WindowBatch,
        windows: NormalisedWindows,
        recent: np.ndarray,
        series: Sequence[str],
        events: EventLog,
        known: KnownLog,
    ) -> Features:
        """Returns the features of a batch whose lags are `lags_us`."""
        return self._extractor.extract(batch, windows, recent, series, events, self._attributes, known)

    def predict(
        self, windows: NormalisedWindows, features: Features, matches: _Matches, neighbours: NeighbourVotes
    ) -> Prediction:
        """Returns the prediction that the rule makes of this evidence."""
        theme = self._themes.find(matches.patterns, features.has_tag)
        rule = self.model.rule
        if isinstance(rule, StackingModel):
            votes = neighbours.shares[:, : len(LAYER_NAMES)].argmax(axis=2)
            probabilities = self._weighted_rule(rule, features, neighbours, theme)
        else:
            layers = [windows.layer(self._layout, name) for name in LAYER_NAMES]
            votes = self._voters.vote(windows, layers, features.crossing_levels)
            probabilities = self._unanimous_rule(votes, matches.patterns, theme)
        return Prediction(matches.patterns, matches.distances, votes, theme, neighbours.closest, probabilities)

    def _weighted_rule(
        self, rule: StackingModel, features: Features, neighbours: NeighbourVotes, theme: np.ndarray
    ) -> np.ndarray:
        scores = network.predict(rule.networks, features.inputs - rule.centre)
        counts = self.model.episodes.neighbours
        evidence = collect_evidence(scores, neighbours, counts, self._theme_probabilities[theme], self._base_rates)
        return stack_with_fallbacks(rule, evidence, features.inputs)

    def _unanimous_rule(self, votes: np.ndarray, patterns: np.ndarray, theme: np.ndarray) -> np.ndarray:
        """A theme's probabilities if one occurs, or else those of a unanimous vote, or else NaN."""
        is_agreed = are_unanimous(votes) & (patterns != NO_MATCH).all(axis=1)
        by_vote = np.where(is_agreed[:, None], self._agreement_probabilities[votes[:, 0]], np.nan)
        return np.where((theme != NO_THEME)[:, None], self._theme_probabilities[theme], by_vote)


class Predictor:
    """Runs one model, or several that `share_a_search`, matching each window with patterns and episodes only once.

    It holds no state of any series. A row's result depends neither on the other rows nor on the other models.
    """

    def __init__(self, layout: Layout, *questions: QuestionModel) -> None:
        self._layout = layout
        self._questions = questions
        self._lag_columns = adjacent_slices([len(question.lags_us) for question in questions])
        self._matchers = [PatternMatcher(patterns) for patterns in questions[0].model.layers]
        self._neighbours = DtwNeighbours(*(question.model.episodes for question in questions))

    def predict(
        self, batch: WindowBatch, series: Sequence[str], events: EventLog, known: KnownLog, wanted: Sequence[np.ndarray]
    ) -> list[Prediction]:
        """Returns each question's prediction for the rows that it has in `wanted`, in rising order.

        The batch has the lags of each question in turn, and its windows must be full. `series` names each row's series.
        """
        windows = NormalisedWindows.of(batch, self._layout)
        layers = [windows.layer(self._layout, name) for name in LAYER_NAMES]
        by_layer = [matcher.classify(columns) for matcher, columns in zip(self._matchers, layers, strict=True)]
        matches = _Matches(*map(np.column_stack, zip(*by_layer, strict=True)))

        picks = [slice(None) if len(rows) == len(batch) else rows for rows in wanted]  # a slice copies nothing
        names = np.array(series, object)
        own_windows = [windows[rows] for rows in picks]
        recent = recent_features(batch, windows, self._layout)
        features = [
            question.features(
                replace(batch, lagged=batch.lagged[:, lags])[rows],
                own,
                recent[rows],
                names[rows].tolist(),
                events,
                known,
            )
            for question, lags, rows, own in zip(self._questions, self._lag_columns, picks, own_windows, strict=True)
        ]
        contexts = [spread_contexts(own.contexts, rows, len(batch)) for own, rows in zip(features, wanted, strict=True)]
        votes = self._neighbours.vote(layers, contexts)
        return [
            question.predict(own_windows[number], features[number], matches[rows], votes[number][rows])
            for number, (question, rows) in enumerate(zip(self._questions, picks, strict=True))
        ]


def share_a_search(one: Model, other: Model) -> bool:
    """Returns whether two models have the same patterns, and episodes that can be pooled, as when mined together."""
    have_same_patterns = all(
        np.array_equal(getattr(ours, field), getattr(theirs, field))
        for ours, theirs in zip(one.layers, other.layers, strict=True)
        for field in Patterns.model_fields
    )
    return have_same_patterns and pooling_key(one.episodes) == pooling_key(other.episodes)
