"""What producers write to the ticks topic."""

import re
from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, create_model, model_validator

from .settings import Feed
from .times import EARLIEST_US, END_OF_DATA_US, LATEST_US, epoch_unit_us, to_us

DEFAULT_SERIES = "default"
MAX_NAME_BYTES = 256
MAX_MESSAGE_BYTES = 1_000_000  # what can still be forwarded under Kafka's default limit
MAX_ARRAY_TICKS = 10_000
MAX_MAGNITUDE = 1e100
"""Readers refuse larger values, so that no sum or square overflows."""

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_INTEGER = re.compile(r"[+-]?\d{1,30}", re.ASCII)


def _from_numeric_string(given: Any) -> Any:
    return float(given) if isinstance(given, str) and len(given) < 400 and _NUMBER.fullmatch(given) else given


def _within_range(value: float) -> float:
    if abs(value) > MAX_MAGNITUDE:
        raise ValueError(f"must not be larger than {MAX_MAGNITUDE:g}")
    return value


Value = Annotated[
    float,
    AfterValidator(_within_range),
    BeforeValidator(_from_numeric_string, json_schema_input_type=float | str),
]


class Tick(BaseModel):
    """A reading, an event or a heartbeat. A message holds one, or an array of them.

    Covariates go by their channels' names. Other fields are ignored.
    """

    model_config = ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)

    time: int | float | str
    """ISO 8601, or an epoch number in s, ms, µs or ns. A time without a zone is in the app's zone."""
    series: str | int | None = None
    """By default, the message's key."""
    value: Value | None = None
    """The target, whatever its column was called."""
    event: str | None = Field(None, min_length=1)
    """The name of an isolated event. One for the series `*` counts for every series."""
    heartbeat: bool = False
    """The series' clock has reached `time`, so its bars that end by then close."""
    copied: bool = False
    """On an event for `*`: every partition has its own copy, so workers make none."""

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        kinds = any(value is not None for value in self.values) + (self.event is not None) + self.heartbeat
        if kinds != 1:
            raise ValueError("a tick has just one of values, an event and a heartbeat" if kinds else "it has no value")
        return self

    @property
    def values(self) -> list[float | None]:
        """The target, then the covariates."""
        return [self.value, *(value for name, value in vars(self).items() if name.startswith("channel_"))]

    def time_us(self, zone: str) -> int:
        """Raises ValueError if `time` is no time, or not one that a tick may have."""
        time = int(self.time) if isinstance(self.time, str) and _INTEGER.fullmatch(self.time) else self.time
        time = _from_numeric_string(time)
        if isinstance(time, str):
            try:
                time_us = to_us(datetime.fromisoformat(time), zone)
            except ValueError:
                raise ValueError("is neither ISO 8601 nor an epoch number") from None
        else:
            time = min(max(time, -(10**30)), 10**30)
            unit = epoch_unit_us(time)
            time_us = round(time * unit) if isinstance(time, float) else time * int(unit) or time // 1000
        if not EARLIEST_US <= time_us <= (END_OF_DATA_US if self.heartbeat else LATEST_US):
            raise ValueError("is not between the years 1000 and 9000")
        return time_us


def tick_model(feed: Feed) -> type[Tick]:
    """`Tick`, with a field for each covariate."""
    fields: dict[str, Any] = {
        f"channel_{number}": (Value | None, Field(None, alias=channel.name))
        for number, channel in enumerate(feed.channels)
    }
    return create_model("Tick", __base__=Tick, **fields)
