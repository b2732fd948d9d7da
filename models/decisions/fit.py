"""Fits the decision model to a history's examples: patterns, themes, episodes, and the rule that combines them.

Every rank runs every step and gets the same model. The heavy steps share out their work through the communicator.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from ...schemas.library import Context, Episodes, InputLimits, Joint, Model, Patterns, StackingModel
from ...schemas.settings import Layout, Mining, Question
from ...schemas.settings.layout import LAYER_NAMES
from ...schemas.time import DAY_US, WEEK_US, YEAR_US
from ..bars.normalise import NormalisedWindows, anchored, quantise
from ..bars.tables import CLOSE
from ..history import History, group_rows
from ..parallel import Communicator, map_chunks
from ..statistics import independent_count
from ..validation import PurgedFolds
from .fallbacks import complete_rows, fit_fallbacks, score_out_of_fold, stack_with_fallbacks
from .features import FeatureExtractor, Features, find_cycles
from .known_features import KnownFeatures, hide_at_random
from .levels import resolve_levels
from .neighbours import DtwNeighbours, tune_neighbours
from .network import fit_networks, softmax
from .outcomes import Examples
from .patterns import PatternMatcher, discover_patterns, pattern_length
from .screening import fit_unevenness_limits, window_widths
from .stacking import collect_evidence, fit_stacking
from .themes import ThemeSelection, occurs, propose_themes, resolve_expert, select_themes
from .unanimous import LayerVoters, fit_unanimous

_ROWS_PER_CHUNK = 512  # of work for a rank
_ROWS_PER_PASS = 4096  # bounds the memory of numpy's temporaries

_MAX_TAGS = 32  # of events, and of attributes: the most common are kept
_MAX_DAILY_HARMONICS = 6

_MAX_SAMPLED_CLOSES = 20_000
_MAX_SAMPLED_BARS = 1 << 21
_MIN_VALUES_FOR_RANGE = 50
_TRIMMED_SHARE = 0.002  # at each end, so that a few wild values do not widen a range
_NARROW_QUANTILE = 0.01


class FittedModel(NamedTuple):
    """A decision model, and how wide the search for its themes was."""

    model: Model
    candidates: int
    """How many candidate themes were tested."""
    out_of_fold: np.ndarray | None
    """Each example's probabilities, from evidence that was made without it. None under the unanimous rule."""


def fit_model(
    examples: Examples, history: History, layout: Layout, question: Question, mining: Mining, comm: Communicator
) -> FittedModel:
    """Fits a model under the rule that `mining` names. The history gives the examples' events and attributes."""
    fitter = _ModelFitter(examples, history, layout, question, mining, comm)
    is_weighted = mining.rule == "weighted"
    # A continuation may be the very future that it is scored on, so the unanimous rule keeps a third to measure on.
    pattern_rows = len(examples) if is_weighted else len(examples) * 2 // 3
    a, b, c = patterns = fitter.find_patterns(pattern_rows)
    selection, candidates = fitter.find_themes(patterns)
    rule: StackingModel | Joint
    out_of_fold = None
    if is_weighted:
        rule, episodes, out_of_fold = fitter.fit_weighted_rule(selection.out_of_fold)
    else:
        rule, episodes = fitter.fit_unanimous_rule(patterns, pattern_rows)
    model = Model(
        base_rates=fitter.base_rates.tolist(),
        context=fitter.context,
        layers=(a, b, c),
        themes=selection.themes,
        episodes=episodes,
        rule=rule,
    )
    return FittedModel(model, candidates, out_of_fold)


class _ModelFitter:
    """The steps of `fit_model`, with the windows, features and folds that they share."""

    def __init__(
        self,
        examples: Examples,
        history: History,
        layout: Layout,
        question: Question,
        mining: Mining,
        comm: Communicator,
    ) -> None:
        self._examples = examples
        self._layout = layout
        self._question = question
        self._mining = mining
        self._comm = comm

        classes = len(question.outcome.classes)
        self._outcomes = examples.outcomes
        self._one_hot = np.eye(classes)[examples.outcomes.actual]
        self.base_rates = (self._one_hot.sum(axis=0) + 0.5) / (len(examples) + classes / 2)  # under Jeffreys' prior

        passes = [slice(first, first + _ROWS_PER_PASS) for first in range(0, len(examples), _ROWS_PER_PASS)]
        self._windows = self._normalise(passes)
        self._layers = [self._windows.layer(layout, name) for name in LAYER_NAMES]
        moves = examples.outcomes.move / self._windows.unit[:, 0] / np.sqrt(question.horizon)
        self._moves = quantise(np.arcsinh(2 * moves)).astype(float)
        self.context = self._choose_context(history)
        self._features = self._extract_features(history, passes)

        self._folds = PurgedFolds(examples.outcomes.time_us, examples.outcomes.until_us)
        rng = np.random.default_rng(mining.seed)
        self._episode_rows = np.sort(rng.permutation(len(examples))[: mining.episodes])
        # For each example, the range of episodes that it must not have as neighbours.
        self._excluded = np.searchsorted(self._episode_rows, self._folds.purged_ranges())

    def find_patterns(self, rows: int) -> list[Patterns]:
        """Returns each layer's patterns, from the first `rows` examples."""
        mining = self._mining
        spans = self._layout.layers
        length = pattern_length(self._layout, mining)
        times_us = self._outcomes.time_us[:rows]
        patterns = []
        for name, columns, span in zip(LAYER_NAMES, self._layers, (spans.a[0], spans.b[0], spans.c[0]), strict=True):
            self._comm.progress.stage(f"finding the patterns of layer {name}")
            found = discover_patterns(columns[:rows], times_us, span.us, length, mining, self._comm.parallel_map)
            patterns.append(found)
        return patterns

    def find_themes(self, patterns: list[Patterns]) -> tuple[ThemeSelection, int]:
        """Returns the themes that pass their test, and the number of candidates."""
        self._comm.progress.stage("testing candidate themes")
        mining = self._mining
        tags = self.context.tags
        has_tag = self._features.has_tag
        candidates = [resolve_expert(name, theme, patterns, tags) for name, theme in sorted(mining.themes.items())]
        matchers = list(zip(map(PatternMatcher, patterns), self._layers, strict=True))

        def match(rows: slice) -> np.ndarray:
            return np.column_stack([matcher.classify(columns[rows])[0] for matcher, columns in matchers])

        matched = np.asfortranarray(map_chunks(self._comm.parallel_map, match, len(has_tag), _ROWS_PER_CHUNK))
        candidates += propose_themes(matched, has_tag, tags, mining.theme_count)
        occurrences = [np.flatnonzero(occurs(candidate, matched, has_tag, tags)) for candidate in candidates]
        selection = select_themes(candidates, occurrences, self._outcomes, self.base_rates, self._folds, mining)
        return selection, len(candidates)

    def fit_weighted_rule(self, theme_probabilities: np.ndarray) -> tuple[StackingModel, Episodes, np.ndarray]:
        """Trains the networks, and stacks their out-of-fold scores with the out-of-fold DTW evidence.

        The last result is the probabilities that this gives each example.
        """
        comm = self._comm
        mining = self._mining
        outcomes = self._outcomes
        inputs = self._features.inputs
        known_count = 0 if "known" in mining.without else sum(map(bool, self.context.known_scales))
        training_inputs = hide_at_random(inputs, known_count, mining.seed)
        networks = fit_networks(training_inputs, self._one_hot, self._moves, self._folds, mining.seed, comm)
        if known_count:
            networks = networks._replace(out_of_fold=score_out_of_fold(networks, self._folds, inputs))
        episodes = self._make_episodes(softmax(networks.out_of_fold))
        neighbours = DtwNeighbours(episodes)

        def evidence_of(rows: slice) -> np.ndarray:
            layers = [columns[rows] for columns in self._layers]
            (votes,) = neighbours.vote(layers, [self._features.contexts[rows]], self._excluded[rows])
            scores = networks.out_of_fold[rows]
            return collect_evidence(scores, votes, episodes.neighbours, theme_probabilities[rows], self.base_rates)

        comm.progress.stage("weighing the evidence")
        evidence = map_chunks(comm.parallel_map, evidence_of, len(outcomes), _ROWS_PER_CHUNK)
        if "patterns" in mining.without:
            evidence[:, 1:] = 0  # only the networks' scores are left
        row_weight = independent_count(outcomes.time_us, outcomes.until_us) / len(outcomes)
        complete = complete_rows(inputs, known_count)
        weights, biases = fit_stacking(evidence[complete], self._one_hot[complete], row_weight)
        rule = StackingModel(
            without=sorted(set(mining.without)),
            centre=networks.centre,
            networks=networks.weights,
            sparsity=networks.sparsity,
            weights=weights.tolist(),
            biases=biases.tolist(),
            fallbacks=fit_fallbacks(inputs, known_count, networks, self._folds, evidence, self._one_hot, row_weight),
        )
        return rule, episodes, stack_with_fallbacks(rule, evidence, inputs)

    def fit_unanimous_rule(self, patterns: list[Patterns], first_row: int) -> tuple[Joint, Episodes]:
        """Measures the layers' votes on the examples from `first_row` on."""
        self._comm.progress.stage("measuring each layer's accuracy")
        prefix_share = self._mining.prefix_share
        voters = LayerVoters(patterns, prefix_share, self._question)
        windows = self._windows[first_row:]
        layers = [columns[first_row:] for columns in self._layers]
        actual = self._outcomes.actual[first_row:]
        levels = self._examples.levels[first_row:]

        def vote(rows: slice) -> np.ndarray:
            return voters.vote(windows[rows], [columns[rows] for columns in layers], levels[rows])

        votes = map_chunks(self._comm.parallel_map, vote, len(actual), _ROWS_PER_CHUNK)
        rule = fit_unanimous(votes, actual, self.base_rates, prefix_share)
        return rule, self._make_episodes(np.broadcast_to(self.base_rates, self._one_hot.shape))

    def _normalise(self, passes: list[slice]) -> NormalisedWindows:
        parts = [NormalisedWindows.of(self._examples.windows[rows], self._layout) for rows in passes]
        return NormalisedWindows.join(parts)

    def _choose_context(self, history: History) -> Context:
        """Which seasons, events and attributes to use. A season counts only if the examples go all the way round it."""
        times_us = self._outcomes.time_us
        layers = self._layout.layers
        step_us = layers.step.us
        stretch = _main_stretch(times_us)
        span_us = np.ptp(times_us[stretch])
        events = Counter(name for _, name, time_us in history.events if time_us < times_us[-1])
        attributes = Counter(name for names in history.series.values() for name in names)
        levels = [column[~np.isnan(column)] for column in self._windows.latest[:, 1:].T]
        known_features = KnownFeatures(self._layout, self._question)
        return Context(
            daily_harmonics=min(_MAX_DAILY_HARMONICS, DAY_US // step_us // 2) if span_us >= 2 * DAY_US else 0,
            weekly=step_us < WEEK_US and span_us >= 2 * WEEK_US,
            yearly=step_us < YEAR_US and span_us >= YEAR_US,
            cycles_us=find_cycles(times_us[stretch], self._moves[stretch], step_us),
            events=_most_common(events),
            event_window_us=max((self._mining.event_window or layers.a[0]).us, 1),
            attributes=_most_common(attributes),
            covariate_levels=[(known.mean(), known.std() or 1.0) if len(known) else (0.0, 1.0) for known in levels],
            known_scales=known_features.fit_scales(history.known, self._examples.series.tolist(), times_us),
            levels=resolve_levels(history, self._question, self._mining.levels),
        )

    def _extract_features(self, history: History, passes: list[slice]) -> Features:
        without = self._mining.without if self._mining.rule == "weighted" else ()
        extractor = FeatureExtractor(self._layout, self._question, self.context, without)
        events = history.event_log()
        parts = []
        for rows in passes:
            series = self._examples.series[rows].tolist()
            batch = self._examples.windows[rows]
            parts.append(extractor.extract(batch, self._windows[rows], series, events, history.series, history.known))
        return Features.join(parts)

    def _make_episodes(self, expected: np.ndarray) -> Episodes:
        """The examples that the library keeps. `expected` is each example's probabilities before any DTW evidence."""
        self._comm.progress.stage("choosing windows and neighbours")
        rows = self._episode_rows
        actual = self._outcomes.actual
        lengths, neighbours = tune_neighbours(self._layers, actual, rows, self._excluded, self._comm.parallel_map)
        a, b, c = (anchored(columns[rows, :, -length:]) for columns, length in zip(self._layers, lengths, strict=True))
        return Episodes(
            series=self._examples.windows.series[rows],
            times_us=self._outcomes.time_us[rows],
            outcomes=actual[rows],
            surprises=self._one_hot[rows] - expected[rows],
            windows=(a, b, c),
            contexts=self._features.contexts[rows],
            neighbours=neighbours,
        )


def _main_stretch(times_us: np.ndarray) -> slice:
    """The rows without those beyond a gap that is longer than all the rest, such as a series whose clock is behind."""
    first = 0
    stop = len(times_us)
    while stop - first > 2:
        gaps_us = np.diff(times_us[first:stop])
        if 2 * gaps_us.max() <= gaps_us.sum():
            break
        border = first + int(gaps_us.argmax()) + 1
        if border - first > stop - border:
            stop = border
        else:
            first = border
    return slice(first, stop)


def _most_common(counts: Counter[str]) -> list[str]:
    """The most common names, in alphabetical order."""
    ranked = sorted(counts, key=lambda name: (-counts[name], name))
    return sorted(ranked[:_MAX_TAGS])


def fit_input_limits(examples: Examples, history: History, layout: Layout, seed: int) -> InputLimits:
    """Records what the mined input looked like: the unevenness of all series together, and each series' own ranges."""
    rng = np.random.default_rng(seed)
    sample = examples.windows[rng.permutation(len(examples))[:_MAX_SAMPLED_CLOSES]]
    bars = history.bars
    if len(bars) > _MAX_SAMPLED_BARS:
        bars = bars[rng.integers(len(bars), size=_MAX_SAMPLED_BARS)]
    ranges = {
        name: [_trimmed_range(values) for values in bars.values[rows, CLOSE:].T]  # the close, then each covariate
        for name, rows in zip(history.series, group_rows(bars.series, len(history.series)), strict=True)
        if len(rows) >= _MIN_VALUES_FOR_RANGE
    }
    unevenness = fit_unevenness_limits(sample, layout)
    widths = window_widths(sample, layout)[:, 0]
    narrowest = {
        name: float(np.quantile(widths[rows], _NARROW_QUANTILE, method="lower"))
        for name, rows in zip(history.series, group_rows(sample.series, len(history.series)), strict=True)
        if len(rows)
    }
    return InputLimits(unevenness=unevenness.tolist(), ranges=ranges, narrowest=narrowest)


def _trimmed_range(values: np.ndarray) -> tuple[float, float]:
    """The lowest and highest values but for a few. With too few values, a range of no width, which sets no bounds."""
    known = np.sort(values[~np.isnan(values)])
    if len(known) < _MIN_VALUES_FOR_RANGE:
        return 0.0, 0.0
    trimmed = int(np.ceil(_TRIMMED_SHARE * len(known)))
    return float(known[trimmed]), float(known[-1 - trimmed])
