"""Fits the decision model to a history's examples: patterns, themes, episodes, and the rule that combines them.

Every rank runs every step and gets the same model. The heavy steps share out their work through the communicator.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from math import ceil
from typing import NamedTuple

import numpy as np

from ...schemas.library import Episodes, InputLimits, Joint, Model, Patterns, StackingModel
from ...schemas.settings import Layout, Mining, Question
from ...schemas.settings.layout import LAYER_NAMES
from ...schemas.settings.mining import is_default
from ..bars.normalise import anchored
from ..bars.tables import CLOSE
from ..bars.windows import WindowBatch
from ..history import History, group_rows
from ..parallel import Communicator, map_chunks
from ..statistics import independent_count
from ..validation import PurgedFolds
from .fallbacks import complete_rows, fit_fallbacks, score_out_of_fold, stack_with_fallbacks
from .inputs import InputBuilder, ModelInputs, normalise_in_passes, used_known_count
from .joint import JointExamples, QuestionLabels, sample_together
from .known_features import hide_at_random
from .neighbours import DtwNeighbours, NeighbourVotes, TuningLabels, spread_contexts, tune_neighbours
from .network import FittedNetworks, fit_networks, softmax
from .patterns import PatternMatcher, discover_patterns, pattern_length
from .screening import fit_reversal_limits, fit_unevenness_limits, window_widths
from .stacking import collect_evidence, fit_stacking
from .themes import ThemeSelection, occurs, propose_themes, resolve_expert, select_themes
from .unanimous import LayerVoters, fit_unanimous

_ROWS_PER_CHUNK = 512  # of work for a rank

_FEWEST_EPISODES = 512
# More episodes are kept only if fewer raise the log loss by one of these shares, and by so many standard errors.
_TOLERATED_LOSS = 0.01  # of the loss
_TOLERATED_SKILL = 0.02  # of its gain on the base rates
_STANDARD_ERRORS = 2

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
    inputs: ModelInputs


def fit_models(
    examples: JointExamples,
    shared_until_us: int,
    history: History,
    layout: Layout,
    questions: Sequence[tuple[Question, Mining]],
    comm: Communicator,
) -> list[FittedModel]:
    """Fits a model for each question. The history gives the examples' events and attributes.

    The models share their patterns and the lengths of their episodes, which are learnt from the examples before
    `shared_until_us`. The first question has the settings of those. One under the unanimous rule must come alone.
    """
    _, shared = questions[0]
    comm.progress.stage("measuring the examples' features")
    search = _JointSearch(examples, shared_until_us, layout, comm)
    fitters = []
    for number, (question, mining) in enumerate(questions):
        windows = search.windows[examples.picker(number)]
        inputs = InputBuilder(examples.of(number), windows, layout, question, mining).build(history, comm)
        fitters.append(_ModelFitter(examples.labels[number], inputs, question, mining, comm))

    # 1. Patterns, and the themes that they form.
    is_weighted = shared.rule == "weighted"
    # A continuation may be the very future that it is scored on, so the unanimous rule keeps a third to measure on.
    pattern_rows = search.shared_rows if is_weighted else len(examples) * 2 // 3
    a, b, c = patterns = search.find_patterns(pattern_rows, shared)
    matched = search.match(patterns)
    themes = [fitter.find_themes(patterns, matched) for fitter in fitters]

    # 2. Episodes, and the rule that combines all the evidence.
    rules: Sequence[tuple[StackingModel | Joint, np.ndarray | None]]
    if is_weighted:
        networks = [fitter.train_networks() for fitter in fitters]
        episodes, rules = _stack_with_fewest_episodes(search, fitters, networks, [each for each, _ in themes])
    else:
        (fitter,) = fitters
        rules = [(fitter.fit_unanimous_rule(search, patterns, pattern_rows), None)]
        chosen = _sample_episodes(fitters, _FEWEST_EPISODES)  # this rule only shows them
        episodes = search.make_episodes(fitters, chosen, [np.broadcast_to(fitter.base_rates, fitter.one_hot.shape)])

    fitted = []
    for fitter, (selection, candidates), own_episodes, (rule, out_of_fold) in zip(
        fitters, themes, episodes, rules, strict=True
    ):
        model = Model(
            base_rates=fitter.base_rates.tolist(),
            context=fitter.context,
            layers=(a, b, c),
            themes=selection.themes,
            episodes=own_episodes,
            rule=rule,
        )
        fitted.append(FittedModel(model, candidates, out_of_fold, fitter.inputs))
    return fitted


class _Stacked(NamedTuple):
    """Each question's episodes, and its rule with the out-of-fold probabilities."""

    episodes: list[Episodes]
    rules: list[tuple[StackingModel, np.ndarray]]


def _stack_with_fewest_episodes(
    search: "_JointSearch",
    fitters: Sequence["_ModelFitter"],
    networks: Sequence[FittedNetworks],
    themes: Sequence[ThemeSelection],
) -> _Stacked:
    """Keeps as few episodes as serve every question as well as the most that are allowed, as each costs live time."""
    expected = [softmax(each.out_of_fold) for each in networks]

    def stack(count: int) -> _Stacked:
        chosen = _sample_episodes(fitters, count)
        episodes = search.make_episodes(fitters, chosen, expected)
        votes = search.vote(fitters, chosen, episodes)
        rules = [
            fitter.stack(networks[number], votes[number], episodes[number], themes[number].out_of_fold)
            for number, fitter in enumerate(fitters)
        ]
        return _Stacked(episodes, rules)

    most = max(fitter.most_episodes for fitter in fitters)
    fullest = stack(most)
    count = _FEWEST_EPISODES
    while count < most:
        fewer = stack(count)
        pairs = zip(fitters, fewer.rules, fullest.rules, strict=True)
        if not any(fitter.is_worse(ours, theirs) for fitter, (_, ours), (_, theirs) in pairs):
            return fewer
        count *= 2
    return fullest


def _sample_episodes(fitters: Sequence["_ModelFitter"], count: int) -> list[np.ndarray]:
    """Which of each question's examples become its episodes. A smaller sample is part of every larger one."""
    sizes = [min(count, fitter.most_episodes) for fitter in fitters]
    return sample_together([fitter.rows for fitter in fitters], sizes, np.random.default_rng(fitters[0].seed))


class _JointSearch:
    """The steps of `fit_models` that compare windows under DTW. Each is done once for all the questions."""

    def __init__(self, examples: JointExamples, shared_until_us: int, layout: Layout, comm: Communicator) -> None:
        self._examples = examples
        self._layout = layout
        self._comm = comm
        self.shared_rows = int(np.searchsorted(examples.windows.time_us, shared_until_us))
        self.windows = normalise_in_passes(examples.windows, layout)
        self.layers = [self.windows.layer(layout, name) for name in LAYER_NAMES]

    def find_patterns(self, rows: int, mining: Mining) -> list[Patterns]:
        """Returns each layer's patterns, from the first `rows` examples."""
        spans = self._layout.layers
        length = pattern_length(self._layout, mining)
        times_us = self._examples.windows.time_us[:rows]
        patterns = []
        for name, columns, span in zip(LAYER_NAMES, self.layers, (spans.a[0], spans.b[0], spans.c[0]), strict=True):
            self._comm.progress.stage(f"finding the patterns of layer {name}")
            found = discover_patterns(columns[:rows], times_us, span.us, length, mining, self._comm.parallel_map)
            patterns.append(found)
        return patterns

    def match(self, patterns: list[Patterns]) -> np.ndarray:
        """Returns (rows, 3): the pattern that each example shows in each layer."""
        self._comm.progress.stage("testing candidate themes")
        matchers = list(zip(map(PatternMatcher, patterns), self.layers, strict=True))

        def match(rows: slice) -> np.ndarray:
            return np.column_stack([matcher.classify(columns[rows])[0] for matcher, columns in matchers])

        return map_chunks(self._comm.parallel_map, match, len(self._examples), _ROWS_PER_CHUNK)

    def make_episodes(
        self, fitters: Sequence["_ModelFitter"], chosen: Sequence[np.ndarray], expected: Sequence[np.ndarray]
    ) -> list[Episodes]:
        """Returns each question's `chosen` examples. `expected` has all their probabilities before any DTW evidence."""
        self._comm.progress.stage("choosing windows and neighbours")
        pool, excluded = self._pool(fitters, chosen)
        questions = [
            TuningLabels(each.rows, each.outcomes.actual, own) for each, own in zip(fitters, chosen, strict=True)
        ]
        early = [columns[: self.shared_rows] for columns in self.layers]
        in_pool = [columns[pool] for columns in self.layers]
        tuning = tune_neighbours(early, in_pool, pool, questions, excluded, self._comm.parallel_map)
        layers = list(zip(self.layers, tuning.lengths, strict=True))
        episodes = []
        for fitter, own, probabilities, neighbours in zip(fitters, chosen, expected, tuning.neighbours, strict=True):
            rows = fitter.rows[own]
            a, b, c = (anchored(columns[rows, :, -length:]) for columns, length in layers)
            episodes.append(
                Episodes(
                    series=self._examples.windows.series[rows],
                    times_us=fitter.outcomes.time_us[own],
                    outcomes=fitter.outcomes.actual[own],
                    surprises=fitter.one_hot[own] - probabilities[own],
                    windows=(a, b, c),
                    contexts=fitter.features.contexts[own],
                    neighbours=neighbours,
                )
            )
        return episodes

    def vote(
        self, fitters: Sequence["_ModelFitter"], chosen: Sequence[np.ndarray], episodes: Sequence[Episodes]
    ) -> list[NeighbourVotes]:
        """Returns the out-of-fold votes on each question's examples."""
        self._comm.progress.stage("weighing the evidence")
        neighbours = DtwNeighbours(*episodes)
        _, excluded = self._pool(fitters, chosen)

        def vote_on(number: int) -> list[NeighbourVotes]:
            chunk = slice(number * _ROWS_PER_CHUNK, (number + 1) * _ROWS_PER_CHUNK)
            layers = [columns[chunk] for columns in self.layers]
            parts = [self._examples.within(question, chunk) for question in range(len(fitters))]
            contexts = [
                spread_contexts(fitter.features.contexts[own], rows, len(layers[0]))
                for fitter, (own, rows) in zip(fitters, parts, strict=True)
            ]
            votes = neighbours.vote(layers, contexts, excluded[chunk])
            return [each[rows] for each, (_, rows) in zip(votes, parts, strict=True)]

        chunks = self._comm.parallel_map(vote_on, ceil(len(self._examples) / _ROWS_PER_CHUNK))
        return [NeighbourVotes.join(list(parts)) for parts in zip(*chunks, strict=True)]

    def _pool(self, fitters: Sequence["_ModelFitter"], chosen: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The rows that are any question's episodes, and for each example the range of them that it must not see."""
        pool = np.unique(np.concatenate([fitter.rows[own] for fitter, own in zip(fitters, chosen, strict=True)]))
        starts = np.full(len(self._examples), len(self._examples))
        stops = np.zeros(len(self._examples), int)
        for fitter in fitters:
            rows = fitter.rows
            own_starts, own_stops = fitter.folds.purged_ranges().T
            starts[rows] = np.minimum(starts[rows], rows[own_starts])
            stops[rows] = np.maximum(stops[rows], rows[own_stops - 1] + 1)
        return pool, np.searchsorted(pool, np.column_stack([starts, stops]))


class _ModelFitter:
    """The steps of `fit_models` that are one question's own, with the features and folds that they share."""

    def __init__(
        self,
        labels: QuestionLabels,
        inputs: ModelInputs,
        question: Question,
        mining: Mining,
        comm: Communicator,
    ) -> None:
        self.rows = labels.rows
        self.outcomes = labels.outcomes
        self._levels = labels.levels
        self.inputs = inputs
        self.context, self.features, self._moves = inputs
        self.most_episodes = min(mining.episodes, len(self.rows))
        self.seed = mining.seed
        self._question = question
        self._mining = mining
        self._comm = comm
        self._known_count = used_known_count(self.context, mining)

        classes = len(question.outcome.classes)
        self.one_hot = np.eye(classes)[self.outcomes.actual]
        self.base_rates = (self.one_hot.sum(axis=0) + 0.5) / (len(self.rows) + classes / 2)  # under Jeffreys' prior
        self.folds = PurgedFolds(self.outcomes.time_us, self.outcomes.until_us)

    def find_themes(self, patterns: list[Patterns], all_matched: np.ndarray) -> tuple[ThemeSelection, int]:
        """Returns the themes that pass their test, and the number of candidates."""
        mining = self._mining
        tags = self.context.tags
        has_tag = self.features.has_tag
        matched = np.asfortranarray(all_matched[self.rows])
        candidates = [resolve_expert(name, theme, patterns, tags) for name, theme in sorted(mining.themes.items())]
        candidates += propose_themes(matched, has_tag, tags, mining.theme_count)
        occurrences = [np.flatnonzero(occurs(candidate, matched, has_tag, tags)) for candidate in candidates]
        selection = select_themes(candidates, occurrences, self.outcomes, self.base_rates, self.folds, mining)
        return selection, len(candidates)

    def train_networks(self) -> FittedNetworks:
        name = self._question.name
        seed = self._mining.seed
        inputs = self.features.inputs
        training_inputs = hide_at_random(inputs, self._known_count, seed)
        with nullcontext() if is_default(name) else self._comm.progress.within(name):
            networks = fit_networks(training_inputs, self.one_hot, self._moves, self.folds, seed, self._comm)
        if self._known_count:
            return networks._replace(out_of_fold=score_out_of_fold(networks, self.folds, inputs))
        return networks

    def stack(
        self, networks: FittedNetworks, votes: NeighbourVotes, episodes: Episodes, theme_probabilities: np.ndarray
    ) -> tuple[StackingModel, np.ndarray]:
        """Stacks the networks' out-of-fold scores with the DTW evidence. Returns the rule and its probabilities."""
        mining = self._mining
        outcomes = self.outcomes
        inputs = self.features.inputs
        scores = networks.out_of_fold
        evidence = collect_evidence(scores, votes, episodes.neighbours, theme_probabilities, self.base_rates)
        if "patterns" in mining.without:
            evidence[:, 1:] = 0  # only the networks' scores are left
        row_weight = independent_count(outcomes.time_us, outcomes.until_us) / len(outcomes)
        complete = complete_rows(inputs, self._known_count)
        weights, biases = fit_stacking(evidence[complete], self.one_hot[complete], row_weight)
        rule = StackingModel(
            without=sorted(set(mining.without)),
            centre=networks.centre,
            networks=networks.weights,
            sparsity=networks.sparsity,
            weights=weights.tolist(),
            biases=biases.tolist(),
            fallbacks=fit_fallbacks(
                inputs, self._known_count, networks, self.folds, evidence, self.one_hot, row_weight
            ),
        )
        return rule, stack_with_fallbacks(rule, evidence, inputs)

    def is_worse(self, probabilities: np.ndarray, others: np.ndarray) -> bool:
        """Returns whether some out-of-fold probabilities have a log loss that is clearly above that of the others."""
        losses, other_losses, base_losses = (
            -np.log((each * self.one_hot).sum(axis=1) + 1e-6) for each in (probabilities, others, self.base_rates)
        )
        excess = losses - other_losses
        error = excess.std() / np.sqrt(independent_count(self.outcomes.time_us, self.outcomes.until_us))
        # A rare shape in noise moves the loss very little, though it is all the skill that there is.
        skill = base_losses.mean() - other_losses.mean()
        tolerated = min(_TOLERATED_LOSS * other_losses.mean(), _TOLERATED_SKILL * skill)
        return bool(excess.mean() > max(tolerated, _STANDARD_ERRORS * error))

    def fit_unanimous_rule(self, search: _JointSearch, patterns: list[Patterns], first_row: int) -> Joint:
        """Measures the layers' votes on the examples from `first_row` on. The search has no other question's."""
        self._comm.progress.stage("measuring each layer's accuracy")
        prefix_share = self._mining.prefix_share
        voters = LayerVoters(patterns, prefix_share, self._question)
        windows = search.windows[first_row:]
        layers = [columns[first_row:] for columns in search.layers]
        actual = self.outcomes.actual[first_row:]
        levels = self._levels[first_row:]

        def vote(rows: slice) -> np.ndarray:
            return voters.vote(windows[rows], [columns[rows] for columns in layers], levels[rows])

        votes = map_chunks(self._comm.parallel_map, vote, len(actual), _ROWS_PER_CHUNK)
        return fit_unanimous(votes, actual, self.base_rates, prefix_share)


def fit_input_limits(windows: WindowBatch, history: History, layout: Layout, seed: int) -> InputLimits:
    """Records what the mined input looked like: the unevenness of all series together, and each series' own ranges."""
    rng = np.random.default_rng(seed)
    sample = windows[rng.permutation(len(windows))[:_MAX_SAMPLED_CLOSES]]
    bars = history.bars
    if len(bars) > _MAX_SAMPLED_BARS:
        bars = bars[rng.integers(len(bars), size=_MAX_SAMPLED_BARS)]
    ranges = {
        name: [_trimmed_range(values) for values in bars.values[rows, CLOSE:].T]  # the close, then each covariate
        for name, rows in zip(history.series, group_rows(bars.series, len(history.series)), strict=True)
        if len(rows) >= _MIN_VALUES_FOR_RANGE
    }
    unevenness = fit_unevenness_limits(sample, layout)
    reversal = fit_reversal_limits(sample, layout)
    widths = window_widths(sample, layout)[:, 0]
    narrowest = {
        name: float(np.quantile(widths[rows], _NARROW_QUANTILE, method="lower"))
        for name, rows in zip(history.series, group_rows(sample.series, len(history.series)), strict=True)
        if len(rows)
    }
    return InputLimits(unevenness=unevenness.tolist(), reversal=reversal.tolist(), ranges=ranges, narrowest=narrowest)


def _trimmed_range(values: np.ndarray) -> tuple[float, float]:
    """The lowest and highest values but for a few. With too few values, a range of no width, which sets no bounds."""
    known = np.sort(values[~np.isnan(values)])
    if len(known) < _MIN_VALUES_FOR_RANGE:
        return 0.0, 0.0
    trimmed = int(np.ceil(_TRIMMED_SHARE * len(known)))
    return float(known[trimmed]), float(known[-1 - trimmed])
