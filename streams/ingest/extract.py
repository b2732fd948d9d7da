"""Picks ticks out of one foreign message."""

import zlib
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ...models.bars.tables import ArrayTable
from ...models.events import EVERY_SERIES
from ...schemas.errors import TercetError
from ...schemas.settings import Columns, Feed, Relay
from ...schemas.ticks import MAX_NAME_BYTES, RejectReason
from ...schemas.time import DAY_US, LATEST_US, SECOND_US, iso
from ..decode.decoder import InvalidTick, TickDecoder, name_hash
from ..kafka.batches import END, OFFSET, START, Messages
from .collisions import TagCollisions, TimeCollisions
from .formats import (
    KEY,
    MARKS,
    MEASUREMENT,
    Row,
    date_of,
    getter,
    is_from_debezium,
    one_for_each,
    open_key,
    parse_json,
    paths_in,
    unwrap,
)

DELETED = "tombstones and deletes"
FILTERED = "filtered out"
VALUELESS = "without a value"
FORWARDED = "left for the copies that their app's workers forward"

_COUNTED_FROM_ZERO_BELOW = 1000  # seconds, as in a trial by hand: no table has its dates in 1970 to 1972
_DAYS_BELOW = DAY_US // SECOND_US  # as seconds, all of these are on the first day of 1970
_UNITS_NS = {"s": 10**9, "ms": 10**6, "us": 1000, "ns": 1}


class TicksPartition(NamedTuple):
    """A partition of another Tercet app's ticks topic."""

    number: int
    partitions: int


class TickExtractor:
    def __init__(self, columns: Columns, feed: Feed, relay: Relay) -> None:
        elsewhere = {each.channel: each.field for each in relay.channel_fields}
        fields = [("value", columns.value), *((c.name, elsewhere.pop(c.name, c.name)) for c in feed.channels)]
        if elsewhere:
            raise TercetError(f"--channel-fields names {next(iter(elsewhere))!r}, which is not among --channels")
        series = [path.strip() for path in columns.series.split(",")] if columns.series else []
        self._fields = [(channel, getter(path)) for channel, path in fields]
        self._time = getter(columns.time)
        self._series = list(map(getter, series))
        self._steps = columns.value.split(".")
        self._is_nested = len(self._steps) > 1
        self._default_name = columns.name
        allowed = defaultdict[tuple[str, bool], list[Any]](list)
        for condition in relay.where:
            allowed[condition.field, condition.negated] += _meanings(condition.text)
        self._conditions = [(path, getter(path), values, negated) for (path, negated), values in allowed.items()]
        self._needs_key = any(path.startswith(KEY) for path in [*series, *(path for path, _ in allowed)])
        self._time_unit = relay.time_unit
        self.is_unnamed = not self._series and "name" not in columns.model_fields_set
        """Whether the user has said nothing of what the series are."""
        self._tag_collisions = TagCollisions(series, relay.merge)
        self._time_collisions = TimeCollisions([get for _, get in self._fields])
        self.skipped = Counter[str]()
        self._last_skipped: Row = {}

    def pick(self, key: bytes, message: bytes, origin: TicksPartition | None = None) -> list[tuple[Any, Row]]:
        """Each tick with its series, neither checked yet. A Refusal stands for the series of one that is unusable.

        Raises Refusal if the message cannot be opened, and TercetError if two sources would be merged.
        """
        picked = []
        for row in self._rows(message):
            if self._needs_key:
                row = row | {KEY: open_key(key)}
            for path, get, values, negated in self._conditions:
                fits = get(row) in values
                if not fits and path == "name" and MEASUREMENT in row:
                    fits = row[MEASUREMENT] in values
                if fits is negated:
                    self._skip(FILTERED, row)
                    break
            else:
                tick = {"time": self._time(row)}
                for channel, get in self._fields:
                    value = get(row)
                    if value is not None and value != "":
                        tick[channel] = int(value) if type(value) is bool else value
                if len(tick) == 1:
                    self._skip(VALUELESS, row)
                elif origin and _is_forwarded(row, key, origin):
                    self._skip(FORWARDED, row)
                else:
                    picked.append((self._settle(tick, row, key, origin), tick))
        return picked

    def fields_seen(self) -> list[str]:
        """Of the last message that was skipped."""
        return [path for path in paths_in(self._last_skipped) if not path.startswith(("payload.", "source.", "@"))][:40]

    def _rows(self, message: bytes) -> list[Row]:
        try:
            opened = parse_json(message)
        except ValueError as error:
            raise InvalidTick(RejectReason.MALFORMED, f"it is not JSON: {error}") from None
        try:
            if type(opened) is dict and MARKS.isdisjoint(opened):
                return one_for_each(opened, self._steps) if self._is_nested else [opened]
            if type(opened) is dict and not self._is_nested:
                rows = unwrap(opened)
                if not rows:
                    self.skipped[DELETED] += 1
                return rows
            is_batch = type(opened) is list and not (self._steps[0].isdecimal() or self._steps[0] == "*")
            rows = []
            for each in opened if is_batch else [opened]:
                inside = unwrap(each) if type(each) is dict and not MARKS.isdisjoint(each) else [each]
                self.skipped[DELETED] += each is None or not inside
                rows += [one for row in inside if row is not None for one in one_for_each(row, self._steps)]
        except (ValueError, LookupError, TypeError, RecursionError):
            raise InvalidTick(RejectReason.MALFORMED, "its payload does not fit its schema") from None
        return [row if type(row) is dict else {} for row in rows]

    def _settle(self, tick: Row, row: Row, key: bytes, origin: TicksPartition | None) -> Any:
        """Spells out the tick's time if its unit is not plain from its size. Returns its series, or a Refusal."""
        time = tick["time"]
        if self._time_unit:
            tick["time"] = _in_unit(time, self._time_unit)
        elif type(time) is int and -_DAYS_BELOW < time < _DAYS_BELOW:
            if is_from_debezium(row):  # which writes a DATE as days, and nothing as seconds
                tick["time"] = date_of(time)
            elif abs(time) >= _COUNTED_FROM_ZERO_BELOW:
                detail = f"time: {time} may be days since 1970 ({date_of(time)}) or seconds. Give --time-unit d or s"
                return InvalidTick(RejectReason.BAD_TIME, detail)

        if len(self._series) == 1:
            name = self._series[0](row)
        elif self._series:
            parts = [get(row) for get in self._series]
            name = "/".join(map(str, parts)) if all(type(part) in (str, int) for part in parts) else None
        elif (name := row.get("series")) is None:
            name = self._default_name
            if origin and key and self.is_unnamed:  # as that app's workers name it
                name = open_key(key)
            elif self.is_unnamed and MEASUREMENT not in row:
                may_have_labels = key or len(row) > len(tick) or self._is_nested
                if may_have_labels:
                    self._time_collisions.check(name, tick["time"], row, key)
        if MEASUREMENT in row:
            self._tag_collisions.check(name, tick, row)
        return name

    def _skip(self, reason: str, row: Row) -> None:
        self.skipped[reason] += 1
        self._last_skipped = row


def _meanings(text: str) -> list[Any]:
    """On a command line, 7 stands for the string and for the number."""
    with suppress(ValueError):
        if text:
            return [text, parse_json(text.encode())]
    return [text]


def _in_unit(time: Any, unit: str) -> Any:
    """A count since 1970 as ISO 8601. Anything else is left for the decoder to read or refuse."""
    if type(time) not in (int, float, str):
        return time
    try:
        count = Decimal(str(time))
    except InvalidOperation:
        return time
    if not count.is_finite() or count.adjusted() > 30:
        return "out of range"
    with suppress(OverflowError):
        if unit == "d":  # on the local clock, like any date
            return iso(int(count * DAY_US)).removesuffix("Z")
        return iso(int(count * _UNITS_NS[unit]) // 1000)
    return "out of range"


def _is_forwarded(row: Row, key: bytes, origin: TicksPartition) -> bool:
    """Workers copy a keyed tick to its series' partition if it arrived on another, so the topic holds it twice."""
    series = row.get("series")
    name = key if series is None else str(series).encode()
    return bool(key) and name_hash(name) % origin.partitions != origin.number


# MERGED streams/ingest/translating.py: Turns a run of foreign messages into records for the ticks topic, and rejects.

_encode = msgspec.json.Encoder().encode
_HASH_BITS = 31
_BAD_NAME = f"series: it is missing, or not a name of 1 to {MAX_NAME_BYTES} bytes. See --series"


@dataclass(frozen=True)
class RelayedTicks(ArrayTable):
    """Ticks that a worker will accept."""

    offsets: np.ndarray
    """Of the messages that they came in."""
    time_us: np.ndarray
    written_us: np.ndarray
    """The Kafka timestamps of those messages."""
    series_ids: np.ndarray
    """Kafka's hash of the key in the low bits, and another above it, because one alone confuses some of 100,000."""
    keys: np.ndarray
    texts: np.ndarray

    def homes(self, partitions: int) -> np.ndarray:
        """The partition of each tick's series."""
        return self.series_ids % (1 << _HASH_BITS) % partitions


NOTHING = RelayedTicks(*(np.empty(0, dtype) for dtype in (np.int64, np.int64, np.int64, np.int64, object, object)))


class RejectedMessage(NamedTuple):
    offset: int
    key: bytes
    message: bytes
    reason: RejectReason
    detail: str


class MessageTranslator:
    """The worker's own decoder judges each tick, so both hold it to the same rules."""

    def __init__(self, picker: TickExtractor, feed: Feed) -> None:
        self.picker = picker
        self._decoder = TickDecoder(feed)
        self._has_zone = feed.timezone != "UTC"

    def translate(
        self, messages: Messages, origin: TicksPartition | None = None
    ) -> tuple[RelayedTicks, list[RejectedMessage]]:
        """A message with bad ticks is rejected once, and its good ticks are relayed all the same."""
        numbers = []
        keys = []
        series_ids = []
        texts = []
        refused = {}
        pick = self.picker.pick
        for number, (foreign_key, message) in enumerate(() if messages.oversized else messages.items()):
            try:
                picked = pick(foreign_key, message, origin)
            except InvalidTick as refusal:
                refused[number] = refusal.reason, refusal.detail
                continue
            for name, tick in picked:
                if home := (type(name) is str or type(name) is int) and _key_and_id(name):
                    numbers.append(number)
                    keys.append(home[0])
                    series_ids.append(home[1])
                    texts.append(_encode(tick))
                elif isinstance(name, InvalidTick):
                    refused[number] = name.reason, name.detail
                else:
                    refused[number] = RejectReason.BAD_NAME, _BAD_NAME
        if messages.oversized:
            refused[0] = RejectReason.TOO_LARGE, f"a batch of {messages.oversized:,} is too large to inflate"
        decoded = self._decoder.decode(_as_messages(texts))
        is_good = np.ones(len(texts), bool)
        for index, why in decoded.refused.items():
            is_good[index] = False
            refused[numbers[index]] = why
        if self._has_zone:  # the app's may be another
            for index in np.flatnonzero(is_good).tolist():
                texts[index] = _encode(msgspec.json.decode(texts[index]) | {"time": iso(int(decoded.time_us[index]))})
        offsets = messages.spans[:, OFFSET]
        timestamps_ms = np.zeros_like(offsets) if messages.timestamps_ms is None else messages.timestamps_ms
        rows = np.fromiter(numbers, np.int64, len(numbers))
        relayed = RelayedTicks(
            offsets[rows],
            decoded.time_us,
            timestamps_ms[rows].clip(0, LATEST_US // 1000) * 1000,
            np.fromiter(series_ids, np.int64, len(series_ids)),
            *(np.fromiter(each, object, len(each)) for each in (keys, texts)),
        )
        order = sorted(refused)
        originals = Messages(messages.data, messages.spans[order]).items()
        rejects = [
            RejectedMessage(int(offsets[n]), *original, *refused[n])
            for n, original in zip(order, originals, strict=True)
        ]
        return relayed if is_good.all() else relayed[is_good], rejects


@lru_cache(1 << 18)
def _key_and_id(name: Any) -> tuple[bytes, int] | None:
    key = str(name).encode()
    if not 0 < len(key) <= MAX_NAME_BYTES or name == EVERY_SERIES:
        return None
    return key, name_hash(key) | zlib.crc32(key) << _HASH_BITS


def _as_messages(texts: list[bytes]) -> Messages:
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    spans = np.full((len(texts), 5), -1)
    spans[:, END] = lengths.cumsum()
    spans[:, START] = spans[:, END] - lengths
    return Messages(b"".join(texts), spans)
