"""A compiled scanner that reads flat JSON ticks straight from the fetched bytes.

It accepts only what the schema would read in the same way, and leaves anything that it is unsure of to the schema.
`tests/streams/test_decoding.py` compares the two on mutated input.

Why not a JSON library: decoding a tick into columns takes 0.07 µs with this scanner, 0.27 µs with msgspec, and 4.7 µs
with the pydantic schema (an ISO time and one value, on one core of an AMD EPYC).

Each reading function starts at `at`, stays short of `end`, and returns the position where it stopped, or FAILED.
FAILED may be passed on as a position: all that follows then fails too.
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

UNREAD, ZONED, LOCAL = range(3)
"""A tick's status: left for the schema, read with a time that is an instant, or read with a time of the local clock."""

NAME_START, NAME_END = range(2)
"""The columns that say where a series' name lies in the data."""

QUOTE, BACKSLASH, COMMA = b'"\\,'
OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY = b"{}[]"
_COLON, _PLUS, _MINUS, _DOT, _ZERO = b":+-.0"
_SPACE, _TAB, _NEWLINE, _RETURN = b" \t\n\r"
_E, _T, _Z = b"eTZ"
_LOWER_CASE_BIT = 0x20
MAX_ASCII = 0x7F
_MAX_BYTE = 0xFF

NULL = np.frombuffer(b"null", np.uint8)
_TRUE = np.frombuffer(b"true", np.uint8)
_FALSE = np.frombuffer(b"false", np.uint8)
_NAN = np.frombuffer(b"NaN", np.uint8)
_QUOTED_NAN = np.frombuffer(b'"NaN"', np.uint8)
_EMPTY_STRING = np.frombuffer(b'""', np.uint8)

FAILED = -1

# The rows of `field_table`. The covariates follow `value`, in the order of the channels.
_FIELDS = ("time", "series", "event", "heartbeat", "copied", "value")
_TIME = _FIELDS.index("time")
_SERIES = _FIELDS.index("series")
_VALUE = _FIELDS.index("value")
_UNKNOWN_FIELD = -1

_EXACT_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])
_MAX_BEFORE_DIGIT = (2**63 - 1) // 10 - 1  # an int64 that has room for one more digit
_MAX_NUMBER_BYTES = 64
_strtod: Any = types.ExternalFunction("strtod", types.float64(types.uintp, types.uintp))

_DAYS_IN_MONTH = np.array([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
# A kernel cannot read a global range, so these are the ranges' bounds.
_FIRST_YEAR = COMPACT_YEARS.start
_END_YEAR = COMPACT_YEARS.stop
_FIRST_MINUTE_YEAR = COMPACT_MINUTE_YEARS.start
_END_MINUTE_YEAR = COMPACT_MINUTE_YEARS.stop
_UNSURE_US = 2**62  # far out of range, so that the schema reads the tick


# Ticks


def field_table(covariates: list[str]) -> np.ndarray:
    """Returns the fields that `scan` knows."""
    return word_table([name.encode() for name in (*_FIELDS, *covariates)])


def word_table(words: list[bytes]) -> np.ndarray:
    """Returns words in a form that a kernel can take. Each row has the length of a word, and then its bytes."""
    width = max(map(len, words))
    return np.array([[len(word), *word.ljust(width)] for word in words], np.int64)


@kernel
def scan(
    data: np.ndarray,
    spans: np.ndarray,
    fields: np.ndarray,
    status: np.ndarray,
    name_spans: np.ndarray,
    times_us: np.ndarray,
    values: np.ndarray,
) -> None:
    """Fills in each tick's status and, unless that is UNREAD, where its series' name lies, its time and its values."""
    for tick in range(len(spans)):
        name_spans[tick, NAME_START] = spans[tick, KEY_START]
        name_spans[tick, NAME_END] = spans[tick, KEY_END]
        for channel in range(values.shape[1]):
            values[tick, channel] = np.nan
        status[tick], times_us[tick] = _read_tick(
            data, spans[tick, START], spans[tick, END], fields, name_spans[tick], values[tick]
        )


@inlined
def _read_tick(
    data: np.ndarray, at: int, end: int, fields: np.ndarray, name_span: np.ndarray, values: np.ndarray
) -> tuple[int, int]:
    """Returns one tick's status and time. Fills in its values, and `name_span` if it has a `series` field."""
    if end - at > MAX_MESSAGE_BYTES:
        return UNREAD, 0
    at = skip_space(data, at, end)
    separator = OPEN_OBJECT
    seen_bits = 0
    time_us = _UNSURE_US
    is_local = False
    has_value = False
    while byte_at(data, at, end) == separator:
        key_start = skip_space(data, at + 1, end)
        at = skip_string(data, key_start, end, MAX_ASCII)
        field = _find_field(data, key_start + 1, at - 1, fields)
        at = skip_space(data, at, end)
        is_repeated = field != _UNKNOWN_FIELD and (seen_bits >> field) & 1 == 1
        if byte_at(data, at, end) != _COLON or is_repeated:
            return UNREAD, 0
        at = skip_space(data, at + 1, end)

        if field == _UNKNOWN_FIELD:
            at = _skip_scalar(data, at, end)
        elif field == _TIME:
            at, time_us, is_local = _read_time(data, at, end)
        elif field == _SERIES:
            at = read_name(data, at, end, name_span)
        elif field >= _VALUE:
            stop, value = _read_value(data, at, end)
            if stop == FAILED and field > _VALUE:  # only a covariate may be missing
                stop = _skip_missing(data, at, end)
                value = np.nan
            at = stop
            values[field - _VALUE] = value
            has_value |= not np.isnan(value)
        else:  # an event or a heartbeat
            return UNREAD, 0

        if field != _UNKNOWN_FIELD:
            seen_bits |= 1 << field
        at = skip_space(data, at, end)
        separator = COMMA
    is_complete = byte_at(data, at, end) == CLOSE_OBJECT and skip_space(data, at + 1, end) == end
    if is_complete and has_value and EARLIEST_US <= time_us <= LATEST_US:
        return LOCAL if is_local else ZONED, time_us
    return UNREAD, 0


@inlined
def _find_field(data: np.ndarray, start: int, end: int, fields: np.ndarray) -> int:
    length = end - start
    for field in range(len(fields)):
        if fields[field, 0] == length and starts_with(data, start, end, fields[field, 1 : 1 + length]):
            return field
    return _UNKNOWN_FIELD


@inlined
def read_name(data: np.ndarray, at: int, end: int, name_span: np.ndarray) -> int:
    """Reads a string that is not empty, and stores where its text lies."""
    stop = skip_string(data, at, end, _MAX_BYTE)
    name_span[NAME_START] = at + 1
    name_span[NAME_END] = stop - 1
    return stop if name_span[NAME_END] > name_span[NAME_START] else FAILED


@inlined
def _read_time(data: np.ndarray, at: int, end: int) -> tuple[int, int, bool]:
    """Reads ISO 8601 or a number, which may be quoted. Also returns its microseconds, and whether they are local."""
    is_quoted = byte_at(data, at, end) == QUOTE
    stop, time_us, is_local = read_iso(data, at + 1, end) if is_quoted else (FAILED, 0, False)
    if stop == FAILED:
        stop, number, integer = read_number(data, at + is_quoted, end)
        time_us, is_local = _number_as_time(number, integer)
    if is_quoted:
        stop = skip_quote(data, stop, end)
    return stop, time_us, is_local


@inlined
def _read_value(data: np.ndarray, at: int, end: int) -> tuple[int, float]:
    """Reads a number, which may be quoted, or null as NaN."""
    if starts_with(data, at, end, NULL):
        return at + len(NULL), np.nan
    is_quoted = byte_at(data, at, end) == QUOTE
    at, number, _ = read_number(data, at + is_quoted, end)
    if abs(number) > MAX_MAGNITUDE:
        return FAILED, number
    if is_quoted:
        at = skip_quote(data, at, end)
    return at, number


@kernel
def _skip_missing(data: np.ndarray, at: int, end: int) -> int:
    """Skips the usual spellings of a covariate that has no value."""
    for word in (_NAN, _QUOTED_NAN, _EMPTY_STRING):
        if starts_with(data, at, end, word):
            return at + len(word)
    return FAILED


# JSON's literals


@inlined
def byte_at(data: np.ndarray, at: int, end: int) -> int:
    """Returns the byte at a position or, if that is FAILED or out of bounds, 0, which is nowhere valid in JSON."""
    return data[at] if 0 <= at < end else 0


@inlined
def skip_space(data: np.ndarray, at: int, end: int) -> int:
    """Returns the next position that is not white space."""
    while byte_at(data, at, end) in (_SPACE, _NEWLINE, _TAB, _RETURN):
        at += 1
    return at


@inlined
def starts_with(data: np.ndarray, at: int, end: int, word: np.ndarray) -> bool:
    index = 0
    while index < len(word) and byte_at(data, at + index, end) == word[index]:
        index += 1
    return index == len(word)


@inlined
def skip_quote(data: np.ndarray, at: int, end: int) -> int:
    return at + 1 if byte_at(data, at, end) == QUOTE else FAILED


@inlined
def skip_string(data: np.ndarray, at: int, end: int, max_byte: int) -> int:
    """Skips a string that has no escapes, and no byte above `max_byte`."""
    if byte_at(data, at, end) != QUOTE:
        return FAILED
    while True:
        at += 1
        byte = byte_at(data, at, end)
        if byte == QUOTE:
            return at + 1
        if byte < _SPACE or byte == BACKSLASH or byte > max_byte:
            return FAILED


@kernel
def _skip_scalar(data: np.ndarray, at: int, end: int) -> int:
    if byte_at(data, at, end) == QUOTE:
        return skip_string(data, at, end, MAX_ASCII)
    for word in (NULL, _TRUE, _FALSE, _NAN):
        if starts_with(data, at, end, word):
            return at + len(word)
    return read_number(data, at, end)[0]


@inlined
def _read_digits(data: np.ndarray, at: int, end: int, integer: int) -> tuple[int, int]:
    """Appends one or more digits to `integer`, which stays at -1 once it would overflow."""
    first = at
    while _ZERO <= byte_at(data, at, end) <= _ZERO + 9:
        integer = integer * 10 + (data[at] - _ZERO) if 0 <= integer <= _MAX_BEFORE_DIGIT else -1
        at += 1
    return at if at > first else FAILED, integer


@inlined
def read_number(data: np.ndarray, at: int, end: int) -> tuple[int, float, int]:
    """Reads a number, rounded correctly. Also returns its exact magnitude if it is written as an integer, else -1."""
    start = at
    is_negative = byte_at(data, at, end) == _MINUS
    first_digit = at + is_negative
    at, mantissa = _read_digits(data, first_digit, end, np.int64(0))
    has_leading_zero = at > first_digit + 1 and data[first_digit] == _ZERO
    if at == FAILED or has_leading_zero:
        return FAILED, 0.0, -1
    integer_end = at
    decimals = 0
    if byte_at(data, at, end) == _DOT:
        at, mantissa = _read_digits(data, at + 1, end, mantissa)
        decimals = at - integer_end - 1
    has_exponent = (byte_at(data, at, end) | _LOWER_CASE_BIT) == _E
    if has_exponent:
        has_sign = byte_at(data, at + 1, end) in (_PLUS, _MINUS)
        at, _ = _read_digits(data, at + 1 + has_sign, end, np.int64(0))
    if at == FAILED or at >= end or at - start > _MAX_NUMBER_BYTES:  # `strtod` needs a byte after the number
        return FAILED, 0.0, -1

    if 0 <= mantissa < 2**53 and decimals < len(_EXACT_POWERS_OF_TEN) and not has_exponent:
        # Clinger's fast path: both operands are exact, so the division rounds once.
        number = (-mantissa if is_negative else mantissa) / _EXACT_POWERS_OF_TEN[decimals]
    else:
        number = _strtod(data.ctypes.data + np.uintp(start), np.uintp(0))
    return at, number, mantissa if at == integer_end else -1


# Times


@inlined
def read_iso(data: np.ndarray, at: int, end: int) -> tuple[int, int, bool]:
    """Reads `2018-03-01T06:00:00`, with any fraction and zone. Also returns its µs, and whether they are local."""
    if at + 19 >= end or data[at + 4] != _MINUS or data[at + 7] != _MINUS or data[at + 10] not in (_T, _SPACE):
        return FAILED, 0, False
    year = _two_digits(data, at) * 100 + _two_digits(data, at + 2)
    month = _two_digits(data, at + 5)
    day = _two_digits(data, at + 8)
    hour = _two_digits(data, at + 11)
    minute = _two_digits(data, at + 14)
    second = _two_digits(data, at + 17)
    time_us, is_valid = _civil_to_us(year, month, day, hour, minute, second)
    if not (is_valid and data[at + 13] == _COLON and data[at + 16] == _COLON):
        return FAILED, 0, False
    at += 19

    if data[at] == _DOT:
        first_digit = at + 1
        at, fraction = _read_digits(data, first_digit, end, np.int64(0))
        digits = at - first_digit
        if at == FAILED or digits > 9:
            return FAILED, 0, False
        nanoseconds = fraction * np.int64(_EXACT_POWERS_OF_TEN[9 - digits])
        time_us += nanoseconds // 1000

    zone = byte_at(data, at, end)
    if zone in (_PLUS, _MINUS) and at + 6 < end and data[at + 3] == _COLON:
        hours = _two_digits(data, at + 1)
        minutes = _two_digits(data, at + 4)
        if not (0 <= hours < 24 and 0 <= minutes < 60):
            return FAILED, 0, False
        offset_us = (hours * 60 + minutes) * (MINUTE_US if zone == _PLUS else -MINUTE_US)
        return at + 6, time_us - offset_us, False
    is_utc = zone == _Z
    return at + is_utc, time_us, not is_utc


@inlined
def _two_digits(data: np.ndarray, at: int) -> int:
    """Returns the number that two digits spell, or a hugely negative one if they are not digits."""
    tens = data[at] - _ZERO
    ones = data[at + 1] - _ZERO
    return tens * 10 + ones if 0 <= tens <= 9 and 0 <= ones <= 9 else -(10**6)


@inlined
def _number_as_time(number: float, integer: int) -> tuple[int, bool]:
    """Converts a result of `read_number` to microseconds, and says whether they are local.

    It follows `schemas.time.compact_time` and `epoch_unit_us`, and returns a time that is out of range if unsure.
    """
    if 1e9 <= number < 1e11 or 1e12 <= number < 1e13:  # the usual epoch seconds and milliseconds
        return _epoch_to_us(number, integer), False
    if 1e7 <= number < 1e8:  # YYYYMMDD
        return _compact_to_us(integer * 10**9), True
    if _FIRST_MINUTE_YEAR * 1e8 <= number < _END_MINUTE_YEAR * 1e8:  # YYYYMMDDhhmm
        may_be_epoch_ms = integer % HOUR_MS == 0
        return _UNSURE_US if may_be_epoch_ms else _compact_to_us(integer * 10**5), True
    if _FIRST_YEAR * 1e10 <= number < _END_YEAR * 1e10:  # YYYYMMDDhhmmss
        return _compact_to_us(integer * 1000), True
    if _FIRST_YEAR * 1e13 <= number <= _END_YEAR * 1e13:  # the same with milliseconds
        return _compact_to_us(integer), True
    return _epoch_to_us(number, integer), False


@inlined
def _epoch_to_us(number: float, integer: int) -> int:
    """Converts epoch seconds, milliseconds, microseconds or nanoseconds, which it tells apart by their size."""
    if integer < 0:  # it has a fraction or an exponent
        if abs(number) >= 1e14:
            return _UNSURE_US
        unit_us = 1e6 if abs(number) < 1e11 else 1e3
        return int(np.rint(number * unit_us))
    signed = -integer if number < 0 else integer
    if integer >= 10**17:
        return signed // 1000
    if integer >= 10**14:
        return signed
    return signed * (1000 if integer >= 10**11 else SECOND_US)


@kernel
def _compact_to_us(digits: int) -> int:
    """Converts YYYYMMDDhhmmss with three more digits of milliseconds. Returns _UNSURE_US if there is no such time."""
    date, clock = divmod(digits, 10**9)
    year = date // 10**4
    month = date // 100 % 100
    day = date % 100
    hour = clock // 10**7
    minute = clock // 10**5 % 100
    second = clock // 1000 % 100
    time_us, is_valid = _civil_to_us(year, month, day, hour, minute, second)
    if is_valid and _FIRST_YEAR <= year < _END_YEAR:
        return time_us + clock % 1000 * 1000
    return _UNSURE_US


@inlined
def _civil_to_us(year: int, month: int, day: int, hour: int, minute: int, second: int) -> tuple[int, bool]:
    """Returns the microseconds since 1970 on the same clock, and whether there is such a date and time."""
    is_leap_month = month == 2 and year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    is_date = year > 0 and 1 <= month <= 12 and 1 <= day <= _DAYS_IN_MONTH[month] + is_leap_month
    is_clock = 0 <= hour < 24 and 0 <= minute < 60 and 0 <= second < 60
    time_us = _days_since_epoch(year, month, day) * DAY_US + (hour * 60 + minute) * MINUTE_US + second * SECOND_US
    return time_us, is_date and is_clock


@inlined
def _days_since_epoch(year: int, month: int, day: int) -> int:
    """Counts in years that begin in March, so that the leap day comes last, as Hinnant's `days_from_civil` does."""
    if month < 3:
        year -= 1
        month += 12
    day_of_year = (153 * (month - 3) + 2) // 5 + day
    return 365 * year + year // 4 - year // 100 + year // 400 + day_of_year - 719_469
