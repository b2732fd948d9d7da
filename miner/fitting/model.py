"""From examples to a model: patterns, themes, episodes, and the rule that joins them."""

from typing import NamedTuple

import numpy as np

from ...models import themes
from ...models.decisions.joint import Voters, are_unanimous
from ...models.folds import Folds
from ...models.fusion.blend import fit_blend, gather
from ...models.fusion.features import Describer, Situation
from ...models.fusion.network import softmax
from ...models.neighbours import Recall, tune
from ...models.patterns import Matcher, discover
from ...models.spread import in_pieces
from ...models.statistics import independent_count
from ...models.themes.candidates import occurs
from ...models.themes.selection import Selection, select
from ...models.windows.shapes import Shapes, anchored, on_grid
from ...schemas.library import Episodes, Fusion, Joint, Model, Patterns
from ...schemas.settings.layout import LAYER_NAMES
from ..examples import Examples
from ..history import History
from ..job import Job
from ..team import Team
from .context import choose_context
from .networks import fit_networks

_ROWS_A_PIECE, _ROWS_AT_ONCE = 512, 4096


class Fitted(NamedTuple):
    model: Model
    candidates: int


def fit_model(examples: Examples, history: History, job: Job, team: Team) -> Fitted:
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
    return Fitted(model, candidates)


class _Fitter:
    """The steps of `fit_model`, and what they share."""

    def __init__(self, examples: Examples, history: History, job: Job, team: Team) -> None:
        self._examples, self._job, self._team = examples, job, team
        self._outcomes, self._folds = examples.outcomes, Folds(examples.outcomes)
        self._happened = np.eye(len(job.question.outcome.classes))[examples.outcomes.actual]
        self.base_rates = (self._happened.sum(axis=0) + 0.5) / (len(examples) + self._happened.shape[1] / 2)

        # In pieces, which bounds the memory of what numpy makes along the way.
        pieces = [slice(first, first + _ROWS_AT_ONCE) for first in range(0, len(examples), _ROWS_AT_ONCE)]
        self._shapes = shapes = Shapes.join([Shapes.of(examples.occasions[rows], job.layout) for rows in pieces])
        self._layers = [shapes.layer(job.layout, name) for name in LAYER_NAMES]
        moves = examples.outcomes.move / shapes.unit[:, 0] / np.sqrt(job.question.horizon)
        self._moves = on_grid(np.arcsinh(2 * moves)).astype(float)
        self.context = choose_context(examples, shapes, self._moves, history, job)
        without = job.mining.without if job.mining.rule == "weighted" else ()
        describe, events = Describer(job.layout, job.question, self.context, without).describe, history.event_log()
        self._situation = Situation.join(
            [
                describe(examples.occasions[rows], shapes[rows], examples.series[rows].tolist(), events, history.series)
                for rows in pieces
            ]
        )
        rng = np.random.default_rng(job.mining.seed)
        self._remembered = np.sort(rng.permutation(len(examples))[: job.mining.episodes])
        self._hidden = np.searchsorted(self._remembered, self._folds.hidden())

    def patterns(self, rows: int) -> list[Patterns]:
        job, layers, found = self._job, self._job.layout.layers, []
        for name, columns, spans in zip(LAYER_NAMES, self._layers, (layers.a, layers.b, layers.c), strict=True):
            self._team.progress.stage(f"finding the patterns of layer {name}")
            times_us, seed = self._outcomes.time_us[:rows], job.mining.seed
            found.append(
                discover(columns[:rows], times_us, spans[0].us, job.window, job.mining, seed, self._team.spread)
            )
        return found

    def themes(self, patterns: list[Patterns]) -> tuple[Selection, int]:
        self._team.progress.stage("testing candidate themes")
        mining, tags, present = self._job.mining, self.context.tags, self._situation.present
        experts = [themes.resolve_expert(name, theme, patterns, tags) for name, theme in sorted(mining.themes.items())]
        matchers = list(zip(map(Matcher, patterns), self._layers, strict=True))

        def match(rows: slice) -> np.ndarray:
            return np.column_stack([matcher.classify(columns[rows])[0] for matcher, columns in matchers])

        matched = np.asfortranarray(in_pieces(self._team.spread, match, len(present), _ROWS_A_PIECE))
        candidates = experts + themes.propose(matched, present, tags, mining.theme_count)
        occurrences = [np.flatnonzero(occurs(candidate, matched, present, tags)) for candidate in candidates]
        return select(candidates, occurrences, self._outcomes, self.base_rates, self._folds, mining), len(candidates)

    def fusion(self, theme_says: np.ndarray) -> tuple[Fusion, Episodes]:
        team, mining, outcomes = self._team, self._job.mining, self._outcomes
        networks = fit_networks(self._situation.features, self._happened, self._moves, self._folds, mining.seed, team)
        episodes = self._episodes(softmax(networks.held_out))
        recall = Recall(episodes)

        def weigh(rows: slice) -> np.ndarray:
            layers = [columns[rows] for columns in self._layers]
            recollection = recall.recollect(layers, self._situation.contexts[rows], self._hidden[rows])
            return gather(networks.held_out[rows], recollection, episodes.neighbours, theme_says[rows], self.base_rates)

        team.progress.stage("weighing the evidence")
        evidence = in_pieces(team.spread, weigh, len(outcomes), _ROWS_A_PIECE)
        if "patterns" in mining.without:
            evidence[:, 1:] = 0
        worth = independent_count(outcomes.time_us, outcomes.until_us) / len(outcomes)
        weights, biases = fit_blend(evidence, self._happened, worth)
        fusion = Fusion(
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
        later, share = slice(len(self._outcomes) * 2 // 3, None), self._job.mining.prefix_share
        voters, shapes = Voters(patterns, share, self._job.question), self._shapes[later]
        layers, actual = [columns[later] for columns in self._layers], self._outcomes.actual[later]
        votes = in_pieces(
            self._team.spread,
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
        rows, actual = self._remembered, self._outcomes.actual
        lengths, neighbours = tune(self._layers, actual, rows, self._hidden, self._team.spread)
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
