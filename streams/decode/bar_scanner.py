"""A compiled scanner that reads the bars topic's usual records straight from the fetched bytes.

It knows one spelling, that of `bars_topic.encode_bars`, and leaves every other record to msgspec.
`tests/streams/test_bar_scanner.py` compares the two on mutated input.
"""

import math

import msgspec
import numpy as np

from ...models.bars import Bars
from ...models.bars.tables import COUNT, FIRST_COVARIATE
from ...models.jit import inlined, kernel
from ...schemas.records import BARS_VERSION
from ..kafka.batches import END, START, Messages
from .decoder import distinct_names
from .scanner import (
    CLOSE_OBJECT,
    FAILED,
    MAX_ASCII,
    NULL,
    byte_at,
    read_iso,
    read_name,
    read_number,
    skip_quote,
    skip_string,
    starts_with,
    word_table,
)

UNREAD = -1
"""The series of a row whose record was not read."""
BACKFILLED, CORRECTED = 1, 2
"""Columns of a record's flags."""

_OPENING = np.frombuffer(b'{"version":%d,"series":' % BARS_VERSION, np.uint8)
_TIME = np.frombuffer(b',"time":"', np.uint8)
_END = np.frombuffer(b',"end":"', np.uint8)
_STEP = np.frombuffer(b',"step":', np.uint8)
_FLAGS = tuple(
    np.frombuffer(b',"%s":true' % name, np.uint8) for name in (b"closed_by_heartbeat", b"backfilled", b"corrected")
)
_TARGET_LABELS = [b',"count":', b',"mean":', b',"open":', b',"high":', b',"low":', b',"close":']
_MINUS = ord("-")
_WHOLE_SECONDS_BYTES = len("2018-03-01T06:00:00Z")
_MICROSECONDS_BYTES = len("2018-03-01T06:00:00.000001Z")


def scan_bars(messages: Messages, covariates: list[str]) -> tuple[list[str], Bars, np.ndarray]:
    """Returns the names of the series, and a bar and its flags for each message.

    A bar's series indexes the names, or is UNREAD.
    """
    labels = _TARGET_LABELS + [
        (b"," if column else b',"channels":{') + msgspec.json.encode(name) + b":"
        for column, name in enumerate(covariates)
    ]
    count = len(messages.spans)
    starts_us, ends_us = np.empty((2, count), np.int64)
    bars = Bars(np.full(count, UNREAD), starts_us, ends_us, np.empty((count, len(labels))))
    is_read = np.empty(count, bool)
    name_spans = np.empty((count, 2), np.int64)
    flags = np.zeros((count, len(_FLAGS)), bool)
    outputs = (is_read, name_spans, bars.start_us, bars.end_us, bars.values, flags)
    _scan(messages.array, messages.spans, word_table(labels), *outputs)
    names, _, bars.series[is_read] = distinct_names(messages.data, name_spans[is_read])
    return [name.decode(errors="replace") for name in names], bars, flags


@kernel
def _scan(
    data: np.ndarray,
    spans: np.ndarray,
    labels: np.ndarray,
    is_read: np.ndarray,
    name_spans: np.ndarray,
    starts_us: np.ndarray,
    ends_us: np.ndarray,
    values: np.ndarray,
    flags: np.ndarray,
) -> None:
    """`labels` has the text that comes before each column of `values`."""
    for row in range(len(spans)):
        end = spans[row, END]
        at = read_name(data, _skip(data, spans[row, START], end, _OPENING), end, name_spans[row])
        at, starts_us[row] = _read_time(data, _skip(data, at, end, _TIME), end)
        at, ends_us[row] = _read_time(data, _skip(data, at, end, _END), end)
        at = skip_string(data, _skip(data, at, end, _STEP), end, MAX_ASCII)
        for column in range(len(labels)):
            at = _skip(data, at, end, labels[column, 1 : 1 + labels[column, 0]])
            at, values[row, column] = _read_value(data, at, end, column == COUNT)
        if len(labels) > FIRST_COVARIATE:
            at = at + 1 if byte_at(data, at, end) == CLOSE_OBJECT else FAILED
        for column, flag in enumerate(_FLAGS):
            after = _skip(data, at, end, flag)
            flags[row, column] = after != FAILED
            at = max(at, after)
        is_read[row] = at + 1 == end and byte_at(data, at, end) == CLOSE_OBJECT


@inlined
def _skip(data: np.ndarray, at: int, end: int, word: np.ndarray) -> int:
    return at + len(word) if starts_with(data, at, end, word) else FAILED


@kernel
def _read_time(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """Reads a time in UTC, and the quote after it."""
    if at == FAILED:
        return FAILED, 0
    stop, time_us, _ = read_iso(data, at, end)
    is_usual = stop - at in (_WHOLE_SECONDS_BYTES, _MICROSECONDS_BYTES) and data[stop - 1] == ord("Z")
    return skip_quote(data, stop, end) if is_usual else FAILED, time_us


@inlined
def _read_value(data: np.ndarray, at: int, end: int, is_count: bool) -> tuple[int, float]:
    """Reads a count, or else a finite number that is not written as an integer, or null as NaN."""
    if not is_count and starts_with(data, at, end, NULL):
        return at + len(NULL), np.nan
    stop, number, integer = read_number(data, at, end)
    if stop == FAILED or is_count != (integer >= 0) or not math.isfinite(number):
        return FAILED, number
    return stop, -0.0 if number == 0 and data[at] == _MINUS and not is_count else number
