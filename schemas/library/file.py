"""The library file."""

from operator import not_
from typing import Annotated, Self

from pydantic import Field, model_validator

from ..settings import Columns, Layout, Question
from ..time import EARLIEST_US, END_OF_DATA_US
from .base import LibraryPart, ModelFile, expect_within
from .decisions import InputLimits, Model, Policy, Validation
from .forecasts import ForecastModel
from .regimes import RegimeModel
from .scenes import SceneModel

_Time = Annotated[int, Field(ge=EARLIEST_US, le=END_OF_DATA_US)]


class TaskModels(LibraryPart):
    forecasts: ForecastModel | None = None
    regimes: RegimeModel | None = None
    scenes: SceneModel | None = None

    def __bool__(self) -> bool:
        return any(model is not None for _, model in self)


class Library(ModelFile):
    """All that a worker needs to decide. Data only."""

    KIND = "library"
    NEWEST_VERSION = 3

    layout: Layout
    question: Question
    columns: Columns
    """How the history was read, so that replay reads a file like it in the same way."""
    series: dict[str, list[str]]
    """The mined series, each with its attributes."""
    mined_from_us: _Time
    mined_until_us: _Time
    """The end of the mined period, by the clock that most series share. No series gets a call until then."""
    mined_until_by_series_us: dict[str, _Time] = Field({}, exclude_if=not_)
    """The mined series for which that period ends at another time."""
    input_limits: InputLimits | None = Field(None, exclude_if=not_)
    policy: Policy
    validation: Validation
    model: Model
    companions: TaskModels = Field(TaskModels(), exclude_if=not_)

    @property
    def last_mined_us(self) -> int:
        """The end of the last mined bar of any series."""
        return max([self.mined_until_us, *self.mined_until_by_series_us.values()])

    @property
    def format_version(self) -> int:
        """Format 2 adds the companions and the trail. Format 3 adds limits on input, and a mined period by series."""
        fitted = [model for model in (self.companions.forecasts, self.companions.regimes) if model]
        if self.input_limits or self.mined_until_by_series_us or any(model.format_version == 3 for model in fitted):
            return 3
        return 2 if self.companions or self.layout.trail else 1

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        model = self.model
        outcomes = len(self.question.outcome.classes)
        per_outcome = (
            model.base_rates,
            self.policy.thresholds,
            self.policy.proven,
            self.policy.trust,
            self.validation.by_outcome,
        )
        expect_within("the number of outcomes", [len(values) for values in per_outcome], outcomes, outcomes)
        expect_within("an episode's series", model.episodes.series, 0, len(self.series) - 1)
        covariates = len(self.layout.channels)
        expect_within("the number of covariates", len(model.context.covariate_levels), covariates, covariates)
        if limits := self.input_limits:
            counts = [len(limits.unevenness), *map(len, limits.ranges.values())]
            expect_within("the number of channels with limits", counts, 1 + covariates, 1 + covariates)
        layers = self.layout.layers
        for spans, patterns, episodes in zip(
            (layers.a, layers.b, layers.c), model.layers, model.episodes.windows, strict=True
        ):
            columns = len(spans) * (1 + covariates)
            expect_within("a window's columns", [patterns.shapes.shape[2], episodes.shape[2]], columns, columns)
            expect_within("a window's length", [patterns.shapes.shape[1], episodes.shape[1]], 2, self.layout.points)
        return self

    @model_validator(mode="after")
    def _suits_its_companions(self) -> Self:
        companions = self.companions
        channels = 1 + len(self.layout.channels)
        expect_within("a companion's trail", [model.trail for _, model in companions if model], 1, self.layout.trail)
        if companions.regimes:
            expect_within(
                "the regimes' channels", len(companions.regimes.classifier.channels.levels), channels, channels
            )
        if companions.scenes:
            companions.scenes.columns_in(self.layout)
        return self
