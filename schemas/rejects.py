"""The rejects topic: a tick's original bytes, with `version`, `reason`, `detail` and `source` in headers."""

from enum import StrEnum

from .ticks import MAX_NAME_BYTES

REJECTS_VERSION = 1
MAX_REJECT_BYTES = 512 << 10


class RejectReason(StrEnum):
    MALFORMED = "malformed"
    BAD_TIME = "bad_time"
    BAD_VALUE = "bad_value"
    BAD_NAME = "bad_name"
    TOO_LARGE = "too_large"
    UNKEYED = "unkeyed"
    TOO_MANY_SERIES = "too_many_series"
    TOO_MANY_EVENTS = "too_many_events"
    LATE = "late"
    FAR_AHEAD = "far_ahead"


def reject_record(
    key: bytes, tick: bytes, reason: RejectReason, detail: str, source: str
) -> tuple[bytes | None, bytes, list[tuple[str, bytes]]]:
    """Its key, value and headers. `source` is topic/partition/offset."""
    headers = {"version": REJECTS_VERSION, "reason": reason, "detail": detail, "source": source}
    spelled = [(name, str(value).encode()) for name, value in headers.items()]
    return key[:MAX_NAME_BYTES] or None, tick[:MAX_REJECT_BYTES], spelled
