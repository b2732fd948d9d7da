"""The library file. One file may hold several libraries end to end, as `mine` writes those of several questions."""

import os
from collections.abc import Iterable
from operator import not_
from typing import TYPE_CHECKING, Annotated, Any, Self, TypeVar

from pydantic import Field, GetPydanticSchema, create_model, model_validator

from ..control import Scope
from ..errors import TercetError, list_names
from ..settings import Columns, Layout, Question
from ..tasks import OPTIONAL_TASKS
from ..time import EARLIEST_US, END_OF_DATA_US
from ..watches import Watch
from .base import LibraryPart, ModelFile, expect_within
from .decisions import InputLimits, Model, Policy, Validation

_Time = Annotated[int, Field(ge=EARLIEST_US, le=END_OF_DATA_US)]

_WRITTEN_AS_NULL = ("forecasts", "regimes", "scenes")
"""Format 2 writes null for an absent model of these. Any later task is left out, so that it changes no library's id."""


class _Models(LibraryPart):
    def __bool__(self) -> bool:
        return bool(self.present)

    @property
    def present(self) -> dict[str, Any]:
        """The models that the library has, by task."""
        return {name: model for name, model in self if model is not None}

    if TYPE_CHECKING:

        def __getattr__(self, task: str) -> Any: ...


def _model_field(task: str) -> tuple[Any, Any]:
    """The type and default of a task's model. Its class is loaded on first use, as its module imports this package."""
    schema = GetPydanticSchema(lambda _, handler: handler.generate_schema(OPTIONAL_TASKS[task].load("model") | None))
    return Annotated[Any, schema], Field(None, exclude_if=None if task in _WRITTEN_AS_NULL else not_)


if TYPE_CHECKING:
    TaskModels = _Models
else:
    TaskModels = create_model(
        "TaskModels",
        __base__=_Models,
        __doc__="The models of the optional tasks that were switched on.",
        **{name: _model_field(name) for name in OPTIONAL_TASKS},
    )


class Library(ModelFile):
    """The models that one mining has fitted, with their settings and their validation. It holds data and no code."""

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
    companions: TaskModels = Field(default_factory=TaskModels, exclude_if=not_)
    """The models of the optional tasks."""
    watches: list[Watch] = Field([], exclude_if=not_)
    """Those whose matches the decisions use as events. Publishing the library adds them to the app."""

    @classmethod
    def load(cls, path: str | os.PathLike[str], question: str | None = None) -> Self:
        """Reads a file of one library, or one question's from a file of several. Raises TercetError if it cannot."""
        libraries = pick_question(cls.load_all(path), question)
        if len(libraries) > 1:
            names = list_names([library.question.name for library in libraries])
            raise TercetError(f"{path} holds a library for each of {names}: name one question")
        return libraries[0]

    @property
    def scope(self) -> Scope:
        return Scope(self.question.name, self.policy.serves)

    @property
    def last_mined_us(self) -> int:
        """The end of the last mined bar of any series."""
        return max([self.mined_until_us, *self.mined_until_by_series_us.values()])

    @property
    def has_proven_skill(self) -> bool:
        """Whether it makes calls. For warnings, calls of `stays` alone do not count."""
        return self.policy.proven[0] if self.question.outcome.is_warning else any(self.policy.proven)

    @property
    def format_version(self) -> int:
        """Format 2 adds optional tasks and their lookback. Format 3 adds input limits and a mined period by series."""
        if self.input_limits or self.watches or self.mined_until_by_series_us:
            return 3
        versions = [model.format_version for model in self.companions.present.values()]
        return max(versions, default=2 if self.layout.trail else 1)

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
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
        known = len(self.layout.known)
        expect_within("the number of known inputs", len(model.context.known_scales), known, known)
        if limits := self.input_limits:
            counts = [
                len(limits.unevenness),
                len(limits.reversal or limits.unevenness),
                *map(len, limits.ranges.values()),
            ]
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
    def _check_task_models(self) -> Self:
        for model in self.companions.present.values():
            expect_within("a task's lookback", model.lookback, 1, self.layout.trail)
            model.check_layout(self.layout)
        return self


AnyLibrary = TypeVar("AnyLibrary", bound=Library)


def pick_question(libraries: Iterable[AnyLibrary], question: str | None) -> list[AnyLibrary]:
    """Returns the libraries of one question, or all if none is named. Raises TercetError if that has none."""
    libraries = list(libraries)
    picked = [library for library in libraries if question in (None, library.question.name)]
    if not picked:
        names = list_names([library.question.name for library in libraries])
        raise TercetError(f"--question: no library is for {question!r}. The questions are {names}")
    return picked
