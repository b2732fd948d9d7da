"""The records of the state topic that say how to read the rest. Only workers read them."""

from collections.abc import Callable
from contextlib import suppress
from typing import Self

import msgspec
from pydantic import BaseModel, ValidationError

from ...schemas.errors import TercetError
from ...schemas.settings import Layout
from ...schemas.ticks import MAX_NAME_BYTES
from ...schemas.time import MINUTE_US

STATE_VERSION = 2
"""Covers the bytes of a series too: raise it with any change to the rows of the resampler or the windows.

A series of an older version is converted when it is next loaded.
"""

HEADER_PREFIX = b"charter/"
MONITOR_PREFIX = b"standing/"
EARLY_CLOSE_PREFIX = b"early/"
REJECTED_PREFIX = b"rejected/"


class Versioned(BaseModel):
    version: int = STATE_VERSION


class StateHeader(Versioned):
    """What all of an app's state was built under. It is the first record of the state topic's first partition."""

    layout: Layout
    partitions: int
    ticks_topic_id: str

    @classmethod
    def read(cls, key: bytes, value: bytes, topic: str) -> Self:
        with suppress(ValidationError):
            if key.startswith(HEADER_PREFIX) and 1 <= Versioned.model_validate_json(value).version <= STATE_VERSION:
                return cls.model_validate_json(value)
        raise TercetError(
            f"{topic} does not hold state of version {STATE_VERSION} or older, which this Tercet reads. "
            "Run the release that wrote it, or use a new --app"
        )


class PartitionProgress(Versioned):
    """Where one partition stands. It is written with every checkpoint."""

    offset: int
    """Of the next tick."""
    series: int = 0
    """How many count towards --max-series."""
    holes: int = 0
    """How often ticks were deleted unread. Windows that were saved before the latest hole start afresh."""
    layout: Layout | None = None
    """Of the windows, once a library has changed it from the charter's."""
    backfill: str = ""
    """The token of the latest backfill that the windows include."""


# MERGED streams/worker/rejected.py: Which of a partition's series have lately had ticks rejected, for `tercet status` and the metrics.

MOST_SERIES = 1000
"""A partition remembers this many, the most recent."""
_LEAST_MEMORY_US = 15 * MINUTE_US


class Rejections(msgspec.Struct, array_like=True, gc=False):
    """The rejected ticks of one series, since it last went long without any."""

    reason: str = ""
    """Of the latest."""
    total: int = 0
    in_a_row: int = 0
    """How many came after the series' last counted tick."""
    latest_us: int = 0
    forget_us: int = 0


_decode = msgspec.msgpack.Decoder(dict[bytes, Rejections]).decode


class RejectedSeries:
    """A series is listed until it has had no reject for 15 minutes or three B bars, whichever is longer."""

    def __init__(self, saved: bytes | None, step_us: int = 0) -> None:
        self.by_name = _decode(saved) if saved else {}
        self.has_changed = False
        self._memory_us = max(_LEAST_MEMORY_US, 3 * step_us)

    def __bytes__(self) -> bytes:
        return msgspec.msgpack.encode(self.by_name)

    def add(self, name: bytes, reason: str, count: int, now_us: int) -> None:
        name = name[:MAX_NAME_BYTES]
        before = self.by_name.pop(name, None) or Rejections()
        forget_us = now_us + self._memory_us
        self.by_name[name] = Rejections(reason, before.total + count, before.in_a_row + count, now_us, forget_us)
        if len(self.by_name) > MOST_SERIES:
            del self.by_name[next(iter(self.by_name))]
        self.has_changed = True

    def note_counted(self, heard_us: Callable[[bytes], int]) -> None:
        """`heard_us` tells when a series last had a tick that was not rejected."""
        for name, rejections in self.by_name.items():
            if rejections.in_a_row and heard_us(name) >= rejections.latest_us:
                rejections.in_a_row = 0
                self.has_changed = True

    def current(self, now_us: int) -> dict[str, Rejections]:
        self.by_name = {name: each for name, each in self.by_name.items() if each.forget_us > now_us}
        return {name.decode(errors="replace"): each for name, each in self.by_name.items()}
