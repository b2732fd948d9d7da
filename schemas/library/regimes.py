"""What the regime classifier learns."""

from operator import not_
from typing import Literal, Self, get_args

from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator

from ..records import Probability
from ..settings import Columns, Layout
from ..settings.tasks import MAX_REGIME_WINDOW, MemberName
from ..time import Span
from .base import Integers, LibraryPart, ModelFile, Reals, TaskModel, expect_shape, expect_within

MAX_WINDOW_LENGTH = 20_000
MAX_CHANNELS = 2048
MAX_FRAMED_CHANNELS = 64
"""The HMMs and the relative entropy hold a covariance of all channels, which grows as their square."""
MAX_LABELS = 256
KERNELS = 96
TAPS = 9
SKETCH_POINTS = 16
MIN_NOISE = 0.01
_MOST_LOADING = 10_000  # ten times the largest standardised value


def lags_of(length: int, channels: int) -> list[int]:
    """The frames of a single channel also hold its changes over so many bars."""
    return sorted({1, length // 32, length // 16, length // 8, length // 4} - {0}) if channels == 1 else []


class Scaling(LibraryPart):
    levels: list[float]
    scales: list[PositiveFloat]


class Hmms(LibraryPart):
    """One for each label."""

    initial: Reals
    """(labels, states)"""
    transitions: Reals
    means: Reals
    """(labels, states, columns)"""
    loadings: Reals
    """(labels, states, columns, factors)"""
    noise: Reals

    def measure(self, labels: int, columns: int) -> None:
        expect_shape("initial", self.initial, labels, None)
        states = self.initial.shape[1]
        expect_within("the number of states", states, 1, 64)
        expect_shape("transitions", self.transitions, labels, states, states)
        expect_shape("means", self.means, labels, states, columns)
        expect_shape("noise", self.noise, labels, states, columns)
        expect_shape("loadings", self.loadings, labels, states, columns, None)
        expect_within("the number of factors", self.loadings.shape[3], 1, columns)
        expect_within("a loading", self.loadings, -_MOST_LOADING, _MOST_LOADING)
        if min(self.initial.min(), self.transitions.min()) <= 0 or self.noise.min() < MIN_NOISE / 2:
            raise ValueError("an HMM's probabilities must be above 0, and its noise above its floor")


class Gaussians(LibraryPart):
    """The training windows, each as a Gaussian in the stationary subspace."""

    projection: Reals
    """(columns, directions)"""
    means: Reals
    roots: Reals
    """(windows, directions, directions): the covariances' Cholesky factors, which rounding cannot make improper."""

    def measure(self, windows: int, columns: int) -> None:
        expect_shape("projection", self.projection, columns, None)
        directions = self.projection.shape[1]
        expect_within("the number of directions", directions, 1, columns)
        expect_shape("means", self.means, windows, directions)
        expect_shape("roots", self.roots, windows, directions, directions)


class Neighbours(LibraryPart):
    windows: Reals
    """(windows, length, channels)"""
    radius: int = Field(ge=0, le=MAX_WINDOW_LENGTH)


class Filters(LibraryPart):
    """Groups of `KERNELS` fixed kernels. A group has one dilation, and sees the values or their changes."""

    dilations: Integers
    of_changes: Integers
    mixes: Reals
    """(groups, channels, kernels): the weight of each channel in each kernel's input."""
    bias_counts: Integers
    """How many rows of `biases` each group has."""
    biases: Reals

    def measure(self, length: int, channels: int) -> None:
        expect_shape("mixes", self.mixes, None, channels, KERNELS)
        expect_shape("biases", self.biases, None, KERNELS)
        for numbers, low, high in (
            (self.dilations, 1, length),
            (self.of_changes, 0, 1),
            (self.bias_counts, 1, len(self.biases)),
        ):
            expect_shape("a column of the filters", numbers, len(self.mixes))
            expect_within("a column of the filters", numbers, low, high)
        expect_within("the number of biases", self.bias_counts.sum(), len(self.biases), len(self.biases))


class Convolutions(LibraryPart):
    filters: Filters
    weights: Reals
    """(features + 1, labels): a ridge regression, its intercepts last."""


class NoveltyModel(LibraryPart):
    """The training windows in a few numbers each, by which a window unlike them all is known."""

    units: Reals
    known: Reals
    """(windows, numbers), in those units."""
    reach: PositiveFloat
    """How far an ordinary window may lie from the nearest."""
    reaches: list[PositiveFloat] = Field(default_factory=list, exclude_if=not_)
    """The same for the windows of each label. Older models have none."""

    def measure(self, windows: int, numbers: int, labels: int) -> None:
        expect_within("the number of reaches", len(self.reaches) or labels, labels, labels)
        expect_shape("units", self.units, numbers)
        expect_shape("known", self.known, windows, numbers)
        expect_within("a unit", self.units, 1e-3, 1e4)


class Calibration(LibraryPart):
    """Turns scores into log odds. The default gives the base rates."""

    sharpness: float = Field(0, ge=0, le=1e15)
    """What the scores are multiplied by."""
    lean: Probability = 1
    """The share of the base rates' logs that is added."""


class Vote(LibraryPart):
    calibration: Calibration
    weight: Probability


class CrossValidation(LibraryPart):
    """Measured on training windows, each while it was left out."""

    windows: NonNegativeInt
    accuracy: Probability
    stated: Probability
    members: dict[MemberName, Probability]
    """The accuracy of each that was tried, alone."""


class Classifier(LibraryPart):
    labels: list[str] = Field(min_length=1, max_length=MAX_LABELS)
    base_rates: list[Probability]
    length: int = Field(ge=1, le=MAX_WINDOW_LENGTH)
    """Of the median training window."""
    wandering: list[int] = Field(default_factory=list)
    """Channels whose level says nothing, as with prices. Each window is measured from its own."""
    channels: Scaling
    columns: Scaling | None = None
    """Of the frames."""
    examples: Integers
    """The label of each training window."""
    hmm: Hmms | None = None
    entropy: Gaussians | None = None
    dtw: Neighbours | None = None
    convolutions: Convolutions | None = None
    votes: dict[MemberName, Vote] = Field(default_factory=dict)
    calibration: Calibration = Calibration()
    """Of the members' pooled opinion."""
    check: CrossValidation | None = None
    """None unless two labels could be checked."""
    unchecked: list[int] = Field(default_factory=list, exclude_if=not_)
    """The labels that had no example to leave out while another was learnt from. They get no confidence."""
    sizes: NoveltyModel | None = None
    """Each channel's level, spread, short moves and long moves."""
    sketches: NoveltyModel | None = None
    """Each channel's rough shape."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        labels = len(self.labels)
        channels = len(self.channels.levels)
        columns = 2 * channels + len(lags_of(self.length, channels))
        expect_within("the number of labels", [len(set(self.labels)), len(self.base_rates)], labels, labels)
        expect_within("the number of channels", [channels, len(self.channels.scales)], channels or 1, channels)
        expect_shape("examples", self.examples, None)
        if min(self.base_rates) <= 0 or set(self.examples.tolist()) != set(range(labels)):
            raise ValueError("each label needs a base rate and an example, and each example a label")
        if set(self.votes) != {name for name in get_args(MemberName) if getattr(self, name)}:
            raise ValueError("each member needs a vote, and each vote a member")
        if self.hmm or self.entropy:
            sizes = [len(self.columns.levels), len(self.columns.scales)] if self.columns else 0
            expect_within("the number of columns", sizes, columns, columns)
        if self.hmm:
            self.hmm.measure(labels, columns)
        if self.entropy:
            self.entropy.measure(len(self.examples), columns)
        expect_within("a wandering channel", [0, *self.wandering], 0, channels - 1)
        expect_within("an unchecked label", [0, *self.unchecked], 0, labels - 1)
        for outlines, numbers in ((self.sizes, 4), (self.sketches, min(SKETCH_POINTS, self.length))):
            if outlines:
                outlines.measure(len(self.examples), numbers * channels, labels)
        if self.dtw:
            expect_shape("windows", self.dtw.windows, len(self.examples), self.length, channels)
        if self.convolutions:
            self.convolutions.filters.measure(self.length, channels)
            expect_shape("weights", self.convolutions.weights, 2 * self.convolutions.filters.biases.size + 1, labels)
        return self

    @property
    def has_validation_by_label(self) -> bool:
        """Whether it needs format 3 of a library, or format 2 of a regime model."""
        return bool(self.unchecked) or any(outlines and outlines.reaches for outlines in (self.sizes, self.sketches))


class RegimeModel(TaskModel):
    """A classifier of a series' latest B bars."""

    classifier: Classifier
    every: Span | None = None
    """Only the last close of each such stretch is labelled."""
    gaps: Literal["wait", "join"] = "wait"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        expect_within("the window", self.lookback, 2, MAX_REGIME_WINDOW)
        if self.every and not self.every.us:
            raise ValueError("every cannot be of no length")
        return self

    @property
    def lookback(self) -> int:
        return self.classifier.length

    def check_layout(self, layout: Layout) -> None:
        channels = 1 + len(layout.channels)
        expect_within("the regimes' channels", len(self.classifier.channels.levels), channels, channels)

    @property
    def format_version(self) -> int:
        """The oldest library format that can hold it."""
        return 3 if self.classifier.has_validation_by_label else 2


# MERGED schemas/library/regime_file.py: The file that `tercet regimes fit` writes.


class FittedSeries(LibraryPart):
    """A classifier of windows that are cut from a series, and how that series was read."""

    model: RegimeModel
    layout: Layout
    columns: Columns
    label: str
    serves: str

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        expect_within("the window", self.model.lookback, 2, self.layout.trail)
        return self


class RegimeFile(ModelFile):
    KIND = "regime model"
    NEWEST_VERSION = 2

    fitted: Classifier | FittedSeries
    versus: str | None = None
    """The label that was told from all others."""

    @property
    def format_version(self) -> int:
        return 2 if self.classifier.has_validation_by_label else 1

    @property
    def classifier(self) -> Classifier:
        return self.fitted if isinstance(self.fitted, Classifier) else self.fitted.model.classifier
