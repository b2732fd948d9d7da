"""What a library stores for forecasts of many steps."""

import math
from typing import Annotated, Literal, Self, get_args

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from ..settings.layout import MAX_LOOKBACK
from .base import LibraryPart, Reals, expect_shape, expect_within

LEVELS = (0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.975, 0.99)
"""The quantiles that the networks give. Their last output is the mean."""

TILE_WIDTH = 16
"""Every layer's width is a multiple of this."""

EFFECT_KNOTS = 7
EFFECT_PHASES = 24
ANNUAL_HARMONICS = 3

DaylightSavingZone = Literal["America/New_York", "Europe/Berlin", "Australia/Sydney", "Pacific/Auckland"]
DAYLIGHT_SAVING_ZONES = get_args(DaylightSavingZone)
"""Each stands for all the zones that change their clocks on the same days."""

_BAND_RATIO = 1.6
_Period = Annotated[int, Field(ge=0, le=1 << 40)]


def band_ends(steps: int) -> list[int]:
    """The last step of each band. A band is a run of steps that share a regression and a calibration.

    >>> band_ends(24)
    [1, 2, 4, 6, 10, 15, 24]
    """
    count = math.ceil(math.log(steps) / math.log(_BAND_RATIO))
    return sorted({1, *(round(steps ** (band / count)) for band in range(1, count + 1))})


def linear_feature_count(covariates: int) -> int:
    """How many of the features, from the first, the regression reads."""
    return 53 + 3 * covariates


def feature_count(known: int, covariates: int) -> int:
    """How many features the networks read."""
    return linear_feature_count(covariates) + 29 + 6 * known


class SeriesComponents(LibraryPart):
    """The parts of a series that its calendar and its known inputs explain. Arrays count in `unit`."""

    compression: float = Field(ge=0)
    """The strength with which its values are compressed. All else describes the compressed values."""
    unit: float = Field(ge=0)
    """The series' usual deviation. 0 for the pooled parameters, which serve series of any size."""
    level: float | None
    """The level that the series keeps returning to, if it has one."""
    periods: tuple[_Period, _Period]
    """A shorter and a longer season in bars, whose earlier cycles are read from the lookback. 0 for none."""
    profile_period: int = Field(ge=1, le=1 << 40)
    profile: Reals
    """The mean shape over `profile_period` bars, in equal slots."""
    annual: Reals
    """(harmonics, 2): the sines and cosines of the yearly cycle."""
    input_centres: list[float]
    input_scales: list[PositiveFloat]
    """These two put most values of each known input, and then of each covariate, between -1 and 1."""
    effects: Reals
    """(known, 2, phases, knots): what each known input and its running mean add, by phase of the shorter season."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        expect_shape("profile", self.profile, None)
        expect_shape("annual", self.annual, ANNUAL_HARMONICS, 2)
        return self


class SeriesPathParams(LibraryPart):
    """What the path model has learnt of one series."""

    components: SeriesComponents
    never_negative: bool
    coefficients: Reals
    """(bands, linear features): the regression whose forecast the networks correct."""
    stretch: PositiveFloat
    """How much wider than the networks' its ranges had to be on held-out bars."""


class PathModel(LibraryPart):
    """One model of the next `steps` bars, for all the series of an app."""

    steps: int = Field(ge=1, le=MAX_LOOKBACK)
    lookback: int = Field(ge=1, le=MAX_LOOKBACK)
    known: int = Field(ge=0)
    covariates: int = Field(ge=0)
    clock: DaylightSavingZone | None
    """The zone whose clock the seasons follow, if the layout's is UTC and the series showed another."""
    series: dict[str, SeriesPathParams]
    pooled: SeriesPathParams
    """For a series that was too short to have its own, or was not in the history."""
    networks: list[Reals] = Field(min_length=1)
    """One array for each depth, of (members, inputs + 1, outputs). The last input is the bias."""
    widths: Reals
    """(bands, levels): what each quantile's distance from the median is multiplied by."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        bands = len(band_ends(self.steps))
        inputs = feature_count(self.known, self.covariates)
        for layer in self.networks:
            expect_shape("a layer of the path networks", layer, None, inputs + 1, None)
            inputs = layer.shape[2]
            if inputs % TILE_WIDTH or len(layer) != len(self.networks[0]):
                raise ValueError(f"a layer of the path networks is shaped {layer.shape}")
        expect_within("the outputs of the path networks", inputs, len(LEVELS) + 1, len(LEVELS) + 1)
        expect_shape("widths", self.widths, bands, len(LEVELS))
        expect_within("widths", self.widths, 0, np.inf)
        for params in (self.pooled, *self.series.values()):
            parts = params.components
            expect_shape("coefficients", params.coefficients, bands, linear_feature_count(self.covariates))
            expect_shape("effects", parts.effects, self.known, 2, EFFECT_PHASES, EFFECT_KNOTS)
            if not len(parts.input_centres) == len(parts.input_scales) == self.known + self.covariates:
                raise ValueError("each known input and covariate needs a centre and a scale")
        return self
