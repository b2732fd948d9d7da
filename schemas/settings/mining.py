"""Settings for decisions: the question, how a library is mined for it, and how it is backtested."""

from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from ..records import DEFAULT_QUESTION, MAX_CONFIDENCE, QuestionName, is_default
from ..text import TextValue
from ..time import Span
from .base import CommaSeparated, SettingsGroup
from .warnings import FalseAlarmRate, Level, format_number, parse_number

EvidenceKind = Literal["patterns", "recent", "seasons", "calendar", "covariates", "events", "known"]
Sketch = Annotated[tuple[float, ...], Field(min_length=2, max_length=256)]


_MAX_EDGES = 8
_WARNINGS = ("rises_above", "falls_below")
_CROSSING_SIGNS = {"above": 1, "below": -1, "rises_above": 1, "falls_below": -1}


@dataclass(frozen=True)
class Amount(TextValue):
    """A number in the series' own unit or, with `%`, in hundredths of the reference value."""

    number: float
    percent: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        number = parse_number(text.removesuffix("%"))
        if number is None:
            raise ValueError(f"{text!r} is not a number or a percentage")
        return cls(number, text.endswith("%"))

    def __str__(self) -> str:
        return format_number(self.number) + "%" * self.percent


@dataclass(frozen=True)
class OutcomeSpec(TextValue):
    """What is predicted: `direction`, `bands:-1%,1%`, or a crossing such as `below:40` or `rises_above:p90`.

    >>> OutcomeSpec.parse("bands:-1%,1%").classes
    ('under -1%', '-1% to 1%', '1% or more')
    """

    kind: str = "direction"
    edges: tuple[Amount, ...] = ()
    """Those of bands."""
    level: Level | None = None
    """That of a crossing, unless the table of levels gives all of them."""

    @classmethod
    def parse(cls, text: str) -> Self:
        kind, _, rest = text.partition(":")
        if kind in _CROSSING_SIGNS and "," not in rest:
            return cls(kind, level=Level.parse(rest.strip()) if rest else None)
        edges = tuple(Amount.parse(word.strip()) for word in rest.split(",")) if kind == "bands" and rest else ()
        if not (0 < len(edges) <= _MAX_EDGES or (kind == "direction" and not rest)):
            raise ValueError(
                f"{text!r} is not an outcome: use direction, bands:-1%,1%, rises_above:150, falls_below:40, "
                "above:150 or below:40"
            )
        if any(low.percent != high.percent or low.number >= high.number for low, high in pairwise(edges)):
            raise ValueError("the edges of bands must rise, and be all percentages or all plain numbers")
        return cls(kind, edges)

    def __str__(self) -> str:
        numbers = [self.level] if self.level else self.edges
        return f"{self.kind}:{','.join(map(str, numbers))}" if numbers else self.kind

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the possible results."""
        if self.kind == "direction":
            return ("up", "down", "flat")
        if self.kind == "bands":
            between = (f"{low} to {high}" for low, high in pairwise(self.edges))
            return (f"under {self.edges[0]}", *between, f"{self.edges[-1]} or more")
        return ("crosses", "stays") if self.is_warning else (self.kind, f"not_{self.kind}")

    @property
    def is_crossing(self) -> bool:
        """Whether it asks if a level will be crossed."""
        return self.kind in _CROSSING_SIGNS

    @property
    def is_warning(self) -> bool:
        """Whether it is a crossing that is asked only while the series is on the other side of the level."""
        return self.kind in _WARNINGS

    @property
    def sign(self) -> int:
        """1 for a crossing upward, -1 for one downward, and 0 for anything else."""
        return _CROSSING_SIGNS.get(self.kind, 0)

    @property
    def asked(self) -> str | None:
        """The one result that the user wants to be warned of, if there is one."""
        return self.classes[0] if self.is_crossing else None


def question_order(name: str) -> tuple[bool, str]:
    """Returns the key that sorts questions: the default first, and then by name."""
    return not is_default(name), name


class Question(SettingsGroup):
    """What a decision predicts, and how far ahead."""

    question: QuestionName = Field(DEFAULT_QUESTION, exclude_if=is_default)
    """The question's name. Questions with different names are in force side by side, on the same series."""
    horizon: int = Field(1, ge=1, le=1000)
    """How many B bars ahead a decision looks."""
    outcome: OutcomeSpec = OutcomeSpec()
    """What to predict: `direction`, `rises_above:40`, `falls_below:p10`, `above:40`, `below:40` or `bands:-1%,1%`."""
    min_move: Amount = Amount(0.0)
    """A smaller move is `flat`: a number, or a percentage as in `0.1%`."""
    entry: Literal["last", "next"] = "last"
    """Measure the move from the `last` tick before the decision, or from the `next` one after it."""

    @property
    def name(self) -> str:
        return self.question

    def spelled_out(self, step: str, level: float | None = None) -> str:
        """Returns the question in words, as the field `asked` of a record has it. `step` is a B bar's length.

        `level` is a crossing's for one series.

        >>> Question(outcome="below:p10", horizon=3).spelled_out("1h", 40)
        'below:40 within 3 bars of 1h'
        >>> Question(min_move="1%", entry="next").spelled_out("1d")
        'direction after 1 bar of 1d, flat under 1%, from the next tick'
        """
        bars = f"{self.horizon} {'bar' if self.horizon == 1 else 'bars'} of {step}"
        if self.outcome.is_crossing:
            outcome = self.outcome if level is None else replace(self.outcome, level=Level(level))
            return f"{outcome} within {bars}"
        parts = [f"{self.outcome} after {bars}"]
        if self.outcome.kind == "direction" and self.min_move.number:
            parts.append(f"flat under {self.min_move}")
        if self.entry == "next":
            parts.append("from the next tick")
        return ", ".join(parts)


@dataclass(frozen=True)
class Confidences(TextValue):
    """The least confidence for a call: `0.7` or, with exceptions for some outcomes, `0.9,below=0.4`."""

    usual: float = 0.7
    by_outcome: tuple[tuple[str, float], ...] = ()
    is_usual_given: bool = field(default=False, compare=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        given = {}
        for part in text.split(","):
            outcome, _, number = part.rpartition("=")
            try:
                given[outcome.strip()] = float(number)
            except ValueError:
                raise ValueError(f"{number!r} is not a probability such as 0.7") from None
        if not all(0 < probability <= MAX_CONFIDENCE for probability in given.values()):
            raise ValueError(f"a confidence lies between 0 and {MAX_CONFIDENCE}, as in 0.7")
        usual = given.pop("", None)
        return cls(usual or cls.usual, tuple(sorted(given.items())), is_usual_given=usual is not None)

    def __str__(self) -> str:
        return ",".join([str(self.usual), *(f"{outcome}={least}" for outcome, least in self.by_outcome)])

    def of(self, outcome: str) -> float:
        """Returns the least confidence for one outcome."""
        return dict(self.by_outcome).get(outcome, self.usual)


class ExpertTheme(SettingsGroup):
    """A candidate theme that the user proposes. A layer that is left out may show any pattern."""

    A: str | Sketch | None = None
    """A pattern's name, as in `A2`, or a sketch of the target's shape, as in `[3, 1, 1, 2]`."""
    B: str | Sketch | None = None
    C: str | Sketch | None = None
    events: tuple[str, ...] = ()
    """Events and attributes that must all be present."""

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if not (self.A or self.B or self.C or self.events):
            raise ValueError("a theme needs at least one of A, B, C and events")
        return self


class Mining(SettingsGroup):
    """How a library is mined, and when it makes a call."""

    min_confidence: Confidences = Confidences()
    """The least confidence at which to call. Outcomes may differ, as in `0.9,below=0.4`."""
    false_alarms: FalseAlarmRate | None = None
    """For warnings, the false alarms to accept from each series, as in `2/month`. By default, misses count as much."""
    levels: dict[str, Level] = Field({}, json_schema_extra={"toml_only": True})
    """For a crossing, the levels of some series by name, in place of the outcome's own."""
    rule: Literal["weighted", "unanimous"] = "weighted"
    """`weighted` stacks all the evidence. `unanimous` calls a theme, or else only what all three layers vote for."""
    serves: str = "*"
    """The series that the library is mined from and decides for, as a glob."""
    seed: int = Field(0, ge=0)
    """The same history, settings and seed give the same library."""
    event_window: Span | None = None
    """How long after it an event is part of a theme. By default, one A point."""
    themes: dict[str, ExpertTheme] = Field({}, json_schema_extra={"toml_only": True})
    """Candidate themes by name. They are tested like the rest."""
    without: Annotated[tuple[EvidenceKind, ...], CommaSeparated] = ()
    """Evidence that the weighted rule leaves out: patterns, recent, seasons, calendar, covariates, events or known."""
    window: int | None = Field(None, ge=4)
    """W0, the length of a pattern, which is also the warm-up in A points. By default, two thirds of `points`."""
    clusters: int = Field(6, ge=1, le=64)
    """The number of k-means clusters in each layer."""
    motifs: int = Field(4, ge=0, le=64)
    """How many of the most recurring windows may join a layer's centres as patterns."""
    residual_share: float = Field(0.9, gt=0, le=1)
    """The radius d0 is set so that this share of the windows lies inside it."""
    residual_size: int | None = Field(None, ge=16, le=16384)
    """The most windows in a layer's residual set: 192, or 704 for the unanimous rule, which continues them."""
    prefix_share: float = Field(0.8, ge=0.5, le=0.9)
    """Rho: the share of a window that the unanimous rule matches, the rest being its continuation."""
    theme_rate: float = Field(0.7, gt=0.5, le=1)
    """Delta: how often a theme's outcome must follow it."""
    theme_count: int = Field(10, ge=1)
    """Omega: how many independent times a theme must occur."""
    theme_share: float = Field(1.0, gt=0, le=1)
    """Only this share of the candidates, the most frequent, may become themes."""
    false_discovery_rate: float = Field(0.05, gt=0, le=0.5)
    """The expected share of themes that are no better than their base rate."""
    episodes: int = Field(4096, ge=128, le=65536)
    """The most past B closes that are kept as neighbours. Validation keeps fewer if they serve as well."""
    examples: int = Field(60_000, ge=500)
    """The most B closes that are fitted on. A longer history is sampled."""


class Period(SettingsGroup):
    """Which part of the history is mined."""

    since: Annotated[str, BeforeValidator(str)] | None = None
    """Mine only the bars from this time on. Without it, only the latest of a long bars topic are mined."""
    exclude: Annotated[tuple[str, ...], CommaSeparated] = ()
    """Periods to leave out, each as `[SERIES@]START..END`. SERIES may be a glob, and END is not included."""


class Testing(SettingsGroup):
    """How a backtest runs."""

    refits: int = Field(3, ge=1, le=1000)
    """How many libraries a backtest mines as it walks forward."""
    cost: Amount | None = None
    """Also trade on the calls, at this cost for each purchase or sale: a percentage as in `0.05%`, or a price."""

    @model_validator(mode="after")
    def _check_cost(self) -> Self:
        if self.cost is not None and self.cost.number < 0:
            raise ValueError("--cost cannot be negative")
        return self
