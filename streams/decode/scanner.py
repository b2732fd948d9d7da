"""JSON's strings and numbers, and times, read from bytes.

Each kernel reads from `at`, never as far as `end`, and returns where it stopped: REFUSED for what it is not sure of.
"""

from typing import Any

import numpy as np
from numba import types

from ...models.jit import inlined, kernel
from ...schemas.ticks import MAX_MAGNITUDE, MAX_MESSAGE_BYTES
from ...schemas.time import (
    COMPACT_MINUTE_YEARS,
    COMPACT_YEARS,
    DAY_US,
    EARLIEST_US,
    HOUR_MS,
    LATEST_US,
    MINUTE_US,
    SECOND_US,
)
from ..kafka.batches import END, KEY_END, KEY_START, START

REFUSED = -1
QUOTE, BACKSLASH, COMMA, COLON, PLUS, MINUS, DOT, ZERO, SPACE = b'"\\,:+-.0 '
OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY = b"{}[]"
_TAB, _NEWLINE, _RETURN, _E, _T, _Z = b"\t\n\reTZ"
_LOWER_CASE = 0x20

_EXACT_POWERS = np.array([float(10**power) for power in range(23)])
_MOST_WHOLE = (2**63 - 1) // 10 - 1  # room for one more digit
_MONTH_DAYS = np.array([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_FIRST_YEAR = COMPACT_YEARS.start
_END_YEAR = COMPACT_YEARS.stop
_FIRST_MINUTE_YEAR = COMPACT_MINUTE_YEARS.start
_END_MINUTE_YEAR = COMPACT_MINUTE_YEARS.stop
_NOT_SURE_US = 2**62  # far out of range, so that the schema reads the tick
_strtod: Any = types.ExternalFunction("strtod", types.float64(types.uintp, types.uintp))


@inlined
def byte_at(data: np.ndarray, at: int, end: int) -> int:
    """0, which is nowhere valid, when out of bounds or after a refusal."""
    return data[at] if 0 <= at < end else 0


@inlined
def skip_space(data: np.ndarray, at: int, end: int) -> int:
    while byte_at(data, at, end) in (SPACE, _NEWLINE, _TAB, _RETURN):
        at += 1
    return at


@inlined
def skip_string(data: np.ndarray, at: int, end: int, highest: int) -> int:
    """Past a string that has no escapes, and no byte above `highest`."""
    if byte_at(data, at, end) != QUOTE:
        return REFUSED
    while True:
        at += 1
        byte = byte_at(data, at, end)
        if byte == QUOTE:
            return at + 1
        if byte < SPACE or byte == BACKSLASH or byte > highest:
            return REFUSED


@inlined
def _digits(data: np.ndarray, at: int, end: int, whole: int) -> tuple[int, int]:
    """Appends one or more digits to `whole`, which stays at -1 once it would overflow."""
    first = at
    while ZERO <= byte_at(data, at, end) <= ZERO + 9:
        whole = whole * 10 + (data[at] - ZERO) if 0 <= whole <= _MOST_WHOLE else -1
        at += 1
    return at if at > first else REFUSED, whole


@inlined
def read_number(data: np.ndarray, at: int, end: int) -> tuple[int, float, int]:
    """The number, rounded correctly, and its exact size if it is written as an integer: otherwise -1."""
    start = at
    negative = byte_at(data, at, end) == MINUS
    first = at + negative
    at, whole = _digits(data, first, end, np.int64(0))
    if at == REFUSED or (at > first + 1 and data[first] == ZERO):
        return REFUSED, 0.0, -1
    integer_end = at
    decimals = 0
    if byte_at(data, at, end) == DOT:
        at, whole = _digits(data, at + 1, end, whole)
        decimals = at - integer_end - 1
    has_exponent = byte_at(data, at, end) | _LOWER_CASE == _E
    if has_exponent:
        at, _ = _digits(data, at + 1 + (byte_at(data, at + 1, end) in (PLUS, MINUS)), end, np.int64(0))
    if at == REFUSED or at >= end or at - start > 64:
        return REFUSED, 0.0, -1
    if 0 <= whole < 2**53 and decimals < len(_EXACT_POWERS) and not has_exponent:
        number = (-whole if negative else whole) / _EXACT_POWERS[decimals]  # both are exact, so this rounds once
    else:
        number = _strtod(data.ctypes.data + np.uintp(start), np.uintp(0))
    return at, number, whole if at == integer_end else -1


@inlined
def number_as_time(number: float, size: int) -> tuple[int, bool]:
    """For the results of `read_number`: microseconds, and whether they are of a local clock.

    As `schemas.times.compact_time` and `epoch_unit_us` have it. Far out of range if not sure.
    """
    if 1e9 <= number < 1e11 or 1e12 <= number < 1e13:  # the usual seconds and milliseconds
        return _epoch_us(number, size), False
    if 1e7 <= number < 1e8:
        return _compact_us(size * 10**9), True
    if _FIRST_MINUTE_YEAR * 1e8 <= number < _END_MINUTE_YEAR * 1e8:
        return _compact_us(size * 10**5) if size % HOUR_MS else _NOT_SURE_US, True
    if _FIRST_YEAR * 1e10 <= number < _END_YEAR * 1e10:
        return _compact_us(size * 1000), True
    if _FIRST_YEAR * 1e13 <= number <= _END_YEAR * 1e13:
        return _compact_us(size), True
    return _epoch_us(number, size), False


@kernel
def _compact_us(digits: int) -> int:
    """Reads YYYYMMDDhhmmss and three digits of milliseconds. Far out of range if they are not a valid time."""
    date, clock = divmod(digits, 10**9)
    year = date // 10**4
    time_us, is_valid = _civil_us(
        year, date // 100 % 100, date % 100, clock // 10**7, clock // 10**5 % 100, clock // 1000 % 100
    )
    return time_us + clock % 1000 * 1000 if is_valid and _FIRST_YEAR <= year < _END_YEAR else _NOT_SURE_US


@inlined
def _epoch_us(number: float, size: int) -> int:
    magnitude = abs(number)
    if size >= 0:
        whole = -size if number < 0 else size
        return whole // 1000 if size >= 10**17 else whole * (1 if size >= 10**14 else 1000 if size >= 10**11 else 10**6)
    return int(np.rint(number * (1e6 if magnitude < 1e11 else 1e3))) if magnitude < 1e14 else _NOT_SURE_US


@inlined
def _two_digits(data: np.ndarray, at: int) -> int:
    """Hugely negative if they are not."""
    tens = data[at] - ZERO
    ones = data[at + 1] - ZERO
    return tens * 10 + ones if 0 <= tens <= 9 and 0 <= ones <= 9 else -(10**6)


@inlined
def _days_since_epoch(year: int, month: int, day: int) -> int:
    """Counts in years that begin in March, so that the leap day comes last."""
    year, month = (year - 1, month + 9) if month < 3 else (year, month - 3)
    return 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 + day - 719_469


@inlined
def _civil_us(year: int, month: int, day: int, hour: int, minute: int, second: int) -> tuple[int, bool]:
    """The microseconds since 1970 on the same clock, and whether there is such a date and time."""
    is_leap_month = month == 2 and year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    is_date = year > 0 and 1 <= month <= 12 and 1 <= day <= _MONTH_DAYS[month] + is_leap_month
    is_clock = 0 <= hour < 24 and 0 <= minute < 60 and 0 <= second < 60
    time_us = _days_since_epoch(year, month, day) * DAY_US + (hour * 60 + minute) * MINUTE_US + second * SECOND_US
    return time_us, is_date and is_clock


@inlined
def read_iso(data: np.ndarray, at: int, end: int) -> tuple[int, int, bool]:
    """`2018-03-01T06:00:00`, with any fraction and zone: its microseconds, and whether they are of a local clock."""
    if at + 19 >= end or data[at + 4] != MINUS or data[at + 7] != MINUS or data[at + 10] not in (_T, SPACE):
        return REFUSED, 0, False
    year = _two_digits(data, at) * 100 + _two_digits(data, at + 2)
    month = _two_digits(data, at + 5)
    day = _two_digits(data, at + 8)
    hour = _two_digits(data, at + 11)
    minute = _two_digits(data, at + 14)
    second = _two_digits(data, at + 17)
    time_us, is_valid = _civil_us(year, month, day, hour, minute, second)
    if not (is_valid and data[at + 13] == COLON and data[at + 16] == COLON):
        return REFUSED, 0, False
    at += 19
    if data[at] == DOT:
        first = at + 1
        at, fraction = _digits(data, first, end, np.int64(0))
        if at == REFUSED or at - first > 9:
            return REFUSED, 0, False
        time_us += fraction * np.int64(_EXACT_POWERS[9 - (at - first)]) // 1000
    zone = byte_at(data, at, end)
    if zone in (PLUS, MINUS) and at + 6 < end and data[at + 3] == COLON:
        hours = _two_digits(data, at + 1)
        minutes = _two_digits(data, at + 4)
        offset_us = (hours * 60 + minutes) * (MINUTE_US if zone == PLUS else -MINUTE_US)
        return at + 6 if 0 <= hours < 24 and 0 <= minutes < 60 else REFUSED, time_us - offset_us, False
    return at + (zone == _Z), time_us, zone != _Z


# MERGED streams/decoding/scanner.py: Reads flat JSON ticks straight from the fetched bytes. It accepts nothing that the schema would read otherwise.

UNREAD, ZONED, LOCAL = range(3)
"""What became of a tick: it is left to the schema, or its time is an instant, or one of the local clock."""

_FIELDS = ("time", "series", "event", "heartbeat", "copied", "value")
_TIME = 0
_SERIES = 1
_VALUE = 5
_UNKNOWN = -1
_ASCII = 0x7F
_ANY_BYTE = 0xFF
_NULL, _TRUE, _FALSE = (np.frombuffer(word, np.uint8) for word in (b"null", b"true", b"false"))
_NAN, _QUOTED_NAN, _EMPTY = (np.frombuffer(word, np.uint8) for word in (b"NaN", b'"NaN"', b'""'))


def field_table(covariates: list[str]) -> np.ndarray:
    """A row for each field that means something: its name's length, then its bytes."""
    names = [name.encode() for name in (*_FIELDS, *covariates)]
    width = max(map(len, names))
    return np.array([[len(name), *name.ljust(width)] for name in names], np.int64)


@kernel
def scan(
    data: np.ndarray,
    spans: np.ndarray,
    fields: np.ndarray,
    status: np.ndarray,
    names: np.ndarray,
    times: np.ndarray,
    values: np.ndarray,
) -> None:
    """Fills in each tick's status and, if it was read, where its series' name lies, its time and its values."""
    for tick in range(len(spans)):
        names[tick, 0] = spans[tick, KEY_START]
        names[tick, 1] = spans[tick, KEY_END]
        for channel in range(values.shape[1]):
            values[tick, channel] = np.nan
        status[tick], times[tick] = _read(data, spans[tick, START], spans[tick, END], fields, names[tick], values[tick])


@inlined
def _read(
    data: np.ndarray, at: int, end: int, fields: np.ndarray, name: np.ndarray, values: np.ndarray
) -> tuple[int, int]:
    if end - at > MAX_MESSAGE_BYTES:
        return UNREAD, 0
    at = skip_space(data, at, end)
    expected = OPEN_OBJECT
    seen = 0
    time_us = LATEST_US + 1
    is_local = False
    has_value = False
    while byte_at(data, at, end) == expected:
        key = skip_space(data, at + 1, end)
        at = skip_string(data, key, end, _ASCII)
        field = _field(data, key + 1, at - 1, fields)
        at = skip_space(data, at, end)
        if byte_at(data, at, end) != COLON or (field != _UNKNOWN and seen >> field & 1):
            return UNREAD, 0
        at = skip_space(data, at + 1, end)
        if field == _UNKNOWN:
            at = _skip_scalar(data, at, end)
        elif field == _TIME:
            at, time_us, is_local = _read_time(data, at, end)
        elif field == _SERIES:
            name[0] = at + 1
            at = skip_string(data, at, end, _ANY_BYTE)
            name[1] = at - 1
            at = at if name[1] > name[0] else REFUSED
        elif field >= _VALUE:
            stop, values[field - _VALUE] = _read_value(data, at, end)
            if stop == REFUSED and field > _VALUE:
                stop = _skip_missing(data, at, end)
                values[field - _VALUE] = np.nan
            at = stop
            has_value |= not np.isnan(values[field - _VALUE])
        else:
            return UNREAD, 0
        seen |= 0 if field == _UNKNOWN else 1 << field
        at = skip_space(data, at, end)
        expected = COMMA
    is_whole = byte_at(data, at, end) == CLOSE_OBJECT and skip_space(data, at + 1, end) == end
    if is_whole and has_value and EARLIEST_US <= time_us <= LATEST_US:
        return LOCAL if is_local else ZONED, time_us
    return UNREAD, 0


@inlined
def _field(data: np.ndarray, start: int, end: int, fields: np.ndarray) -> int:
    for field in range(len(fields)):
        if fields[field, 0] == end - start and _starts_with(data, start, end, fields[field, 1 : 1 + end - start]):
            return field
    return _UNKNOWN


@inlined
def _starts_with(data: np.ndarray, at: int, end: int, word: np.ndarray) -> bool:
    index = 0
    while index < len(word) and byte_at(data, at + index, end) == word[index]:
        index += 1
    return index == len(word)


@inlined
def _read_time(data: np.ndarray, at: int, end: int) -> tuple[int, int, bool]:
    quoted = byte_at(data, at, end) == QUOTE
    stop, time_us, is_local = read_iso(data, at + 1, end) if quoted else (REFUSED, 0, False)
    if stop == REFUSED:
        stop, number, size = read_number(data, at + quoted, end)
        time_us, is_local = number_as_time(number, size)
    return _past_quote(data, stop, end) if quoted else stop, time_us, is_local


@inlined
def _read_value(data: np.ndarray, at: int, end: int) -> tuple[int, float]:
    if _starts_with(data, at, end, _NULL):
        return at + len(_NULL), np.nan
    quoted = byte_at(data, at, end) == QUOTE
    at, number, _ = read_number(data, at + quoted, end)
    if abs(number) > MAX_MAGNITUDE:
        return REFUSED, number
    return _past_quote(data, at, end) if quoted else at, number


@inlined
def _past_quote(data: np.ndarray, at: int, end: int) -> int:
    return at + 1 if byte_at(data, at, end) == QUOTE else REFUSED


@kernel
def _skip_missing(data: np.ndarray, at: int, end: int) -> int:
    """Past the usual spellings of a covariate that has no value."""
    for word in (_NAN, _QUOTED_NAN, _EMPTY):
        if _starts_with(data, at, end, word):
            return at + len(word)
    return REFUSED


@kernel
def _skip_scalar(data: np.ndarray, at: int, end: int) -> int:
    if byte_at(data, at, end) == QUOTE:
        return skip_string(data, at, end, _ASCII)
    if _starts_with(data, at, end, _NULL) or _starts_with(data, at, end, _TRUE):
        return at + 4
    if _starts_with(data, at, end, _NAN):
        return at + 3
    return at + 5 if _starts_with(data, at, end, _FALSE) else read_number(data, at, end)[0]
