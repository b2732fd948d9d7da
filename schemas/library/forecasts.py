"""The forecasting model in a library: evolved formulas, grey models, each series' parameters and its ensemble."""

from operator import not_
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from ..records import EXTREMES, Measure, Probability
from ..settings.layout import MAX_LOOKBACK
from ..settings.tasks import MAX_GEP_RUNS, MAX_SMOOTHED_SEASON, RECENT_BARS, SMOOTHED_BARS, GepMethod, Quantiles
from .base import Integers, LibraryPart, Reals, TaskModel, expect_shape, expect_within
from .paths import PathModel

# Evolved formulas
FUNCTIONS = "+-*/Q"
"""The operators of a formula. Q is the square root of a magnitude."""
CONSTANTS = {"H": 0.5, "1": 1.0, "2": 2.0}
VARIABLES = "abcdefghijklmn"
ALPHABET = FUNCTIONS + "".join(CONSTANTS) + VARIABLES

GENES = 3
HEAD = 8
GENE_LENGTH = 2 * HEAD + 1
"""A head, and a tail with enough terminals for any head."""

SLIDING_WINDOW = 10
MIN_DIFFERENCES = 3
MAX_DIFFERENCES = 12

Severity = Literal["mild", "severe"]
Gene = Annotated[str, Field(min_length=GENE_LENGTH, max_length=GENE_LENGTH)]

# Grey models and seasons
MIN_GREY_WINDOW = 4
MAX_GREY_WINDOW = 12
WINDOW_LENGTHS = range(MIN_GREY_WINDOW, MAX_GREY_WINDOW + 1)
ORDERS_PER_LENGTH = 10
CANDIDATES = len(WINDOW_LENGTHS) * ORDERS_PER_LENGTH
MAX_SEASON = 1_000_000

# The autoregression and the ensemble
FEATURES = 27
"""The number of the autoregression's terms. `models/forecasts/features.py` defines them, as part of the format."""

CORRECTION = "correction"
_Lag = Annotated[int, Field(ge=0, le=MAX_LOOKBACK - RECENT_BARS)]


def variable_count(method: GepMethod, dimension: int) -> int:
    """Returns how many input variables a method's formulas have."""
    return {"swpm": SLIDING_WINDOW, "fwaswpm": SLIDING_WINDOW + 1, "dapm": dimension + 2}[method]


class Chromosome(LibraryPart):
    """The best formula of one run. It forecasts the method's base, plus the intercept, plus the weighted genes."""

    genes: tuple[Gene, Gene, Gene]
    """Each is a tree, written breadth first. `H` is a half, and the small letters are the method's variables."""
    weights: tuple[float, float, float]
    intercept: float


class Formulas(LibraryPart):
    """The formulas that GEP evolved, for a series that has been divided by its standard deviation."""

    kind: Severity
    method: GepMethod
    dimension: int = Field(ge=MIN_DIFFERENCES, le=MAX_DIFFERENCES)
    """n: how many differences DAPM takes."""
    chromosomes: list[Chromosome] = Field(max_length=MAX_GEP_RUNS)
    """There are none for a constant series, whose forecast is its last value."""
    changes: tuple[float, float]
    """The least and the greatest change from one training bar to the next."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.changes[0] > self.changes[1]:
            raise ValueError("the least change must come before the greatest")
        terminals = {*CONSTANTS, *VARIABLES[: variable_count(self.method, self.dimension)]}
        for chromosome in self.chromosomes:
            for gene in chromosome.genes:
                if not set(gene) <= {*FUNCTIONS, *terminals}:
                    raise ValueError(f"gene {gene!r} holds a symbol that {self.method} lacks")
                if not set(gene[HEAD:]) <= terminals:
                    raise ValueError(f"gene {gene!r} holds a function in its tail")
        return self


class GreyModel(LibraryPart):
    """The grey forecaster's candidates. Each is a window length, and an order in which its values are fitted."""

    orders: Integers
    """(lengths, orders, 12): the value that takes each position, with 0 for the window's oldest. Padded with 0."""
    weights: Reals
    """(lengths, 11): of each position from the second on. Padded with 0."""
    scores: Reals
    """(rows, candidates): log weights after training. A row for each hour of day, or one for bars of a day or more."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        expect_shape("orders", self.orders, len(WINDOW_LENGTHS), ORDERS_PER_LENGTH, MAX_GREY_WINDOW)
        expect_shape("weights", self.weights, len(WINDOW_LENGTHS), MAX_GREY_WINDOW - 1)
        expect_shape("scores", self.scores, None, CANDIDATES)
        expect_within("weights", self.weights, 0, 1)
        for length, orders in zip(WINDOW_LENGTHS, self.orders, strict=True):
            if (np.sort(orders[:, :length]) != np.arange(length)).any():
                raise ValueError(f"an order of length {length} does not take each value once")
        return self


class Season(LibraryPart):
    """A series' seasonal period and profile."""

    bars: int = Field(ge=1, le=MAX_SEASON)
    """The period. A bar's slot is its number on the local clock, modulo this."""
    profile: Reals | None
    """Each slot's mean over the overall mean. None if a slot's mean is not positive."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.profile is not None:
            expect_shape("profile", self.profile, self.bars)
            if self.profile.min() <= 0:
                raise ValueError("profile must be positive")
        return self


class Smoothing(LibraryPart):
    """The parameters of exponential smoothing.

    The next move is that of its slot of the season, plus a trend, less a share of the last error.
    """

    period: int = Field(ge=0, le=MAX_SMOOTHED_SEASON)
    season_gain: float = Field(ge=0, le=1)
    trend_gain: float = Field(ge=0, le=1)
    taken_back: float = Field(ge=0, le=1)
    """The share of the last error that is subtracted."""
    in_logs: bool


class SeriesParams(LibraryPart):
    """One series' scale, season, closing times, autoregression and smoothing."""

    until_us: int
    """The end of its last fitted bar."""
    unit: PositiveFloat
    """Its standard deviation."""
    usual_move: PositiveFloat
    level: float
    """Its mean."""
    never_negative: bool
    season: Season | None
    offsets: Reals
    """For each slot of the season, how far it lies from the running mean, in units."""
    spreads: Reals
    """For each slot, the size of its errors relative to those of the others."""
    lags: tuple[_Lag, _Lag]
    """The season and a shorter calendar period, in bars, if they fit in the lookback. 0 for none."""
    skips: Integers
    """For each bar of the week or the day, how many closed bars follow it. Empty if there are none."""
    reopening: float = Field(ge=1e-3, le=1e3)
    """How much larger its errors are after closed bars than the spreads say."""
    came: Probability
    """How often the bar that would have been forecast had ticks."""
    smoothing: Smoothing
    coefficients: Annotated[list[float], Field(min_length=FEATURES, max_length=FEATURES)]
    jump_limit: NonNegativeFloat | None = Field(None, exclude_if=lambda limit: limit is None)
    """A larger move may be an outlier. Libraries of format 2 have no limit."""

    @property
    def lookback(self) -> int:
        """How many of its latest bars a forecast reads."""
        return max(SMOOTHED_BARS, RECENT_BARS + max(self.lags))

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        for name, slots in (("offsets", self.offsets), ("spreads", self.spreads)):
            expect_shape(name, slots, self.season.bars if self.season else 1)
        expect_within("spreads", self.spreads, 1e-3, 1e3)
        expect_shape("skips", self.skips, self.skips.size)
        expect_within("skips", self.skips, 0, self.skips.size)
        return self


class SharedModels(LibraryPart):
    """The costly members of the ensemble, which are fitted on one series and shared with those like it."""

    series: str
    grey: GreyModel
    formulas: Formulas | None
    """None if the series was too short."""
    past: Reals
    """Its latest values, in units from its level. The DTW neighbours are the windows of these."""
    origins: Integers
    """Where those windows end that have no gap, and a value after them."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        expect_shape("past", self.past, None)
        expect_shape("origins", self.origins, self.origins.size)
        expect_within("origins", self.origins, RECENT_BARS - 1, len(self.past) - 2)
        return self


class EnsembleParams(LibraryPart):
    """The state of the ensemble and of its range, after bars that the members had not been fitted on.

    Members are named. One that is not named here joins when it first makes a forecast, so a release may add members.
    """

    bars: NonNegativeInt
    regrets: dict[str, float]
    """The regret of each member and of the correction, in usual errors."""
    weights: dict[str, float]
    slopes: dict[str, NonNegativeFloat]
    """The running mean square of each weight's gradient."""
    usual_error: PositiveFloat
    recent_error: PositiveFloat
    reach: float = Field(ge=-10, le=10)
    """The logarithm of half the range, in recent errors."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if not (
            "last" in self.weights and self.regrets.keys() ^ {CORRECTION} == self.weights.keys() == self.slopes.keys()
        ):
            raise ValueError("the ensemble's regrets, weights and slopes must name the same members, and `last`")
        return self


class Forecaster(LibraryPart):
    """Everything that was fitted for one series."""

    habits: SeriesParams
    methods: NonNegativeInt
    """An index into the model's `methods`."""
    learnt: EnsembleParams | None


class ForecastModel(TaskModel):
    """Everything that was fitted for forecasts."""

    of: Measure
    coverage: float = Field(gt=0, lt=1)
    series: dict[str, Forecaster]
    too_short: list[str]
    """The series that had too few bars to fit."""
    serves_any: bool
    """Whether the history had no series field, so that its one series stands for any."""
    methods: list[SharedModels]
    paths: PathModel | None = Field(None, exclude_if=not_)
    """The model of many steps, if records have a `path`."""
    quantiles: Quantiles = Field((), exclude_if=not_)
    """Those that a path gives."""

    @property
    def steps(self) -> int:
        """How many bars each record forecasts."""
        return self.paths.steps if self.paths else 1

    @property
    def lookback(self) -> int:
        path_lookback = self.paths.lookback if self.paths else 0
        return max([SMOOTHED_BARS, path_lookback, *(each.habits.lookback for each in self.series.values())])

    @property
    def format_version(self) -> int:
        """The oldest library format that can hold it."""
        if self.paths or self.of in EXTREMES:
            return 3
        return 2 if all(each.habits.jump_limit is None for each in self.series.values()) else 3

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        expect_within("methods", [each.methods for each in self.series.values()], 0, len(self.methods) - 1)
        if not all(each.series in self.series for each in self.methods):
            raise ValueError("methods were fitted on an unknown series")
        if self.paths and not self.series:
            raise ValueError("a path model needs a series")
        return self
