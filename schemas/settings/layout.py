"""Settings that say how ticks become bars and windows."""

from dataclasses import dataclass
from datetime import time
from functools import cached_property
from operator import not_
from typing import Annotated, NamedTuple, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, Field, model_validator

from ..errors import TercetError
from ..holidays import check_calendar
from ..markets import market_named
from ..text import TextValue
from ..time import DAY_US, HOUR_US, MINUTE_US, SECOND_US, WEEK_US, Span
from .base import CommaSeparated, Options, SettingsGroup

LAYER_NAMES = ("A", "B", "C")
AGGREGATES = ("mean", "sum", "last", "min", "max", "angle")
RESERVED_FIELDS = ("time", "series", "value", "event", "heartbeat")
MAX_STATE_NUMBERS = 100_000  # a series' windows travel in one Kafka message, which holds about 1 MB
MAX_LOOKBACK = 8192
MAX_KNOWN_NAMES = 16
_MAX_SEASON_BARS = 340
_KNOWN_PAST_US = 15 * DAY_US
_KNOWN_PAST_BARS = 60


class Scale(NamedTuple):
    """One granularity of one layer. Each of its points is `bars` B bars, or C bars if not `from_b`."""

    layer: str
    span: Span
    from_b: bool
    bars: int


@dataclass(frozen=True)
class Layers(TextValue):
    """The granularities of A, B and C, as in `6d,1d,2h`. With `6d+3d` a layer has two.

    Decisions are made at the closes of B's first granularity.

    >>> [(scale.layer, scale.bars) for scale in Layers.parse("6d,1d,2h").scales]
    [('A', 6), ('B', 1), ('C', 1)]
    """

    a: tuple[Span, ...]
    b: tuple[Span, ...]
    c: tuple[Span, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = text.split(",")
        if len(parts) != len(LAYER_NAMES):
            raise ValueError(f"{text!r} is not three layers: write them coarsest first, as in 6d,1d,2h")
        return cls(*(tuple(Span.parse(word.strip()) for word in part.split("+")) for part in parts))

    def __str__(self) -> str:
        return ",".join("+".join(map(str, layer)) for layer in (self.a, self.b, self.c))

    def __post_init__(self) -> None:
        if any(span.us == 0 for span in (*self.a, *self.b, *self.c)):
            raise ValueError("a layer cannot be of no length")
        if any(len(set(layer)) < len(layer) or len(layer) > 3 for layer in (self.a, self.b, self.c)):
            raise ValueError("a layer has one, two or three different granularities")
        if min(span.us for span in self.a) < self.step.us or self.step.us < max(span.us for span in self.c):
            raise ValueError(f"{self} is out of order: write the coarsest layer first, as in 6d,1d,2h")
        if not self.step.is_tiled_by(self.finest):
            raise ValueError(f"B ({self.step}) must be a whole number of C bars ({self.finest})")
        for scale in self.scales:
            if not scale.bars:
                source = f"B bars ({self.step})" if scale.from_b else f"C bars ({self.finest})"
                raise ValueError(f"{scale.layer} ({scale.span}) must be a whole number of {source}")

    @property
    def step(self) -> Span:
        """The length of a B bar."""
        return self.b[0]

    @property
    def finest(self) -> Span:
        """The length of a C bar."""
        return min(self.c, key=lambda span: span.us)

    @cached_property
    def scales(self) -> tuple[Scale, ...]:
        """Every granularity of every layer, from A to C."""

        def scale(layer: str, span: Span) -> Scale:
            from_b = layer != "C" and span.us >= self.step.us
            return Scale(layer, span, from_b, span.count_of(self.step if from_b else self.finest))

        layers = zip(LAYER_NAMES, (self.a, self.b, self.c), strict=True)
        return tuple(scale(layer, span) for layer, spans in layers for span in spans)


@dataclass(frozen=True)
class Channel(TextValue):
    """A covariate, and how its ticks are aggregated in a bar: `temp` (the mean) or `rain:sum`."""

    name: str
    aggregate: str = "mean"

    @classmethod
    def parse(cls, text: str) -> Self:
        name, aggregate = text.rsplit(":", 1) if ":" in text else (text, "mean")
        if aggregate not in AGGREGATES:
            raise ValueError(f"{text!r} asks for an unknown aggregate: use one of {', '.join(AGGREGATES)}")
        if not name or name in RESERVED_FIELDS:
            raise ValueError(f"a channel cannot be called {name!r}")
        return cls(name, aggregate)

    def __str__(self) -> str:
        return self.name if self.aggregate == "mean" and ":" not in self.name else f"{self.name}:{self.aggregate}"


def _known_zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone: use a name such as Europe/Paris") from None


def _distinct(channels: tuple[Channel, ...]) -> tuple[Channel, ...]:
    if len({channel.name for channel in channels}) < len(channels):
        raise ValueError("a channel is named twice")
    return channels


def _without_angles(channels: tuple[Channel, ...]) -> tuple[Channel, ...]:
    if any(channel.aggregate == "angle" for channel in channels):
        raise ValueError("a known input cannot be an angle: give its sine and its cosine")
    return channels


class Feed(SettingsGroup):
    """The channels that a tick carries, and the time zone."""

    channels: Annotated[tuple[Channel, ...], CommaSeparated, AfterValidator(_distinct)] = Field((), max_length=32)
    """Covariates, and how each is aggregated (mean, sum, last, min, max, or angle for degrees), as in `rain:sum`."""
    timezone: Annotated[str, AfterValidator(_known_zone)] = "UTC"
    """The zone whose clock bars follow, and that times without a zone are in."""
    known: Annotated[
        tuple[Channel, ...], CommaSeparated, AfterValidator(_distinct), AfterValidator(_without_angles)
    ] = Field((), max_length=MAX_KNOWN_NAMES, exclude_if=not_)
    """Inputs whose future values are known, as in `temperature,rain:sum`: columns of any of the files."""

    @property
    def angles(self) -> list[int]:
        """The indices of the channels that are directions. The target is channel 0."""
        return [index for index, channel in enumerate(self.channels, 1) if channel.aggregate == "angle"]


class Layout(Feed):
    """Everything that shapes a series' state. A library can replace another of the same layout without a warm-up."""

    layers: Layers
    """Three bar lengths, A,B,C, as in `6d,1d,2h`. A decision is made as each B bar ends. Units: ms s m h d w mo y."""
    session_start: time = time(0)
    """The local time at which a day begins, as in `17:00`."""
    max_gap: Span | None = None
    """A longer gap restarts the windows. By default, 10 days or three A points, whichever is longer."""
    points: int = Field(24, ge=8, le=256)
    """How many points of each layer a series keeps. The miner chooses its windows within that."""
    trail: int = Field(0, ge=0, le=MAX_LOOKBACK, exclude_if=not_)
    """The lookback: how many raw B bars a series keeps for its tasks. Mining raises it to what they need."""
    extremes: bool = Field(False, exclude_if=not_)
    """Whether the lookback keeps each bar's high and low. Mining sets it for `--forecast-of max` and `min`."""
    holidays: Annotated[str, AfterValidator(check_calendar)] | None = Field(None, exclude_if=not_)
    """The holidays of a country or a region, as in `US` or `DE-BY`, or the sessions of a market, as in `XNYS`."""

    @classmethod
    def of_step(cls, step: str | None, options: Options, lookback: int = 0) -> Self:
        """Returns the layout of a command that has only one length of bar, `--step`."""
        if step is None:
            raise TercetError("--step is needed: the length of a bar, as in --step 1h")
        try:
            layers = Layers(*[(Span.parse(str(step)),)] * 3)
        except ValueError as error:
            raise TercetError(f"--step: {error}") from None
        return Options(options.given | {"layers": layers, "trail": lookback}).get(cls)

    @model_validator(mode="after")
    def _check_state_size(self) -> Self:
        if (self.b_bars + self.c_bars) * (4 + len(self.channels) + 2 * self.extremes) > MAX_STATE_NUMBERS:
            raise ValueError(
                f"layers {self.layers} would keep {self.b_bars + self.c_bars:,} bars of each series, which is too "
                "many: bring the granularities closer together"
            )
        return self

    @model_validator(mode="after")
    def _check_market_bars(self) -> Self:
        for span in (self.layers.step, self.layers.finest):
            if self.market and span.us > DAY_US and span.us % DAY_US and not span.months:
                raise ValueError(f"a market's bars of over a day must be whole days, and {span} is not")
        return self

    @property
    def market(self) -> str | None:
        """The market whose sessions the bars follow, if `holidays` names one."""
        return market_named(self.holidays) if self.holidays else None

    @property
    def max_gap_us(self) -> int:
        """`max_gap`, or its default."""
        return self.max_gap.us if self.max_gap else max(10 * DAY_US, 3 * max(span.us for span in self.layers.a))

    @property
    def known_past_us(self) -> int:
        """How far back from a close a task can see known inputs."""
        return max(_KNOWN_PAST_US, max(_KNOWN_PAST_BARS, self.trail + 1) * self.layers.step.us)

    @property
    def session_start_us(self) -> int:
        start = self.session_start
        return start.hour * HOUR_US + start.minute * MINUTE_US + start.second * SECOND_US

    @property
    def b_bars(self) -> int:
        """How many B bars a series keeps."""
        return max(self.trail, self.decision_bars)

    @property
    def decision_bars(self) -> int:
        """How many B bars a decision reads: its windows and, if that is cheap, the same time yesterday or last week."""
        seasons = [season // self.layers.step.us + 2 for season in (DAY_US, WEEK_US)]
        windows = [self.points * scale.bars for scale in self.layers.scales if scale.from_b]
        return max(windows + [bars for bars in seasons if bars <= _MAX_SEASON_BARS])

    def warm_up_bars(self, window: int) -> int:
        """Returns how many B bars fill windows of this length."""
        return window * max(scale.bars for scale in self.layers.scales if scale.from_b)

    @property
    def c_bars(self) -> int:
        """How many C bars a series keeps."""
        return max(self.points * scale.bars for scale in self.layers.scales if not scale.from_b)


class Arrival(SettingsGroup):
    """How late or early a live tick may be."""

    lateness: Span = Span(2 * SECOND_US)
    """How long a bar stays open after its end, for ticks that are out of order. At most one C bar."""
    max_ahead: Span | None = None
    """How far a tick's time may lie after its record's Kafka timestamp. By default, the longer of 5m and a C bar."""

    def max_ahead_us(self, layers: Layers | None) -> int:
        """Returns `max_ahead`, or its default for these layers."""
        return self.max_ahead.us if self.max_ahead else max(5 * MINUTE_US, layers.finest.us if layers else 0)

    def lateness_us(self, layers: Layers) -> int:
        """Returns the lateness. The default shrinks to one C bar, and a longer explicit one raises TercetError."""
        if self.lateness.us > layers.finest.us and "lateness" in self.model_fields_set:
            raise TercetError(f"--lateness {self.lateness} is longer than one C bar ({layers.finest})")
        return min(self.lateness.us, layers.finest.us)
