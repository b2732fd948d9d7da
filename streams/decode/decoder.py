"""The distinct series of a run, found without a Python object for each tick."""

import logging
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError

from ...models.bars.grid import clock_changes
from ...models.jit import compiled, inlined, kernel
from ...schemas.errors import first_error
from ...schemas.settings import Feed
from ...schemas.ticks import (
    DEFAULT_SERIES,
    MAX_ARRAY_TICKS,
    MAX_MESSAGE_BYTES,
    MAX_NAME_BYTES,
    RejectReason,
    Tick,
    tick_model,
)
from ...schemas.time import YEAR_US
from ..kafka.batches import END, KEY_END, KEY_START, OFFSET, START, Messages
from .scanner import (
    BACKSLASH,
    CLOSE_ARRAY,
    CLOSE_OBJECT,
    COMMA,
    LOCAL,
    OPEN_ARRAY,
    OPEN_OBJECT,
    QUOTE,
    UNREAD,
    byte_at,
    field_table,
    scan,
    skip_space,
)

_SEED = 0x9747B28C
_MULTIPLIER = 0x5BD1E995
_WORD = 0xFFFFFFFF


def distinct_names(data: bytes, spans: np.ndarray) -> tuple[list[bytes], np.ndarray, np.ndarray]:
    """The distinct names at these (start, end) spans, their hashes, and for each span its name's number."""
    table = np.full(1 << (2 * len(spans)).bit_length(), -1, np.int32)
    found = np.empty((len(spans), 3), np.int64)
    numbers = np.empty(len(spans), np.int64)
    starts, ends, hashes = found[: _intern(np.frombuffer(data, np.uint8), spans, table, found, numbers)].T
    return [data[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)], hashes, numbers


def name_hash(name: bytes) -> int:
    """Its remainder by the number of partitions is the series' home."""
    return _murmur2(np.frombuffer(name, np.uint8))


@inlined
def _murmur2(name: np.ndarray) -> int:
    """As Java's partitioner has it, without the sign bit."""
    whole = len(name) & ~3
    mixed = np.int64(_SEED ^ len(name))
    for at in range(0, whole, 4):
        word = np.int64(name[at] | name[at + 1] << 8 | name[at + 2] << 16 | name[at + 3] << 24) * _MULTIPLIER & _WORD
        mixed = (mixed * _MULTIPLIER ^ (word ^ word >> 24) * _MULTIPLIER) & _WORD
    if len(name) > whole:
        for at in range(whole, len(name)):
            mixed ^= np.int64(name[at]) << 8 * (at - whole)
        mixed = mixed * _MULTIPLIER & _WORD
    mixed = (mixed ^ mixed >> 13) * _MULTIPLIER & _WORD
    return int((mixed ^ mixed >> 15) & 0x7FFFFFFF)


@inlined
def _same(one: np.ndarray, other: np.ndarray) -> bool:
    index = 0
    while index < len(one) == len(other) and one[index] == other[index]:
        index += 1
    return index == len(one) == len(other)


@kernel
def _intern(data: np.ndarray, spans: np.ndarray, table: np.ndarray, found: np.ndarray, numbers: np.ndarray) -> int:
    count = 0
    mask = len(table) - 1
    for index in range(len(spans)):
        name = data[spans[index, 0] : spans[index, 1]]
        hashed = _murmur2(name)
        slot = hashed >> 10 & mask  # one partition's names share their lowest bits
        while table[slot] >= 0 and not _same(name, data[found[table[slot], 0] : found[table[slot], 1]]):
            slot = slot + 1 & mask
        if table[slot] < 0:
            table[slot] = count
            found[count, 0] = spans[index, 0]
            found[count, 1] = spans[index, 1]
            found[count, 2] = hashed
            count += 1
        numbers[index] = table[slot]
    return count


# MERGED streams/decoding/arrays.py: Messages that are arrays of ticks: taking them apart, and making them.

_BUNDLE_BYTES = 64 << 10  # too few for MAX_ARRAY_TICKS


@compiled
def split_arrays(data: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """A span for each element, so that a bad one spoils no other. An array that is broken or too long stays whole."""
    pieces = np.empty((len(spans) + MAX_ARRAY_TICKS, 5), np.int64)
    count = 0
    for message in range(len(spans)):
        if count + MAX_ARRAY_TICKS > len(pieces):
            pieces = np.concatenate((pieces, pieces))
        count = _split(data, spans[message], pieces, count)
    return pieces[:count]


@inlined
def _split(data: np.ndarray, span: np.ndarray, pieces: np.ndarray, first: int) -> int:
    end = span[END]
    count = first
    at = skip_space(data, span[START], end)
    if byte_at(data, at, end) == OPEN_ARRAY and end - span[START] <= MAX_MESSAGE_BYTES:
        at = skip_space(data, at + 1, end)
        while byte_at(data, at, end) != CLOSE_ARRAY and at < end and count - first < MAX_ARRAY_TICKS:
            start = skip_space(data, at + (count > first), end)
            at = _element_end(data, start, end)
            _set_piece(pieces[count], span, start, at)
            count += 1
        if byte_at(data, at, end) == CLOSE_ARRAY and skip_space(data, at + 1, end) == end:
            return count
    _set_piece(pieces[first], span, span[START], end)
    return first + 1


@inlined
def _set_piece(piece: np.ndarray, message: np.ndarray, start: int, end: int) -> None:
    piece[OFFSET] = message[OFFSET]
    piece[KEY_START] = message[KEY_START]
    piece[KEY_END] = message[KEY_END]
    piece[START] = start
    piece[END] = end


@inlined
def _element_end(data: np.ndarray, at: int, end: int) -> int:
    """The next comma or closing bracket that is in no string and no nested value."""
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
    """Joins the ticks of each group into few messages, in order. Returns each message with its group."""
    order = np.argsort(groups.astype(np.min_scalar_type(groups.max())), kind="stable")  # narrow types sort by radix
    joined = np.empty((spans[:, END] - spans[:, START] + 2).sum(), np.uint8)
    cuts = np.empty((len(spans), 3), np.int64)
    count = _join(data, spans, groups, order, joined, cuts)
    written = joined.tobytes()
    return [(group, written[start:end]) for group, start, end in zip(*cuts[:count].T.tolist(), strict=True)]


@kernel
def _join(
    data: np.ndarray, spans: np.ndarray, groups: np.ndarray, order: np.ndarray, joined: np.ndarray, cuts: np.ndarray
) -> int:
    at = count = index = 0
    while index < len(order):
        group = groups[order[index]]
        start = at
        first = index
        while index < len(order) and groups[order[index]] == group:
            tick = data[spans[order[index], START] : spans[order[index], END]]
            if index > first and at - start + len(tick) > _BUNDLE_BYTES:
                break
            joined[at], target = COMMA, joined[at + 1 :]
            for position in range(len(tick)):
                target[position] = tick[position]
            at = at + 1 + len(tick)
            index = index + 1
        joined[start] = OPEN_ARRAY
        joined[at] = CLOSE_ARRAY
        at += 1
        alone = index == first + 1  # it goes without brackets, which might take it over the limit
        cuts[count, 0] = group
        cuts[count, 1] = start + alone
        cuts[count, 2] = at - alone
        count += 1
    return count


# MERGED streams/decoding/decoder.py: A run of messages to columns, with a reason for each tick that cannot be used.

log = logging.getLogger(__name__)

_LISTED_CHANGES_US = (-100 * YEAR_US, 200 * YEAR_US)  # well within the years that `clock_changes` covers
_REASONS = {
    "time": RejectReason.BAD_TIME,
    "series": RejectReason.BAD_NAME,
    "event": RejectReason.BAD_NAME,
}


class InvalidTick(Exception):
    def __init__(self, reason: RejectReason, detail: str) -> None:
        self.reason = reason
        self.detail = detail


class DecodedEvent(NamedTuple):
    name: str
    copied: bool


@dataclass
class DecodedTicks:
    """Arrays have a row for each tick, in the order of the log. Those of a refused tick mean nothing."""

    pieces: Messages
    names: list[bytes]
    """Not yet checked."""
    hashes: np.ndarray
    """Of each name."""
    series: np.ndarray
    """Indexes `names`."""
    time_us: np.ndarray
    values: np.ndarray
    """All NaN for a heartbeat or an event."""
    events: dict[int, DecodedEvent] = field(default_factory=dict)
    refused: dict[int, tuple[RejectReason, str]] = field(default_factory=dict)
    stopped_at: int | None = None
    """The offset to go on from, if the messages were not all decoded."""

    def number_of(self, name: bytes) -> int:
        """Adds the name if it is new. `TickDecoder.decode` sees to its hash."""
        if self._numbers.setdefault(name, len(self.names)) == len(self.names):
            self.names.append(name)
        return self._numbers[name]

    @cached_property
    def _numbers(self) -> dict[bytes, int]:
        return {name: number for number, name in enumerate(self.names)}


class TickDecoder:
    def __init__(self, feed: Feed) -> None:
        self._model = tick_model(feed)
        self._zone = feed.timezone
        self._fields = field_table([channel.name for channel in feed.channels])
        self._channels = 1 + len(feed.channels)
        self._warned_of: set[str] = set()
        changes_us, self._offsets_us = clock_changes(feed.timezone)
        # A local time that is repeated or skipped takes the offset from before the change.
        self._local_changes_us = changes_us + np.maximum(self._offsets_us[:-1], self._offsets_us[1:])

    def decode(self, messages: Messages, most_slow: int | None = None) -> DecodedTicks:
        """Stops at the end of a message, once more than `most_slow` ticks have needed the schema."""
        pieces = Messages(messages.data, split_arrays(messages.array, messages.spans))
        count = len(pieces.spans)
        status = np.empty(count, np.uint8)
        name_spans = np.empty((count, 2), np.int64)
        time_us = np.empty(count, np.int64)
        values = np.empty((count, self._channels))
        scan(pieces.array, pieces.spans, self._fields, status, name_spans, time_us, values)
        self._place_in_zone(time_us, status)
        unread = np.flatnonzero(status == UNREAD)
        if most_slow and len(unread) > most_slow:
            stop = int(pieces.spans[unread[most_slow], OFFSET]) + 1
            if stop <= messages.spans[-1, OFFSET]:
                first_ones = Messages(messages.data, messages.spans[messages.spans[:, OFFSET] < stop])
                return replace(self.decode(first_ones), stopped_at=stop)
        name_spans[unread] = 0
        names, hashes, series = distinct_names(pieces.data, name_spans)
        decoded = DecodedTicks(pieces, names, hashes, series, time_us, values)
        if b"" in names:
            series[series == names.index(b"")] = decoded.number_of(DEFAULT_SERIES.encode())
        if len(unread):
            self._read_by_schema(decoded, unread)
        decoded.hashes = np.concatenate([hashes, np.fromiter(map(name_hash, names[len(hashes) :]), np.int64)])
        return decoded

    def _place_in_zone(self, time_us: np.ndarray, status: np.ndarray) -> None:
        if self._zone != "UTC":
            local = np.flatnonzero(status == LOCAL)
            time_us[local] -= self._offsets_us[np.searchsorted(self._local_changes_us, time_us[local], side="right")]
            status[local[(time_us[local] < _LISTED_CHANGES_US[0]) | (time_us[local] > _LISTED_CHANGES_US[1])]] = UNREAD

    def _read_by_schema(self, decoded: DecodedTicks, unread: np.ndarray) -> None:
        pieces = Messages(decoded.pieces.data, decoded.pieces.spans[unread])
        for index, (key, text) in zip(unread.tolist(), pieces.items(), strict=True):
            try:
                tick, decoded.time_us[index] = self.judge(text)
            except InvalidTick as refusal:
                decoded.refused[index] = refusal.reason, refusal.detail
                continue
            name = (key or DEFAULT_SERIES.encode()) if tick.series is None else str(tick.series).encode()
            decoded.series[index] = decoded.number_of(name)
            decoded.values[index] = tick.values
            if tick.event is not None:
                decoded.events[index] = DecodedEvent(tick.event, tick.copied)

    def judge(self, text: bytes) -> tuple[Tick, int]:
        """One tick and its time, by the schema alone. Raises Refusal."""
        if len(text) > MAX_MESSAGE_BYTES:
            raise InvalidTick(RejectReason.TOO_LARGE, f"a message may have at most {MAX_MESSAGE_BYTES:,} bytes")
        if text.lstrip().startswith(b"[") and text.count(b",") >= MAX_ARRAY_TICKS and text.rstrip().endswith(b"]"):
            raise InvalidTick(RejectReason.TOO_LARGE, f"an array may hold at most {MAX_ARRAY_TICKS:,} ticks")
        unusable: list[str] = []
        try:
            tick = self._model.model_validate_json(text, context=unusable)
        except ValidationError as error:
            problem = error.errors(include_url=False, include_input=False)[0]
            at_fault = str(problem["loc"][0]) if problem["loc"] else ""
            is_json_object = at_fault or problem["type"] == "value_error"
            reason = _REASONS.get(at_fault, RejectReason.BAD_VALUE) if is_json_object else RejectReason.MALFORMED
            raise InvalidTick(reason, first_error(error, at_fault)) from None
        for name in unusable:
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
