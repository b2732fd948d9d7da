"""Chooses which parts of an occasion's surroundings a history can teach."""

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
from . import network
from .features import FeatureExtractor, Features, find_cycles
from .neighbours import DtwNeighbours, tune_neighbours
from .network import softmax
from .outcomes import Examples
from .patterns import PatternMatcher, discover_patterns
from .screening import fit_unevenness_limits, window_widths
from .stacking import collect_evidence, fit_stacking
from .themes import ThemeSelection, occurs, propose_themes, resolve_expert, select_themes
from .unanimous import LayerVoters, are_unanimous

_MOST_TAGS = 32  # of events, and of attributes: the most common are kept
_MOST_HARMONICS = 6


class _Settings(NamedTuple):
    layout: Layout
    question: Question
    mining: Mining


def pattern_length(layout: Layout, mining: Mining) -> int:
    """Returns how many points a pattern has."""
    return mining.window or layout.points * 2 // 3


def choose_context(
    examples: Examples, shapes: NormalisedWindows, moves: np.ndarray, history: History, job: _Settings
) -> Context:
    """A season is used only if the examples go all the way round it. Else the rest of it would be guessed."""
    times = examples.outcomes.time_us
    layers = job.layout.layers
    stretch = _main_stretch(times)
    span_us = np.ptp(times[stretch])
    step_us = layers.step.us
    events = Counter(name for _, name, time_us in history.events if time_us < times[-1])
    attributes = Counter(attribute for held in history.series.values() for attribute in held)
    levels = [column[~np.isnan(column)] for column in shapes.latest[:, 1:].T]
    return Context(
        daily_harmonics=min(_MOST_HARMONICS, DAY_US // step_us // 2) if span_us >= 2 * DAY_US else 0,
        weekly=step_us < WEEK_US and span_us >= 2 * WEEK_US,
        yearly=step_us < YEAR_US and span_us >= YEAR_US,
        cycles_us=find_cycles(times[stretch], moves[stretch], step_us),
        events=_most_common(events),
        event_window_us=max((job.mining.event_window or layers.a[0]).us, 1),
        attributes=_most_common(attributes),
        covariate_levels=[(known.mean(), known.std() or 1.0) if len(known) else (0.0, 1.0) for known in levels],
    )


def _main_stretch(times_us: np.ndarray) -> slice:
    """Leaves out what lies beyond a hole that is longer than all the rest, such as a series whose clock is behind."""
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
    return sorted(sorted(counts, key=lambda name: (-counts[name], name))[:_MOST_TAGS])


# MERGED miner/fitting/inputs.py: Records what the mined input looked like.

_MOST_OCCASIONS = 20_000
_MOST_BARS = 1 << 21
_FEWEST_VALUES = 50
_TRIMMED_SHARE = 0.002  # at each end, so that a few wild values do not widen a range
_NARROW_SHARE = 0.01


def fit_input_limits(fitting: Examples, history: History, layout: Layout, seed: int) -> InputLimits:
    """The limits on the windows are those of all series together, and the ranges are each series' own."""
    rng = np.random.default_rng(seed)
    sample = fitting.occasions[rng.permutation(len(fitting))[:_MOST_OCCASIONS]]
    bars = history.bars
    if len(bars) > _MOST_BARS:
        bars = bars[rng.integers(len(bars), size=_MOST_BARS)]
    ranges = {
        name: [_range_of(values) for values in bars.values[rows, CLOSE:].T]
        for name, rows in zip(history.series, group_rows(bars.series, len(history.series)), strict=True)
        if len(rows) >= _FEWEST_VALUES
    }
    unevenness = fit_unevenness_limits(sample, layout)
    widths = window_widths(sample, layout)[:, 0]
    narrowest = {
        name: float(np.quantile(widths[rows], _NARROW_SHARE, method="lower"))
        for name, rows in zip(history.series, group_rows(sample.series, len(history.series)), strict=True)
        if len(rows)
    }
    return InputLimits(unevenness=unevenness.tolist(), ranges=ranges, narrowest=narrowest)


def _range_of(values: np.ndarray) -> tuple[float, float]:
    """A range of no width, which sets no bounds, if there are too few values."""
    known = np.sort(values[~np.isnan(values)])
    if len(known) < _FEWEST_VALUES:
        return 0.0, 0.0
    trimmed = int(np.ceil(_TRIMMED_SHARE * len(known)))
    return float(known[trimmed]), float(known[-1 - trimmed])


# MERGED miner/fitting/networks.py: Trains one network for each fold, after choosing how sparse they should be.

_SPARSITIES = (0.02, 0.06, 0.15, 0.3)
_FEW_EXAMPLES = 8000  # below this, one fold is too noisy to choose by, and two are cheap


class FittedNetworks(NamedTuple):
    centre: np.ndarray
    weights: list[np.ndarray]
    sparsity: float
    held_out: np.ndarray
    """Each example's scores from the one member that did not see it."""


def fit_networks(
    features: np.ndarray, happened: np.ndarray, moves: np.ndarray, folds: PurgedFolds, seed: int, team: Communicator
) -> FittedNetworks:
    centre = features.mean(axis=0, dtype=float).astype(np.float32)
    features = features - centre
    (count, classes) = happened.shape
    targets = happened.astype(np.float32), (moves / (moves.std() or 1)).astype(np.float32)

    def train(fold: int, sparsity: float) -> np.ndarray:
        return network.train(features, *targets, np.flatnonzero(folds.training(fold)), sparsity, seed + fold)

    def score(member: np.ndarray, fold: int) -> np.ndarray:
        return network.predict(network.assemble([member], len(centre), classes), features[folds.fold_of_row == fold])

    def loss(task: int) -> np.ndarray:
        fold, choice = divmod(task, len(_SPARSITIES))
        said = network.softmax(score(train(fold, _SPARSITIES[choice]), fold))
        return -np.log((said * happened[folds.fold_of_row == fold]).sum(axis=1) + 1e-6).sum(keepdims=True)

    team.progress.stage("choosing how much the networks may learn")
    losses = np.reshape(
        team.parallel_map(loss, len(_SPARSITIES) * (2 if count < _FEW_EXAMPLES else 1)), (-1, len(_SPARSITIES))
    )
    sparsity = _SPARSITIES[losses.sum(axis=0).argmin()]
    team.progress.stage("training the networks")
    members = team.parallel_map(lambda fold: train(fold, sparsity), folds.count)
    held_out = np.empty((count, classes))
    for fold, member in enumerate(members):
        held_out[folds.fold_of_row == fold] = score(member, fold)
    return FittedNetworks(centre, network.assemble(members, len(centre), classes), sparsity, held_out)


# MERGED miner/fitting/model.py: From examples to a model: patterns, themes, episodes, and the rule that joins them.

_ROWS_A_PIECE = 512
_ROWS_AT_ONCE = 4096


class FittedModel(NamedTuple):
    model: Model
    candidates: int


def fit_model(
    examples: Examples, history: History, layout: Layout, question: Question, mining: Mining, team: Communicator
) -> FittedModel:
    job = _Settings(layout, question, mining)
    fitter = _Fitter(examples, history, job, team)
    weighted = job.mining.rule == "weighted"
    # A continuation may be the very future that it is scored on, so the unanimous rule keeps a third to measure on.
    patterns = fitter.patterns(len(examples) if weighted else len(examples) * 2 // 3)
    selection, candidates = fitter.themes(patterns)
    rule, episodes = fitter.fusion(selection.held_out) if weighted else fitter.joint(patterns)
    a, b, c = patterns
    model = Model(
        base_rates=fitter.base_rates.tolist(),
        context=fitter.context,
        layers=(a, b, c),
        themes=selection.themes,
        episodes=episodes,
        rule=rule,
    )
    return FittedModel(model, candidates)


class _Fitter:
    """The steps of `fit_model`, and what they share."""

    def __init__(self, examples: Examples, history: History, job: _Settings, team: Communicator) -> None:
        self._examples = examples
        self._job = job
        self._team = team
        self._outcomes = examples.outcomes
        self._folds = PurgedFolds(examples.outcomes)
        self._happened = np.eye(len(job.question.outcome.classes))[examples.outcomes.actual]
        self.base_rates = (self._happened.sum(axis=0) + 0.5) / (len(examples) + self._happened.shape[1] / 2)

        # In pieces, which bounds the memory of what numpy makes along the way.
        pieces = [slice(first, first + _ROWS_AT_ONCE) for first in range(0, len(examples), _ROWS_AT_ONCE)]
        self._shapes = shapes = NormalisedWindows.join(
            [NormalisedWindows.of(examples.occasions[rows], job.layout) for rows in pieces]
        )
        self._layers = [shapes.layer(job.layout, name) for name in LAYER_NAMES]
        moves = examples.outcomes.move / shapes.unit[:, 0] / np.sqrt(job.question.horizon)
        self._moves = quantise(np.arcsinh(2 * moves)).astype(float)
        self.context = choose_context(examples, shapes, self._moves, history, job)
        without = job.mining.without if job.mining.rule == "weighted" else ()
        describe = FeatureExtractor(job.layout, job.question, self.context, without).describe
        events = history.event_log()
        self._situation = Features.join(
            [
                describe(examples.occasions[rows], shapes[rows], examples.series[rows].tolist(), events, history.series)
                for rows in pieces
            ]
        )
        rng = np.random.default_rng(job.mining.seed)
        self._remembered = np.sort(rng.permutation(len(examples))[: job.mining.episodes])
        self._hidden = np.searchsorted(self._remembered, self._folds.hidden())

    def patterns(self, rows: int) -> list[Patterns]:
        job = self._job
        layers = self._job.layout.layers
        found = []
        for name, columns, spans in zip(LAYER_NAMES, self._layers, (layers.a, layers.b, layers.c), strict=True):
            self._team.progress.stage(f"finding the patterns of layer {name}")
            times_us = self._outcomes.time_us[:rows]
            seed = job.mining.seed
            found.append(
                discover_patterns(
                    columns[:rows],
                    times_us,
                    spans[0].us,
                    pattern_length(job.layout, job.mining),
                    job.mining,
                    seed,
                    self._team.parallel_map,
                )
            )
        return found

    def themes(self, patterns: list[Patterns]) -> tuple[ThemeSelection, int]:
        self._team.progress.stage("testing candidate themes")
        mining = self._job.mining
        tags = self.context.tags
        present = self._situation.present
        experts = [resolve_expert(name, theme, patterns, tags) for name, theme in sorted(mining.themes.items())]
        matchers = list(zip(map(PatternMatcher, patterns), self._layers, strict=True))

        def match(rows: slice) -> np.ndarray:
            return np.column_stack([matcher.classify(columns[rows])[0] for matcher, columns in matchers])

        matched = np.asfortranarray(map_chunks(self._team.parallel_map, match, len(present), _ROWS_A_PIECE))
        candidates = experts + propose_themes(matched, present, tags, mining.theme_count)
        occurrences = [np.flatnonzero(occurs(candidate, matched, present, tags)) for candidate in candidates]
        return select_themes(candidates, occurrences, self._outcomes, self.base_rates, self._folds, mining), len(
            candidates
        )

    def fusion(self, theme_says: np.ndarray) -> tuple[StackingModel, Episodes]:
        team = self._team
        mining = self._job.mining
        outcomes = self._outcomes
        networks = fit_networks(self._situation.features, self._happened, self._moves, self._folds, mining.seed, team)
        episodes = self._episodes(softmax(networks.held_out))
        recall = DtwNeighbours(episodes)

        def weigh(rows: slice) -> np.ndarray:
            layers = [columns[rows] for columns in self._layers]
            recollection = recall.vote(layers, self._situation.contexts[rows], self._hidden[rows])
            return collect_evidence(
                networks.held_out[rows], recollection, episodes.neighbours, theme_says[rows], self.base_rates
            )

        team.progress.stage("weighing the evidence")
        evidence = map_chunks(team.parallel_map, weigh, len(outcomes), _ROWS_A_PIECE)
        if "patterns" in mining.without:
            evidence[:, 1:] = 0
        worth = independent_count(outcomes.time_us, outcomes.until_us) / len(outcomes)
        weights, biases = fit_stacking(evidence, self._happened, worth)
        fusion = StackingModel(
            without=sorted(set(mining.without)),
            centre=networks.centre,
            networks=networks.weights,
            sparsity=networks.sparsity,
            weights=weights.tolist(),
            biases=biases.tolist(),
        )
        return fusion, episodes

    def joint(self, patterns: list[Patterns]) -> tuple[Joint, Episodes]:
        self._team.progress.stage("measuring each layer's accuracy")
        later = slice(len(self._outcomes) * 2 // 3, None)
        share = self._job.mining.prefix_share
        voters = LayerVoters(patterns, share, self._job.question)
        shapes = self._shapes[later]
        layers = [columns[later] for columns in self._layers]
        actual = self._outcomes.actual[later]
        votes = map_chunks(
            self._team.parallel_map,
            lambda rows: voters.vote(shapes[rows], [columns[rows] for columns in layers]),
            len(actual),
            _ROWS_A_PIECE,
        )
        right = votes == actual[:, None]
        agreed = are_unanimous(votes)[:, None] & (votes[:, :1] == np.arange(len(self.base_rates)))
        joint = Joint(
            prefix_share=share,
            accuracies=((right.sum(axis=0) + 1) / (len(right) + 2)).tolist(),
            ceilings=(((agreed & right[:, :1]).sum(axis=0) + 2 * self.base_rates) / (agreed.sum(axis=0) + 2)).tolist(),
        )
        return joint, self._episodes(np.broadcast_to(self.base_rates, self._happened.shape))

    def _episodes(self, expected: np.ndarray) -> Episodes:
        self._team.progress.stage("choosing windows and neighbours")
        rows = self._remembered
        actual = self._outcomes.actual
        lengths, neighbours = tune_neighbours(self._layers, actual, rows, self._hidden, self._team.parallel_map)
        a, b, c = (anchored(columns[rows, :, -length:]) for columns, length in zip(self._layers, lengths, strict=True))
        return Episodes(
            series=self._examples.occasions.series[rows],
            times_us=self._outcomes.time_us[rows],
            outcomes=actual[rows],
            surprises=self._happened[rows] - expected[rows],
            windows=(a, b, c),
            contexts=self._situation.contexts[rows],
            neighbours=neighbours,
        )
