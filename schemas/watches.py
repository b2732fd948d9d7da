"""Search by example: an example and how it is compared, a watch that saves one, and the record of a match."""

from operator import not_
from typing import Annotated, Literal, Self

from pydantic import AwareDatetime, Field, model_validator

from .control import WATCH_PREFIX
from .records import BarCloseRecord, Record
from .settings.layout import Channel
from .tasks import WATCH_EVENT_PREFIX
from .time import Span

WATCH_NAME = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"

MIN_EXAMPLE_BARS = 3
MAX_EXAMPLE_BARS = 8192
MAX_WATCH_VALUES = 4096
"""Of one watch: its bars times its channels. Every series keeps as many."""
MAX_WATCHES = 256
MAX_STATE_VALUES = 32_768
"""What all of an app's watches may make a series keep."""
MAX_VALUE = 1e100

Compare = Literal["shape", "size", "level"]


class Comparison(Record):
    """Which bars an example is compared with, and how."""

    step: Span
    """The length of a bar. A bar's value is the mean of its ticks."""
    channels: tuple[Channel, ...] = Field((), exclude_if=not_)
    """The covariates that are compared, after the value."""
    compare: Compare = "shape"
    """What counts: the shape alone, its size too, or its level as well."""
    warp: float = Field(0.1, ge=0, le=1)
    """How far DTW may shift a bar, as a share of the example's length."""
    max_gap: Span | None = None
    """The longest gap that a match may span. By default, none."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The name of each number of a bar."""
        return ("value", *(channel.name for channel in self.channels))


class Example(Comparison):
    """A stretch of values to look for."""

    values: list[list[Annotated[float, Field(ge=-MAX_VALUE, le=MAX_VALUE)]]]
    """For each bar, its value and then each of the channels."""
    origin: str = ""
    """Where it came from, for people."""

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        if not MIN_EXAMPLE_BARS <= len(self.values) <= MAX_EXAMPLE_BARS:
            raise ValueError(
                f"an example needs from {MIN_EXAMPLE_BARS} to {MAX_EXAMPLE_BARS:,} bars, but this has "
                f"{len(self.values):,} of {self.step}"
            )
        if set(map(len, self.values)) != {len(self.columns)}:
            raise ValueError(f"each bar of the example needs a number for each of {', '.join(self.columns)}")
        if self.compare == "shape" and all(bar == self.values[0] for bar in self.values):
            raise ValueError("the example is flat, so it has no shape. To find flat stretches, use --compare size")
        if not self.step.us:
            raise ValueError("a bar cannot be of no length")
        return self


class Watch(Example):
    """A saved example, under the key `watch/NAME`. Workers write each new occurrence of it to the matches topic."""

    version: Literal[1]
    name: str = Field(pattern=WATCH_NAME)
    within: float = Field(ge=0, le=MAX_VALUE)
    """The greatest distance of a match."""
    among: str = "*"
    """The glob of the series that it watches."""
    expected_rate: float = Field(0, ge=0, le=1)
    """Its matches for each bar of the history that it was tried on."""

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if len(self.values) * len(self.columns) > MAX_WATCH_VALUES:
            raise ValueError(f"a watch may have at most {MAX_WATCH_VALUES:,} values. Use a longer --step")
        return self

    @property
    def event(self) -> str:
        """The name of the event of its matches."""
        return WATCH_EVENT_PREFIX + self.name

    def matches_like(self, other: "Watch") -> bool:
        """Whether the two find the same matches. They may have been made from different histories."""
        notes = {"origin", "expected_rate"}
        return self.model_dump(exclude=notes) == other.model_dump(exclude=notes)

    def control_record(self) -> tuple[bytes, bytes]:
        """Returns its key and value in the libraries topic."""
        return WATCH_PREFIX + self.name.encode(), self.model_dump_json().encode()


class Match(BarCloseRecord):
    """An occurrence of a watch's example. It is written at the first bar at which it is near enough."""

    version: Literal[1]
    id: str
    """The same on every worker and in an offline run. `tercet explain` takes it."""
    watch: str
    series: str
    time: AwareDatetime
    """The end of its last bar."""
    start: AwareDatetime
    """The start of its first bar. The next match of this watch and series starts at `time` or later."""
    step: str
    distance: float
    """The root mean square difference from the example, after warping, in standard deviations."""
    level: float
    """The mean of its values."""
    size: float
    """Their standard deviation."""
