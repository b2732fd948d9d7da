"""All that a model makes of an occasion, before any policy decides whether to speak."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...schemas.library import Fusion, Joint, Model
from ...schemas.settings import Layout, Question
from ...schemas.settings.layout import LAYER_NAMES
from ..bars.batches import Table
from ..events import EventLog
from ..fusion import network
from ..fusion.blend import blend, gather
from ..fusion.features import Describer
from ..neighbours import Recall
from ..patterns import NO_MATCH, Matcher
from ..themes import NO_THEME, ThemeTable
from ..windows import Occasions
from ..windows.shapes import Shapes
from .joint import Voters, are_unanimous, joint_confidence


@dataclass(frozen=True)
class Assessment(Table):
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
        self._layout, self._model, self._attributes = layout, model, attributes
        self._base_rates = np.array(model.base_rates)
        without = model.rule.without if isinstance(model.rule, Fusion) else ()
        self._describer = Describer(layout, question, model.context, without)
        self._matchers = [Matcher(patterns) for patterns in model.layers]
        self._recall = Recall(model.episodes)
        self._themes = ThemeTable(model.themes, model.context.tags)
        self._theme_says = np.array(
            [*(theme.probabilities for theme in model.themes), model.base_rates]
        )  # NO_THEME last
        if isinstance(model.rule, Joint):
            self._voters = Voters(model.layers, model.rule.prefix_share, question)
            self._agreement_says = _agreement_says(model.rule, self._base_rates)

    def assess(self, occasions: Occasions, series: Sequence[str], events: EventLog) -> Assessment:
        """The occasions' windows must be full. `series` names the series of each."""
        shapes, rule = Shapes.of(occasions, self._layout), self._model.rule
        layers = [shapes.layer(self._layout, name) for name in LAYER_NAMES]
        situation = self._describer.describe(occasions, shapes, series, events, self._attributes)
        matches = [matcher.classify(columns) for matcher, columns in zip(self._matchers, layers, strict=True)]
        patterns, distances = map(np.column_stack, zip(*matches, strict=True))
        theme = self._themes.find(patterns, situation.present)
        recollection = self._recall.recollect(layers, situation.contexts)

        if isinstance(rule, Fusion):
            votes = recollection.shares[:, :3].argmax(axis=2)
            scores = network.predict(rule.networks, situation.features - rule.centre)
            voters = self._model.episodes.neighbours
            evidence = gather(scores, recollection, voters, self._theme_says[theme], self._base_rates)
            probabilities = blend(evidence, np.array(rule.weights), np.array(rule.biases))
        else:
            votes = self._voters.vote(shapes, layers)
            agreed = are_unanimous(votes) & (patterns != NO_MATCH).all(axis=1)
            probabilities = np.where(agreed[:, None], self._agreement_says[votes[:, 0]], np.nan)
            probabilities = np.where((theme != NO_THEME)[:, None], self._theme_says[theme], probabilities)
        return Assessment(patterns, distances, votes, theme, recollection.closest, probabilities)


def _agreement_says(joint: Joint, base_rates: np.ndarray) -> np.ndarray:
    """(agreed outcome, outcomes). The outcomes that were not voted for share the rest by their base rates."""
    sure = np.minimum([joint_confidence(prior, joint.accuracies) for prior in base_rates], joint.ceilings)
    says = np.outer((1 - sure) / (1 - base_rates), base_rates)
    np.fill_diagonal(says, sure)
    return says
