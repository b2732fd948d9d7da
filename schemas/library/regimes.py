"""The regime classifier, as a part of a library and as the file that `tercet regimes fit` writes."""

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
"""The limit for the HMMs and the relative entropy, whose covariances grow with the square of the channels."""
MAX_LABELS = 256
KERNELS = 96
TAPS = 9
SKETCH_POINTS = 16
MIN_NOISE = 0.01
_MAX_LOADING = 10_000  # ten times the largest standardised value


def lags_of(length: int, channels: int) -> list[int]:
    """Returns the lags, in bars, of the differences that are added to the frames of a single channel."""
    return sorted({1, length // 32, length // 16, length // 8, length // 4} - {0}) if channels == 1 else []


class Scaling(LibraryPart):
    """What is subtracted from each column, and what it is then divided by."""

    levels: list[float]
    scales: list[PositiveFloat]


class Hmms(LibraryPart):
    """A hidden Markov model for each label."""

    initial: Reals
    """(labels, states)"""
    transitions: Reals
    means: Reals
    """(labels, states, columns)"""
    loadings: Reals
    """(labels, states, columns, factors)"""
    noise: Reals

    def check_shapes(self, labels: int, columns: int) -> None:
        expect_shape("initial", self.initial, labels, None)
        states = self.initial.shape[1]
        expect_within("the number of states", states, 1, 64)
        expect_shape("transitions", self.transitions, labels, states, states)
        expect_shape("means", self.means, labels, states, columns)
        expect_shape("noise", self.noise, labels, states, columns)
        expect_shape("loadings", self.loadings, labels, states, columns, None)
        expect_within("the number of factors", self.loadings.shape[3], 1, columns)
        expect_within("a loading", self.loadings, -_MAX_LOADING, _MAX_LOADING)
        if min(self.initial.min(), self.transitions.min()) <= 0 or self.noise.min() < MIN_NOISE / 2:
            raise ValueError("an HMM's probabilities must be above 0, and its noise above its floor")


class Gaussians(LibraryPart):
    """The training windows, each as a Gaussian in the stationary subspace."""

    projection: Reals
    """(columns, directions)"""
    means: Reals
    roots: Reals
    """(windows, directions, directions): the covariances' Cholesky factors, which rounding cannot make improper."""

    def check_shapes(self, windows: int, columns: int) -> None:
        expect_shape("projection", self.projection, columns, None)
        directions = self.projection.shape[1]
        expect_within("the number of directions", directions, 1, columns)
        expect_shape("means", self.means, windows, directions)
        expect_shape("roots", self.roots, windows, directions, directions)


class Neighbours(LibraryPart):
    """The training windows, for nearest neighbours by DTW."""

    windows: Reals
    """(windows, length, channels)"""
    radius: int = Field(ge=0, le=MAX_WINDOW_LENGTH)
    """The width of the warping band."""


class Filters(LibraryPart):
    """Groups of 96 fixed convolution kernels. A group has one dilation, and sees the values or their changes."""

    dilations: Integers
    of_changes: Integers
    mixes: Reals
    """(groups, channels, kernels): the weight of each channel in each kernel's input."""
    bias_counts: Integers
    """How many rows of `biases` each group has."""
    biases: Reals

    def check_shapes(self, length: int, channels: int) -> None:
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
    """A linear classifier on the features of fixed convolutions."""

    filters: Filters
    weights: Reals
    """(features + 1, labels): a ridge regression, its intercepts last."""


class NoveltyModel(LibraryPart):
    """A summary of each training window, from which a window that is unlike them all is detected."""

    units: Reals
    """What each number of a summary is divided by."""
    known: Reals
    """(windows, numbers): the summaries, in those units."""
    reach: PositiveFloat
    """How far an ordinary window may lie from the nearest."""
    reaches: list[PositiveFloat] = Field(default_factory=list, exclude_if=not_)
    """The same for the windows of each label. Older models have none."""

    def check_shapes(self, windows: int, numbers: int, labels: int) -> None:
        expect_within("the number of reaches", len(self.reaches) or labels, labels, labels)
        expect_shape("units", self.units, numbers)
        expect_shape("known", self.known, windows, numbers)
        expect_within("a unit", self.units, 1e-3, 1e4)


class Calibration(LibraryPart):
    """Turns scores into log odds. The default gives the base rates."""

    sharpness: float = Field(0, ge=0, le=1e15)
    """What the scores are multiplied by."""
    lean: Probability = 1
    """The share of the logarithms of the base rates that is added."""


class Vote(LibraryPart):
    """One member's calibration, and its weight in the ensemble."""

    calibration: Calibration
    weight: Probability


class CrossValidation(LibraryPart):
    """The accuracy on the training windows, each classified while it was left out."""

    windows: NonNegativeInt
    accuracy: Probability
    stated: Probability
    """The mean confidence."""
    members: dict[MemberName, Probability]
    """The accuracy of each member that was tried, alone."""


class Classifier(LibraryPart):
    """An ensemble that labels windows."""

    labels: list[str] = Field(min_length=1, max_length=MAX_LABELS)
    base_rates: list[Probability]
    length: int = Field(ge=1, le=MAX_WINDOW_LENGTH)
    """The length of the median training window."""
    wandering: list[int] = Field(default_factory=list)
    """Channels whose level carries no information, as with prices. Each window is measured from its own."""
    channels: Scaling
    columns: Scaling | None = None
    """The scaling of the frames' columns."""
    examples: Integers
    """The label of each training window."""
    hmm: Hmms | None = None
    entropy: Gaussians | None = None
    dtw: Neighbours | None = None
    convolutions: Convolutions | None = None
    votes: dict[MemberName, Vote] = Field(default_factory=dict)
    calibration: Calibration = Calibration()
    """The calibration of the members' pooled scores."""
    check: CrossValidation | None = None
    """None unless at least two labels could be cross-validated."""
    unchecked: list[int] = Field(default_factory=list, exclude_if=not_)
    """The labels that had no example to leave out while another was learnt from. They get no confidence."""
    sizes: NoveltyModel | None = None
    """Each channel's level, spread, short moves and long moves."""
    sketches: NoveltyModel | None = None
    """Each channel's rough shape."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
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
            self.hmm.check_shapes(labels, columns)
        if self.entropy:
            self.entropy.check_shapes(len(self.examples), columns)
        expect_within("a wandering channel", [0, *self.wandering], 0, channels - 1)
        expect_within("an unchecked label", [0, *self.unchecked], 0, labels - 1)
        for novelty, numbers in ((self.sizes, 4), (self.sketches, min(SKETCH_POINTS, self.length))):
            if novelty:
                novelty.check_shapes(len(self.examples), numbers * channels, labels)
        if self.dtw:
            expect_shape("windows", self.dtw.windows, len(self.examples), self.length, channels)
        if self.convolutions:
            self.convolutions.filters.check_shapes(self.length, channels)
            expect_shape("weights", self.convolutions.weights, 2 * self.convolutions.filters.biases.size + 1, labels)
        return self

    @property
    def has_validation_by_label(self) -> bool:
        """Whether it needs format 3 of a library, or format 2 of a regime model."""
        return bool(self.unchecked) or any(novelty and novelty.reaches for novelty in (self.sizes, self.sketches))


class RegimeModel(TaskModel):
    """A classifier of a series' latest B bars."""

    classifier: Classifier
    every: Span | None = None
    """Only the last close of each period of this length is labelled."""
    gaps: Literal["wait", "join"] = "wait"

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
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


class FittedSeries(LibraryPart):
    """A classifier of windows that are cut from a series, and how that series was read."""

    model: RegimeModel
    layout: Layout
    columns: Columns
    label: str
    serves: str

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        expect_within("the window", self.model.lookback, 2, self.layout.trail)
        return self


class RegimeFile(ModelFile):
    """The file that `tercet regimes fit` writes."""

    KIND = "regime model"
    NEWEST_VERSION = 2

    fitted: Classifier | FittedSeries
    versus: str | None = None
    """The label that was classified against all others."""

    @property
    def format_version(self) -> int:
        return 2 if self.classifier.has_validation_by_label else 1

    @property
    def classifier(self) -> Classifier:
        return self.fitted if isinstance(self.fitted, Classifier) else self.fitted.model.classifier
