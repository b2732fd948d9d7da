"""The rejects topic: a tick's original bytes, with `version`, `reason`, `detail` and `source` in headers."""

from enum import StrEnum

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
