"""Turns the messages of a fetch into columns of ticks, with a reason for each tick that cannot be used."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError

from ...models.bars.grid import clock_changes
from ...models.jit import compiled, inlined, kernel
from ...models.known.log import ALWAYS
from ...schemas.errors import first_error
from ...schemas.settings import Feed
from ...schemas.ticks import (
    DEFAULT_SERIES,
    MAX_ARRAY_TICKS,
    MAX_MESSAGE_BYTES,
    MAX_NAME_BYTES,
    NO_VALUE,
    KnownTick,
    RejectReason,
    Tick,
    field_time_us,
    tick_model,
)
from ...schemas.time import YEAR_US
from ..kafka.batches import END, KEY_END, KEY_START, OFFSET, SPAN_COLUMNS, START, Messages
from .scanner import (
    BACKSLASH,
    CLOSE_ARRAY,
    CLOSE_OBJECT,
    COMMA,
    LOCAL,
    NAME_END,
    NAME_START,
    OPEN_ARRAY,
    OPEN_OBJECT,
    QUOTE,
    UNREAD,
    byte_at,
    field_table,
    scan,
    skip_space,
)

log = logging.getLogger(__name__)

# Local times beyond these go to the schema. They are well within the years that `clock_changes` covers.
_EARLIEST_LOCAL_US = -100 * YEAR_US
_LATEST_LOCAL_US = 200 * YEAR_US
_KNOWN_FIELD = re.compile(rb'"known"\s*:')
_REASON_BY_FIELD = {
    "time": RejectReason.BAD_TIME,
    "issued": RejectReason.BAD_TIME,
    "series": RejectReason.BAD_NAME,
    "event": RejectReason.BAD_NAME,
}

_MAX_JOINED_BYTES = 64 << 10  # too few to hold MAX_ARRAY_TICKS
_JOINED_GROUP, _JOINED_START, _JOINED_END = range(3)

_MURMUR_SEED = 0x9747B28C
_MURMUR_MULTIPLIER = 0x5BD1E995
_UINT32_MASK = 0xFFFFFFFF
_NAME_HASH = 2  # the column after NAME_START and NAME_END


class InvalidTick(Exception):
    """Why a tick or a message must be rejected."""

    def __init__(self, reason: RejectReason, detail: str) -> None:
        self.reason = reason
        self.detail = detail


class DecodedEvent(NamedTuple):
    """An event among the ticks."""

    name: str
    copied: bool
    """Whether it has already been copied to every partition."""


class DecodedKnown(NamedTuple):
    """Known values among the ticks."""

    values: dict[str, float]
    """By name. NaN withdraws a value."""
    issued_us: int
    copied: bool


@dataclass
class DecodedTicks:
    """The ticks of one fetch as columns, in the order of the log. The row of a rejected tick means nothing."""

    raw: Messages
    """Each tick's own bytes: a whole message, or one element of an array."""
    names: list[bytes]
    """The distinct names of series, not yet checked."""
    hashes: np.ndarray
    """The `name_hash` of each of `names`."""
    series: np.ndarray
    """Each tick's index in `names`."""
    time_us: np.ndarray
    values: np.ndarray
    """(ticks, channels). All NaN for a heartbeat, an event or known values."""
    events: dict[int, DecodedEvent] = field(default_factory=dict)
    """The rows that are events."""
    known: dict[int, DecodedKnown] = field(default_factory=dict)
    """The rows that are known values."""
    rejected: dict[int, tuple[RejectReason, str]] = field(default_factory=dict)
    """The rows that are rejected, each with its reason and detail."""
    stopped_at: int | None = None
    """The offset to go on from, if the messages were not all decoded."""

    def index_of(self, name: bytes) -> int:
        """Returns a name's index in `names`, adding it if it is new. The caller must then extend `hashes`."""
        index = self._indexes.setdefault(name, len(self.names))
        if index == len(self.names):
            self.names.append(name)
        return index

    @cached_property
    def _indexes(self) -> dict[bytes, int]:
        return {name: index for index, name in enumerate(self.names)}


class TickDecoder:
    """Decodes messages with the compiled scanner, and with the schema whatever the scanner leaves unread.

    >>> text = b'[{"time": 60, "value": 1.5}, {"time": "soon", "value": 2}]'
    >>> decoded = TickDecoder(Feed()).decode(Messages(text, np.array([[0, -1, -1, 0, len(text)]])))
    >>> decoded.names[decoded.series[0]], int(decoded.time_us[0]), decoded.values[0].tolist()
    (b'default', 60000000, [1.5])
    >>> {row: reason.value for row, (reason, detail) in decoded.rejected.items()}
    {1: 'bad_time'}
    """

    def __init__(self, feed: Feed) -> None:
        self._model = tick_model(feed)
        self._zone = feed.timezone
        self._fields = field_table([channel.name for channel in feed.channels])
        self._channels = 1 + len(feed.channels)
        self._warned_of: set[str] = set()
        changes_us, self._utc_offsets_us = clock_changes(feed.timezone)
        # A local time that is repeated or skipped takes the offset from before the change.
        self._local_changes_us = changes_us + np.maximum(self._utc_offsets_us[:-1], self._utc_offsets_us[1:])

    def decode(self, messages: Messages, max_slow_ticks: int | None = None) -> DecodedTicks:
        """Decodes messages. Once over `max_slow_ticks` have needed the schema, it stops at the end of that message."""
        raw = Messages(messages.data, _split_arrays(messages.array, messages.spans))
        count = len(raw.spans)
        status = np.empty(count, np.uint8)
        name_spans = np.empty((count, 2), np.int64)
        time_us = np.empty(count, np.int64)
        values = np.empty((count, self._channels))
        scan(raw.array, raw.spans, self._fields, status, name_spans, time_us, values)
        self._local_times_to_utc(time_us, status)

        unread = np.flatnonzero(status == UNREAD)
        if max_slow_ticks and len(unread) > max_slow_ticks:
            stop_offset = int(raw.spans[unread[max_slow_ticks], OFFSET]) + 1
            if stop_offset <= messages.spans[-1, OFFSET]:
                earlier = Messages(messages.data, messages.spans[messages.spans[:, OFFSET] < stop_offset])
                return replace(self.decode(earlier), stopped_at=stop_offset)

        name_spans[unread] = 0
        names, hashes, series = distinct_names(raw.data, name_spans)
        decoded = DecodedTicks(raw, names, hashes, series, time_us, values)
        if b"" in names:
            series[series == names.index(b"")] = decoded.index_of(DEFAULT_SERIES.encode())
        if len(unread):
            self._decode_with_schema(decoded, unread)
        added_names = names[len(hashes) :]
        decoded.hashes = np.concatenate([hashes, np.fromiter(map(name_hash, added_names), np.int64)])
        return decoded

    def validate(self, text: bytes) -> tuple[Tick, int]:
        """Reads one tick with the schema alone, and returns it with its time in microseconds. Raises InvalidTick."""
        if len(text) > MAX_MESSAGE_BYTES:
            raise InvalidTick(RejectReason.TOO_LARGE, f"a message may have at most {MAX_MESSAGE_BYTES:,} bytes")
        if text.lstrip().startswith(b"[") and text.count(b",") >= MAX_ARRAY_TICKS and text.rstrip().endswith(b"]"):
            raise InvalidTick(RejectReason.TOO_LARGE, f"an array may hold at most {MAX_ARRAY_TICKS:,} ticks")
        unusable_covariates: list[str] = []
        try:
            tick = self._model.model_validate_json(text, context=unusable_covariates)
        except ValidationError as error:
            raise _as_invalid_tick(error) from None
        for name in unusable_covariates:
            if name not in self._warned_of:
                self._warned_of.add(name)
                channel = self._model.model_fields[name].alias
                log.warning(f"The covariate {channel!r} is not a finite number in some ticks. It is missing in those.")
        if len((tick.event or "").encode()) > MAX_NAME_BYTES:
            raise InvalidTick(RejectReason.BAD_NAME, f"event: a name may have at most {MAX_NAME_BYTES} bytes")
        try:
            return tick, tick.time_us(self._zone)
        except ValueError as error:
            raise InvalidTick(RejectReason.BAD_TIME, f"time: {error}") from None

    def _validate_either(self, text: bytes) -> tuple[Tick | KnownTick, int]:
        """Like `validate`, but reads a message that has no value as known values. In a tick, `known` is any field."""
        if not _KNOWN_FIELD.search(text):
            return self.validate(text)
        try:
            tick_and_time = self.validate(text)
        except InvalidTick as error:
            if error.detail != NO_VALUE:
                raise
        else:
            if "known" not in self._warned_of:
                self._warned_of.add("known")
                log.warning("The field `known` of a tick is ignored. Known values go in a message of their own.")
            return tick_and_time
        try:
            known = KnownTick.model_validate_json(text)
        except ValidationError as error:
            raise _as_invalid_tick(error) from None
        return known, self._field_time_us("time", known.time)

    def _decode_known(self, tick: KnownTick) -> DecodedKnown:
        values = {name: np.nan if value is None else float(value) for name, value in tick.known.items()}
        issued_us = ALWAYS if tick.issued is None else self._field_time_us("issued", tick.issued)
        return DecodedKnown(values, issued_us, tick.copied)

    def _field_time_us(self, name: str, time: float | str) -> int:
        try:
            return field_time_us(time, self._zone)
        except ValueError as error:
            raise InvalidTick(RejectReason.BAD_TIME, f"{name}: {error}") from None

    def _local_times_to_utc(self, time_us: np.ndarray, status: np.ndarray) -> None:
        if self._zone == "UTC":
            return
        rows = np.flatnonzero(status == LOCAL)
        time_us[rows] -= self._utc_offsets_us[np.searchsorted(self._local_changes_us, time_us[rows], side="right")]
        is_too_distant = (time_us[rows] < _EARLIEST_LOCAL_US) | (time_us[rows] > _LATEST_LOCAL_US)
        status[rows[is_too_distant]] = UNREAD

    def _decode_with_schema(self, decoded: DecodedTicks, rows: np.ndarray) -> None:
        raw = Messages(decoded.raw.data, decoded.raw.spans[rows])
        for row, (key, text) in zip(rows.tolist(), raw.items(), strict=True):
            try:
                tick, decoded.time_us[row] = self._validate_either(text)
                if isinstance(tick, KnownTick):
                    decoded.known[row] = self._decode_known(tick)
            except InvalidTick as error:
                decoded.rejected[row] = (error.reason, error.detail)
                continue
            name = (key or DEFAULT_SERIES.encode()) if tick.series is None else str(tick.series).encode()
            decoded.series[row] = decoded.index_of(name)
            if isinstance(tick, KnownTick):
                decoded.values[row] = np.nan
                continue
            decoded.values[row] = tick.values
            if tick.event is not None:
                decoded.events[row] = DecodedEvent(tick.event, tick.copied)


def _as_invalid_tick(error: ValidationError) -> InvalidTick:
    first = error.errors(include_url=False, include_input=False)[0]
    field_name = str(first["loc"][0]) if first["loc"] else ""
    is_json_object = field_name or first["type"] == "value_error"
    reason = _REASON_BY_FIELD.get(field_name, RejectReason.BAD_VALUE) if is_json_object else RejectReason.MALFORMED
    return InvalidTick(reason, first_error(error, field_name))


# Messages that are arrays of ticks


@compiled
def _split_arrays(data: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Returns a span for each tick, so that a bad element spoils no other. A broken or overlong array stays whole."""
    tick_spans = np.empty((len(spans) + MAX_ARRAY_TICKS, SPAN_COLUMNS), np.int64)
    count = 0
    for message in range(len(spans)):
        if count + MAX_ARRAY_TICKS > len(tick_spans):
            tick_spans = np.concatenate((tick_spans, tick_spans))
        count = _split_message(data, spans[message], tick_spans, count)
    return tick_spans[:count]


@inlined
def _split_message(data: np.ndarray, span: np.ndarray, tick_spans: np.ndarray, first: int) -> int:
    """Fills `tick_spans` from row `first` on with one message's ticks, and returns the next free row."""
    end = span[END]
    row = first
    at = skip_space(data, span[START], end)
    if byte_at(data, at, end) == OPEN_ARRAY and end - span[START] <= MAX_MESSAGE_BYTES:
        at = skip_space(data, at + 1, end)
        while byte_at(data, at, end) != CLOSE_ARRAY and at < end and row - first < MAX_ARRAY_TICKS:
            is_at_comma = row > first
            start = skip_space(data, at + is_at_comma, end)
            at = _element_end(data, start, end)
            _set_tick_span(tick_spans[row], span, start, at)
            row += 1
        if byte_at(data, at, end) == CLOSE_ARRAY and skip_space(data, at + 1, end) == end:
            return row
    _set_tick_span(tick_spans[first], span, span[START], end)
    return first + 1


@inlined
def _set_tick_span(tick_span: np.ndarray, message: np.ndarray, start: int, end: int) -> None:
    tick_span[OFFSET] = message[OFFSET]
    tick_span[KEY_START] = message[KEY_START]
    tick_span[KEY_END] = message[KEY_END]
    tick_span[START] = start
    tick_span[END] = end


@inlined
def _element_end(data: np.ndarray, at: int, end: int) -> int:
    """Returns the position of the next comma or closing bracket that is in no string and no nested value."""
    depth = 0
    while at < end:
        byte = data[at]
        if byte == QUOTE:
            at += 1
            while at < end and data[at] != QUOTE:
                at += 2 if data[at] == BACKSLASH else 1
        elif depth <= 0 and byte in (COMMA, CLOSE_ARRAY):
            return at
        else:
            depth += (byte in (OPEN_OBJECT, OPEN_ARRAY)) - (byte in (CLOSE_OBJECT, CLOSE_ARRAY))
        at += 1
    return end


def join_into_arrays(data: np.ndarray, spans: np.ndarray, groups: np.ndarray) -> list[tuple[int, bytes]]:
    """Joins the ticks of each group into few JSON arrays, keeping their order. Returns each message with its group."""
    order = np.argsort(groups.astype(np.min_scalar_type(groups.max())), kind="stable")  # narrow types sort by radix
    buffer = np.empty((spans[:, END] - spans[:, START] + 2).sum(), np.uint8)
    messages = np.empty((len(spans), 3), np.int64)
    count = _join(data, spans, groups, order, buffer, messages)
    joined = buffer.tobytes()
    return [(group, joined[start:end]) for group, start, end in zip(*messages[:count].T.tolist(), strict=True)]


@kernel
def _join(
    data: np.ndarray, spans: np.ndarray, groups: np.ndarray, order: np.ndarray, buffer: np.ndarray, messages: np.ndarray
) -> int:
    """Writes the arrays to `buffer`, and each one's group and bounds to `messages`. Returns how many there are."""
    at = 0
    count = 0
    index = 0
    while index < len(order):
        group = groups[order[index]]
        start = at
        first = index
        while index < len(order) and groups[order[index]] == group:
            tick = data[spans[order[index], START] : spans[order[index], END]]
            if index > first and at - start + len(tick) > _MAX_JOINED_BYTES:
                break
            buffer[at] = COMMA
            target = buffer[at + 1 :]
            for position in range(len(tick)):
                target[position] = tick[position]
            at += 1 + len(tick)
            index += 1
        buffer[start] = OPEN_ARRAY  # in place of the first comma
        buffer[at] = CLOSE_ARRAY
        at += 1
        is_alone = index == first + 1  # it then goes without brackets, which might take it over MAX_MESSAGE_BYTES
        messages[count, _JOINED_GROUP] = group
        messages[count, _JOINED_START] = start + is_alone
        messages[count, _JOINED_END] = at - is_alone
        count += 1
    return count


# The names of series


def name_hash(name: bytes) -> int:
    """Returns the hash whose remainder by the number of partitions is the series' home partition."""
    return _murmur2(np.frombuffer(name, np.uint8))


def join_messages(fetches: Sequence[Messages]) -> Messages:
    """Returns the messages of several fetches as one, without timestamps, so that work on each key is done once."""
    spans = [np.empty((0, END + 1), np.int64)]
    size = 0
    for messages in fetches:
        spans.append(messages.spans.copy())
        places = spans[-1][:, KEY_START:]
        places += size * (places >= 0)  # a null key has no place
        size += len(messages.data)
    return Messages(b"".join(messages.data for messages in fetches), np.concatenate(spans))


def distinct_keys(messages: Messages) -> tuple[list[bytes], np.ndarray]:
    """Returns the distinct keys, with null as empty bytes, and each message's index among them."""
    keys, _, indexes = distinct_names(messages.data, np.maximum(messages.spans[:, KEY_START : KEY_END + 1], 0))
    return keys, indexes


def with_keys(messages: Messages, is_wanted: Callable[[bytes], object]) -> Messages:
    """Returns the messages whose keys are wanted. It asks once about each key."""
    keys, indexes = distinct_keys(messages)
    return messages.take(np.fromiter(map(is_wanted, keys), bool, len(keys))[indexes])


def distinct_names(data: bytes, name_spans: np.ndarray) -> tuple[list[bytes], np.ndarray, np.ndarray]:
    """Returns the distinct names, their hashes, and each span's index among them, without an object for each span."""
    slots = np.full(1 << (2 * len(name_spans)).bit_length(), -1, np.int32)
    distinct = np.empty((len(name_spans), 3), np.int64)
    indexes = np.empty(len(name_spans), np.int64)
    count = _intern_names(np.frombuffer(data, np.uint8), name_spans, slots, distinct, indexes)
    starts, ends, hashes = distinct[:count].T
    names = [data[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
    return names, hashes, indexes


@kernel
def _intern_names(
    data: np.ndarray, name_spans: np.ndarray, slots: np.ndarray, distinct: np.ndarray, indexes: np.ndarray
) -> int:
    """Fills `distinct` and `indexes`, with `slots` as a hash table of linear probing. Returns the number of names."""
    count = 0
    mask = len(slots) - 1
    for row in range(len(name_spans)):
        name = data[name_spans[row, NAME_START] : name_spans[row, NAME_END]]
        hashed = _murmur2(name)
        slot = (hashed >> 10) & mask  # one partition's names share their lowest bits
        while slots[slot] >= 0:
            known = distinct[slots[slot]]
            if _are_equal(name, data[known[NAME_START] : known[NAME_END]]):
                break
            slot = (slot + 1) & mask
        if slots[slot] < 0:
            slots[slot] = count
            distinct[count, NAME_START] = name_spans[row, NAME_START]
            distinct[count, NAME_END] = name_spans[row, NAME_END]
            distinct[count, _NAME_HASH] = hashed
            count += 1
        indexes[row] = slots[slot]
    return count


@inlined
def _are_equal(one: np.ndarray, other: np.ndarray) -> bool:
    index = 0
    while index < len(one) == len(other) and one[index] == other[index]:
        index += 1
    return index == len(one) == len(other)


@inlined
def _murmur2(name: np.ndarray) -> int:
    """Appleby's MurmurHash2, with the seed of Kafka's partitioner and without the sign bit."""
    tail_start = len(name) & ~3
    mixed = np.int64(_MURMUR_SEED ^ len(name))
    for at in range(0, tail_start, 4):
        word = np.int64(name[at] | name[at + 1] << 8 | name[at + 2] << 16 | name[at + 3] << 24)
        word = (word * _MURMUR_MULTIPLIER) & _UINT32_MASK
        word = (word ^ (word >> 24)) * _MURMUR_MULTIPLIER
        mixed = ((mixed * _MURMUR_MULTIPLIER) ^ word) & _UINT32_MASK
    if len(name) > tail_start:
        for at in range(tail_start, len(name)):
            mixed ^= np.int64(name[at]) << (8 * (at - tail_start))
        mixed = (mixed * _MURMUR_MULTIPLIER) & _UINT32_MASK
    mixed = ((mixed ^ (mixed >> 13)) * _MURMUR_MULTIPLIER) & _UINT32_MASK
    return int((mixed ^ (mixed >> 15)) & 0x7FFFFFFF)
