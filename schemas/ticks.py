"""The ticks topic, which producers write, and the rejects topic, where workers put the ticks that they cannot use."""

import re
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    create_model,
    model_validator,
)

from .settings import Feed
from .settings.layout import MAX_KNOWN_NAMES
from .time import EARLIEST_US, END_OF_DATA_US, LATEST_US, compact_time, epoch_unit_us, to_us

DEFAULT_SERIES = "default"
MAX_NAME_BYTES = 256
MAX_MESSAGE_BYTES = 1_000_000  # what can still be forwarded under Kafka's default limit
MAX_ARRAY_TICKS = 10_000
MAX_KNOWN_VALUES = 32_768  # of a live series, which travel in one Kafka message
MAX_MAGNITUDE = 1e100
"""Readers refuse larger values, so that no sum or square overflows."""

NO_VALUE = "it has no value"

REJECTS_VERSION = 1
MAX_REJECT_BYTES = 512 << 10

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_INTEGER = re.compile(r"[+-]?\d{1,30}", re.ASCII)
_YEAR_LAST = re.compile(r"([012]\d|3[01]){2}(19|20)\d\d", re.ASCII)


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


def _missing_if_unusable(given: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo) -> float | None:
    """Turns a bad covariate into a missing one, so that the tick keeps its other values.

    If the validation context is a list, the field's name is added to it.
    """
    try:
        return validate(given)
    except ValidationError:
        if info.context is not None and str(given).lower() not in ("", "nan"):
            info.context.append(info.field_name)
        return None


Covariate = Annotated[Value | None, WrapValidator(_missing_if_unusable)]


class Tick(BaseModel):
    """A reading, an event or a heartbeat. A message holds one, or an array of them.

    Covariates go by their channels' names, and one that is not a finite number is missing. Other fields are ignored.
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
    """True if the series' clock has reached `time`, so that its bars that end by then close."""
    copied: bool = False
    """Set on an event for `*` if every partition has its own copy, so that workers make none."""

    @model_validator(mode="after")
    def _check_one_kind(self) -> Self:
        kinds = any(value is not None for value in self.values) + (self.event is not None) + self.heartbeat
        if kinds != 1:
            raise ValueError("a tick has just one of values, an event and a heartbeat" if kinds else NO_VALUE)
        return self

    @property
    def values(self) -> list[float | None]:
        """The target, then the covariates."""
        return [self.value, *(value for name, value in vars(self).items() if name.startswith("channel_"))]

    def time_us(self, zone: str) -> int:
        """Returns the tick's instant. Raises ValueError if `time` is not a time, or is out of range."""
        return field_time_us(self.time, zone, END_OF_DATA_US if self.heartbeat else LATEST_US)


class KnownTick(BaseModel):
    """The values that some inputs will have at a time. It moves no watermark, and may stand wherever a tick may.

    A later one for the same series and time replaces the values that it names.
    """

    model_config = ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)

    time: int | float | str
    """The time that the values are for, written as a tick's."""
    series: str | int | None = None
    """By default, the message's key. `*` is every series that has no value of its own."""
    known: dict[Annotated[str, Field(min_length=1, max_length=MAX_NAME_BYTES)], Value | bool | None] = Field(
        min_length=1, max_length=MAX_KNOWN_NAMES
    )
    """By the inputs' names. Null withdraws a value."""
    issued: int | float | str | None = None
    """When the values were issued. No earlier close sees them. By default they count from their arrival."""
    copied: bool = False
    """Set for `*` if every partition has its own copy, so that workers make none."""


def field_time_us(time: float | str, zone: str, latest_us: int = LATEST_US) -> int:
    """Returns the instant that a field of a message gives. Raises ValueError if it is no time, or is out of range."""
    prints_with_exponent = isinstance(time, float) and time > 1e16
    moment = compact_time(str(int(time) if prints_with_exponent else time))
    time_us = to_us(moment, zone) if moment else _iso_or_epoch_us(time, zone)
    if not EARLIEST_US <= time_us <= latest_us:
        raise ValueError("is not between the years 1000 and 9000")
    return time_us


def _iso_or_epoch_us(time: float | str, zone: str) -> int:
    if isinstance(time, str):
        if _YEAR_LAST.fullmatch(time):
            raise ValueError(f"{time} may be a date with its year last, or epoch seconds: write it in ISO 8601")
        number = int(time) if _INTEGER.fullmatch(time) else _from_numeric_string(time)
    else:
        number = time
    if isinstance(number, str):
        try:
            return to_us(datetime.fromisoformat(number), zone)
        except ValueError:
            raise ValueError("is neither ISO 8601 nor an epoch number") from None
    number = min(max(number, -(10**30)), 10**30)
    unit_us = epoch_unit_us(number)
    if isinstance(number, float):
        return round(number * unit_us)
    return number // 1000 if unit_us < 1 else number * int(unit_us)  # a float cannot hold nanoseconds


def tick_model(feed: Feed) -> type[Tick]:
    """Returns a subclass of `Tick` with a field for each covariate.

    >>> tick_model(Feed(channels="rain")).model_validate_json('{"time": 0, "value": 1, "rain": "0.5"}').values
    [1.0, 0.5]
    """
    fields: dict[str, Any] = {
        f"channel_{number}": (Covariate, Field(None, alias=channel.name))
        for number, channel in enumerate(feed.channels)
    }
    return create_model("Tick", __base__=Tick, **fields)


class RejectReason(StrEnum):
    """Why a tick was rejected, as its `reason` header says."""

    MALFORMED = "malformed"
    BAD_TIME = "bad_time"
    BAD_VALUE = "bad_value"
    NO_VALUE_FIELD = "no_value_field"
    BAD_NAME = "bad_name"
    TOO_LARGE = "too_large"
    UNKEYED = "unkeyed"
    TOO_MANY_SERIES = "too_many_series"
    TOO_MANY_EVENTS = "too_many_events"
    TOO_MANY_KNOWN = "too_many_known"
    LATE = "late"
    FAR_AHEAD = "far_ahead"
    MARKET_CLOSED = "market_closed"


def reject_record(
    key: bytes, tick: bytes, reason: RejectReason, detail: str, source: str
) -> tuple[bytes | None, bytes, list[tuple[str, bytes]]]:
    """Returns the key, the value and the headers of a reject. The value is the tick's original bytes.

    `source` is topic/partition/offset.
    """
    headers = {"version": REJECTS_VERSION, "reason": reason, "detail": detail, "source": source}
    encoded = [(name, str(value).encode()) for name, value in headers.items()]
    return key[:MAX_NAME_BYTES] or None, tick[:MAX_REJECT_BYTES], encoded
