"""The decision model in a library, the policy that says when it may call, and its holdout results."""

from itertools import pairwise
from operator import not_
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from ..records import Probability
from ..settings.mining import EvidenceKind
from ..time import EARLIEST_US, END_OF_DATA_US
from .base import Integers, LibraryPart, Reals, Shapes, expect_shape, expect_within

VIEWS = ("A", "B", "C", "layers", "layers and context")
"""The ways in which an episode can be near: in one layer, in all three, or in those and its context too."""

UNEVENNESS_MEASURES = ("spike", "slow_spike", "jump", "burst", "slow_burst", "stall", "shift")
UNLIMITED = 1e9
"""A ratio to nothing counts as this much, so a limit of this size is never passed."""

_Limit = Annotated[float, Field(gt=0, le=UNLIMITED)]
_Limits = Annotated[list[_Limit], Field(min_length=len(UNEVENNESS_MEASURES), max_length=len(UNEVENNESS_MEASURES))]

NoiseKind = Literal["bounce", "random_walk"]
"""What can make calls come true without skill: a bounce of the last tick, or a random walk's level and volatility."""


class Patterns(LibraryPart):
    """One layer's patterns and its residual set. A window has a column for each granularity of each channel."""

    shapes: Shapes
    """(patterns, points, columns), the most common first."""
    origins: list[Literal["centre", "motif"]]
    shares: list[Probability]
    """Each pattern's share of the mined windows."""
    radius: float = Field(ge=0)
    """d0: the greatest distance that is a match, as a mean square per point."""
    residual: Shapes
    """(windows, longest, columns)"""
    residual_lengths: Integers
    residual_patterns: Integers

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        expect_shape("shapes", self.shapes, len(self.origins) or None, None, None)
        expect_within("the number of shares", len(self.shares), len(self.origins), len(self.origins))
        expect_shape("residual", self.residual, None, None, self.shapes.shape[2])
        for numbers, low, high in (
            (self.residual_lengths, 2, self.residual.shape[1]),
            (self.residual_patterns, 0, len(self.origins) - 1),
        ):
            expect_shape("a column of the residual set", numbers, len(self.residual))
            expect_within("a column of the residual set", numbers, low, high)
        return self


class Theme(LibraryPart):
    """Patterns and events that, seen together, are reliably followed by one outcome."""

    name: str
    patterns: tuple[int, int, int]
    """The index of the pattern in A, B and C, or -1 for any."""
    tags: list[str]
    """Events and attributes that must be present."""
    outcome: NonNegativeInt
    """An index into the question's outcomes."""
    occurrences: NonNegativeInt
    rate: Probability
    """How often the outcome followed, where the theme was found."""
    held_out_occurrences: NonNegativeInt
    held_out_hits: NonNegativeInt
    """How often the outcome followed in periods that had no part in choosing the theme."""
    probabilities: list[Probability]
    """The probability of each outcome, estimated on those periods."""


class KnownScale(LibraryPart):
    """How one known input varied in the mined history."""

    mean: float
    deviation: PositiveFloat
    change: PositiveFloat
    """The standard deviation of its change over the horizon."""
    lowest: float
    highest: float
    """A value outside these two is far from all that were mined, and counts as missing."""


class Context(LibraryPart):
    """Which features are used besides the shapes of the windows."""

    daily_harmonics: int = Field(ge=0, le=12)
    weekly: bool
    yearly: bool
    cycles_us: list[PositiveFloat]
    """Periods that were found in the history, such as the tide's."""
    events: list[str]
    event_window_us: PositiveInt
    attributes: list[str]
    covariate_levels: list[tuple[float, PositiveFloat]]
    """Each covariate's mean and standard deviation."""
    known_scales: list[KnownScale | None] = Field([], exclude_if=not_)
    """For each known input. Null if it is not used, as it never varied or was seldom known in time."""
    levels: dict[str, float] = Field({}, exclude_if=not_)
    """For a crossing, the level of each series that has its own: from a table, or as a percentile of its history."""

    @property
    def tags(self) -> list[str]:
        """The events and attributes that a theme may require."""
        return self.events + self.attributes


class Episodes(LibraryPart):
    """Past B closes and their outcomes, in order of time. They are the neighbours that DTW searches."""

    series: Integers
    """Indices into the library's series."""
    times_us: Integers
    outcomes: Integers
    surprises: Reals
    """(episodes, outcomes): the residuals, or what happened less what a network that had not seen it expected."""
    windows: tuple[Shapes, Shapes, Shapes]
    """(episodes, points, columns) for each layer, measured from the episode's reference value."""
    contexts: Shapes
    neighbours: Annotated[list[Annotated[int, Field(ge=1, le=1024)]], Field(min_length=5, max_length=5)]
    """How many neighbours vote in each view."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        expect_shape("series", self.series, None)
        count = len(self.series)
        expect_shape("times_us", self.times_us, count)
        expect_within("times_us", self.times_us, EARLIEST_US, END_OF_DATA_US)
        expect_shape("outcomes", self.outcomes, count)
        expect_shape("surprises", self.surprises, count, None)
        expect_within("outcomes", self.outcomes, 0, self.surprises.shape[1] - 1)
        expect_shape("contexts", self.contexts, count, None)
        for windows in self.windows:
            expect_shape("windows", windows, count, None, None)
        return self


class Fallback(LibraryPart):
    """The weights and biases of stacking while a known input is missing."""

    weights: list[float]
    biases: list[float]


class StackingModel(LibraryPart):
    """The weighted rule: neural networks, and the weights that stack them with the other evidence."""

    without: list[EvidenceKind]
    centre: Reals
    """What is subtracted from the features."""
    networks: Annotated[list[Reals], Field(min_length=1)]
    """For each depth, (members, inputs + 1, outputs). The last input is the bias."""
    tested_networks: list[Reals] = Field([], exclude_if=not_)
    """Those that the holdout tested, if `networks` were then trained on the holdout too."""
    sparsity: float
    """The penalty that validation chose."""
    weights: list[float]
    """The weight of each piece of evidence."""
    biases: list[float]
    """The bias of each outcome."""
    fallbacks: list[Fallback] = Field([], exclude_if=not_)
    """For each known input that is used, missing alone. Then, if there are several, for more than one missing."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        expect_shape("centre", self.centre, None)
        for networks in filter(None, (self.networks, self.tested_networks)):
            expect_shape("a network", networks[0], None, len(self.centre) + 1, None)
            for before, after in pairwise(networks):
                expect_shape("a network", after, len(before), before.shape[2] + 1, None)
            expect_within("a network's outputs", networks[-1].shape[2], len(self.biases), len(self.biases))
        if any(
            (len(each.weights), len(each.biases)) != (len(self.weights), len(self.biases)) for each in self.fallbacks
        ):
            raise ValueError("a fallback has other weights than the rule")
        return self


class Joint(LibraryPart):
    """The unanimous rule: how often the layers' votes are right."""

    prefix_share: float = Field(ge=0.5, le=0.9)
    accuracies: tuple[Probability, Probability, Probability]
    """The accuracy of each layer's vote, in a period after the one that the patterns came from."""
    ceilings: list[Probability]
    """How often a unanimous vote for each outcome came true there. It caps the formula, which assumes independence."""


class Model(LibraryPart):
    """Everything that was fitted for decisions."""

    base_rates: list[Annotated[float, Field(gt=0, lt=1)]]
    """How often each outcome happened."""
    context: Context
    layers: tuple[Patterns, Patterns, Patterns]
    themes: list[Theme]
    """The most frequent first."""
    episodes: Episodes
    rule: StackingModel | Joint

    @property
    def window(self) -> int:
        """The length of the patterns."""
        return self.layers[0].shapes.shape[1]

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        per_outcome = [theme.probabilities for theme in self.themes]
        per_outcome.append(self.rule.biases if isinstance(self.rule, StackingModel) else self.rule.ceilings)
        count = len(self.base_rates)
        expect_within(
            "the number of outcomes", [self.episodes.surprises.shape[1], *map(len, per_outcome)], count, count
        )
        for theme in self.themes:
            expect_within("a theme's outcome", theme.outcome, 0, count - 1)
            for pattern, layer in zip(theme.patterns, self.layers, strict=True):
                expect_within("a theme's pattern", pattern, -1, len(layer.shapes) - 1)
            if not set(theme.tags) <= set(self.context.tags):
                raise ValueError(f"theme {theme.name} needs an unknown event")
        return self


class InputLimits(LibraryPart):
    """What the mined input looked like, so that input of another kind gets no call.

    Channels are the target and then each covariate.
    """

    unevenness: list[_Limits]
    """For each channel, the most that its windows may show of seven ratios, in this order.

    Spike and slow spike: how far a B or C point, or an A point, lies from its neighbours' median, in ordinary steps.
    Jump: the largest step in the B window, in ordinary steps.
    Burst and slow burst: the range of the B window over that of its older half, and of A over its oldest third.
    Stall: the range of the B window over that of its newest quarter. It is unlimited if B is constant.
    Shift: the range of the A and B windows together, over that of B.
    """
    reversal: list[_Limit] = Field([], exclude_if=not_)
    """For each channel, how far a past B or C point may lie outside both its neighbours, in B's ordinary steps.

    One that lies further is replaced. In a smooth series that finds outliers which are far too mild to be spikes.
    """
    ranges: dict[str, list[tuple[float, float]]]
    """For each series with enough bars, and each channel, the lowest and highest mined values but for a few."""
    narrowest: dict[str, float] = Field({}, exclude_if=not_)
    """For each series, the least range of the target's A and B windows together, but for a few."""


class Policy(LibraryPart):
    """Which outcomes and series a library may call, and at what confidence."""

    thresholds: list[Probability]
    """The least confidence at which each outcome is called."""
    proven: list[bool]
    """Whether calls of each outcome beat its base rate in the holdout. Others are never made."""
    trust: list[Probability]
    """The inverse temperature of each outcome: what its log odds are scaled by. Below 1 if its calls fell short."""
    serves: str = "*"
    """The glob of the series that it decides for."""
    serves_unseen: bool = True
    """Whether series that were not mined get decisions."""
    unchecked: tuple[str, ...] = ()
    """Mined series that had too few B closes in the holdout. They are treated like those that were not mined."""
    muted: tuple[str, ...] = ()
    """Mined series on which the holdout's calls fell clearly short, or owed their hits to bounce."""
    explained_by: NoiseKind | None = Field(None, exclude_if=not_)
    """Set if calls beat their base rate in the holdout, but only as they would on noise. Then nothing is proven."""
    recalibrates: bool = Field(False, exclude_if=not_)
    """Whether each series' probabilities are rescaled by its own outcomes. Only libraries of format 3 do that."""
    false_alarms_per_month: float | None = Field(None, ge=0, exclude_if=lambda rate: rate is None)
    """For warnings, those of a mean series at this threshold, from predictions on data that they were not fitted on."""


class Score(LibraryPart):
    """The accuracy of a set of calls."""

    occasions: NonNegativeInt
    """The number of B closes at which a call could have been made."""
    calls: NonNegativeInt
    independent_calls: float
    """The effective sample size, given that calls overlap and come in runs."""
    stated: Probability | None
    """The mean confidence."""
    hit_rate: Probability | None
    hit_interval: tuple[Probability, Probability] | None
    """The 95% interval of the hit rate."""
    base_rate: Probability | None
    """How often the outcomes that were called happened, at all of these B closes."""
    p_value: Probability
    """The chance of so many hits if calls came true only at their base rate, or at the mined one if that is higher."""


class Validation(LibraryPart):
    """How the model did on the holdout: the last part of the history, which it was not fitted on."""

    fitted_occasions: NonNegativeInt
    """The number of B closes that it was fitted on."""
    check_from_us: int
    """The start of the holdout."""
    check: Score
    """The score of every call that the model would make in the holdout, proven or not."""
    by_outcome: list[Score]
    unseen_series: Score | None
    """The holdout score of a model that was fitted on half of the series, on the other half."""
    candidates: NonNegativeInt
    """How many possible themes were tested."""
    refused_themes: list[str]
    """The themes named in the settings that failed the test."""
