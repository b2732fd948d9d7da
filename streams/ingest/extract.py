"""Extracts ticks from the source topic's messages, and turns them into records for the ticks topic, or into rejects."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Callable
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
from ...schemas.time import DAY_US, EARLIEST_US, LATEST_US, SECOND_US, iso
from ..decode.decoder import InvalidTick, TickDecoder, name_hash
from ..kafka.batches import END, OFFSET, SPAN_COLUMNS, START, Messages
from ..known_messages import KnownMessage
from .collisions import TagCollisionDetector, TimeCollisionDetector
from .formats import (
    ENVELOPE_FIELDS,
    KEY,
    MEASUREMENT,
    OUT_OF_RANGE,
    WILDCARD,
    Row,
    explode,
    field_getter,
    is_from_debezium,
    iso_date,
    leaf_paths,
    parse_json,
    parse_key,
    unwrap,
)

# Why a row is skipped, as the relay's summary words it after a count.
DELETED = "tombstones and deletes"
FILTERED = "filtered out"
VALUELESS = "without a value"
FORWARDED = "left for the copies that their app's workers forward"

# A whole number between these may be days since 1970, as in a database, or seconds, as in a trial by hand.
_MIN_AMBIGUOUS_TIME = 1000  # no table has its dates in 1970 to 1972
_MAX_AMBIGUOUS_TIME = DAY_US // SECOND_US
_UNIT_NS = {"s": 10**9, "ms": 10**6, "us": 1000, "ns": 1}
_MAX_TIME_EXPONENT = 30
_MAX_FIELDS_SHOWN = 40
_KAFKA_HASH_BITS = 31
_BAD_NAME_DETAIL = f"series: it is missing, or not a name of 1 to {MAX_NAME_BYTES} bytes. See --series"

_encode = msgspec.json.Encoder().encode


class TicksPartition(NamedTuple):
    """A partition of another Tercet app's ticks topic, when that is the source."""

    number: int
    partitions: int


class _Filter(NamedTuple):
    """The `--where` conditions on one field: its value must be among `values` or, if `negated`, must not."""

    path: str
    get: Callable[[Row], Any]
    values: list[Any]
    negated: bool


class TickExtractor:
    """Finds the ticks in one message, by the paths and filters that the user has given.

    >>> extractor = TickExtractor(Columns(time="T", value="p", series="s"), Feed(), Relay())
    >>> extractor.extract(b"", b'{"s": "BTC", "T": 1705138200000, "p": "42.5", "q": 3}')
    [('BTC', {'time': 1705138200000, 'value': '42.5'})]
    """

    def __init__(self, columns: Columns, feed: Feed, relay: Relay) -> None:
        series_paths = [path.strip() for path in columns.series.split(",")] if columns.series else []
        self._get_time = field_getter(columns.time)
        self._series_getters = list(map(field_getter, series_paths))
        channel_paths, known_paths = _channel_paths(columns, feed, relay)
        self._channel_getters = [(name, field_getter(path)) for name, path in channel_paths]
        self._known_getters = [(name, field_getter(path)) for name, path in known_paths]
        self._get_issued = field_getter(columns.issued or "issued")
        # A topic of forecasts has no value, and its arrays lie on the path of a known input.
        nested_paths = [path for path in (columns.value, *(path for _, path in known_paths)) if "." in path]
        self._value_steps = (nested_paths or [columns.value])[0].split(".")
        self._is_value_nested = len(self._value_steps) > 1
        self._filters = _make_filters(relay)
        self._needs_key = any(path.startswith(KEY) for path in [*series_paths, *(each.path for each in self._filters)])
        self._default_name = columns.name
        self._time_unit = relay.time_unit
        self._tag_collisions = TagCollisionDetector(series_paths, relay.merge)
        self._time_collisions = TimeCollisionDetector([get for _, get in self._channel_getters])
        self._last_skipped: Row = {}
        self.is_unnamed = not series_paths and "name" not in columns.model_fields_set
        """Whether the user has given neither --series nor --name."""
        self.skipped = Counter[str]()
        """How many rows were skipped, by reason."""

    def extract(self, key: bytes, message: bytes, origin: TicksPartition | None = None) -> list[tuple[Any, Row]]:
        """Returns each tick after its series' name, neither validated yet. An InvalidTick replaces a bad tick's name.

        Raises InvalidTick if the whole message is unreadable, and TercetError if two sources would be merged.
        """
        extracted: list[tuple[Any, Row]] = []
        for row in self._rows(message):
            if self._needs_key:
                row = row | {KEY: parse_key(key)}
            if self._filters and not self._passes_filters(row):
                self._skip(FILTERED, row)
                continue
            time = self._get_time(row)
            tick = {"time": time}
            for channel, get in self._channel_getters:
                value = get(row)
                if value is not None and value != "":
                    tick[channel] = int(value) if type(value) is bool else value
            known = self._known_in(row) if self._known_getters else None
            if known and "value" not in tick:  # a row of the future is no tick
                tick = {name: value for name, value in tick.items() if name == "time" or name not in known["known"]}
            if len(tick) == 1 and not known:
                self._skip(VALUELESS, row)
                continue
            if origin and _is_forwarded(row, key, origin):
                self._skip(FORWARDED, row)
                continue
            if self._time_unit:
                tick["time"] = _time_in_unit(time, self._time_unit)
            elif type(time) is int and -_MAX_AMBIGUOUS_TIME < time < _MAX_AMBIGUOUS_TIME:
                if is_from_debezium(row):  # which writes a DATE as days, and nothing as seconds
                    tick["time"] = iso_date(time)
                elif abs(time) >= _MIN_AMBIGUOUS_TIME:
                    extracted.append((_ambiguous_time(time), tick))
                    continue
            if not known:
                extracted.append((self._series_name(tick, row, key, origin), tick))
            elif len(tick) == 1:
                extracted.append((self._owner_of_known(row, key, origin), tick | known))
            else:
                name = self._series_name(tick, row, key, origin)
                extracted += [(name, {"time": tick["time"]} | known), (name, tick)]
        return extracted

    def fields_seen(self) -> list[str]:
        """Returns the paths in the last row that was skipped, to show a user who has mistyped one."""
        paths = [path for path in leaf_paths(self._last_skipped) if not path.startswith(("payload.", "source.", "@"))]
        return paths[:_MAX_FIELDS_SHOWN]

    def _rows(self, message: bytes) -> list[Row]:
        """Returns a row for each possible tick: unwrapped, and with the arrays on the value's path exploded."""
        try:
            parsed = parse_json(message)
        except ValueError as error:
            raise InvalidTick(RejectReason.MALFORMED, f"it is not JSON: {error}") from None
        try:
            # The first two cases are only shortcuts for the usual messages.
            if type(parsed) is dict and ENVELOPE_FIELDS.isdisjoint(parsed):
                return explode(parsed, self._value_steps) if self._is_value_nested else [parsed]
            if type(parsed) is dict and not self._is_value_nested:
                rows = unwrap(parsed)
                if not rows:
                    self.skipped[DELETED] += 1
                return rows
            return self._rows_of_any(parsed)
        except (ValueError, LookupError, TypeError, RecursionError):
            raise InvalidTick(RejectReason.MALFORMED, "its payload does not fit its schema") from None

    def _rows_of_any(self, parsed: Any) -> list[Row]:
        first_step = self._value_steps[0]
        is_batch = type(parsed) is list and not (first_step.isdecimal() or first_step == WILDCARD)
        rows = []
        for item in parsed if is_batch else [parsed]:
            unwrapped = unwrap(item) if type(item) is dict and not ENVELOPE_FIELDS.isdisjoint(item) else [item]
            self.skipped[DELETED] += item is None or not unwrapped
            for row in unwrapped:
                if row is not None:
                    rows += explode(row, self._value_steps)
        return [row if type(row) is dict else {} for row in rows]

    def _passes_filters(self, row: Row) -> bool:
        for path, get, values, negated in self._filters:
            matches = get(row) in values
            if not matches and path == "name" and MEASUREMENT in row:
                matches = row[MEASUREMENT] in values
            if matches is negated:
                return False
        return True

    def _known_in(self, row: Row) -> Row | None:
        """Returns the fields `known` and `issued`, if the row has known values at their paths or under `known`."""
        own = row["known"] if type(row.get("known")) is dict else {}
        found = ((name, own.get(name, get(row))) for name, get in self._known_getters)
        values = {name: value for name, value in found if (value is not None and value != "") or name in own}
        if not values:
            return None
        issued = self._get_issued(row)
        if issued is None or issued == "":
            return {"known": values}
        return {"known": values, "issued": _time_in_unit(issued, self._time_unit) if self._time_unit else issued}

    def _owner_of_known(self, row: Row, key: bytes, origin: TicksPartition | None) -> Any:
        """Returns the series of a row that has only known values. If nothing names one, they are for every series."""
        if self._default_name == EVERY_SERIES:
            return EVERY_SERIES
        if self._series_getters:
            return self._name_in_fields(row)
        if (name := row.get("series")) is not None:
            return name
        if not self.is_unnamed:
            return self._default_name
        return parse_key(key) if origin and key else EVERY_SERIES

    def _name_in_fields(self, row: Row) -> Any:
        parts = [get(row) for get in self._series_getters]
        return "/".join(map(str, parts)) if all(type(part) in (str, int) for part in parts) else None

    def _series_name(self, tick: Row, row: Row, key: bytes, origin: TicksPartition | None) -> Any:
        """Returns whatever names the tick's series. Raises TercetError if that would merge two sources."""
        if len(self._series_getters) == 1:
            name = self._series_getters[0](row)
        elif self._series_getters:
            name = self._name_in_fields(row)
        elif (name := row.get("series")) is None:
            name = self._default_name
            if origin and key and self.is_unnamed:  # as that app's workers name it
                name = parse_key(key)
            elif self.is_unnamed and MEASUREMENT not in row:
                may_have_labels = key or len(row) > len(tick) or self._is_value_nested
                if may_have_labels:
                    self._time_collisions.check(name, tick["time"], row, key)
        if MEASUREMENT in row:
            self._tag_collisions.check(name, tick, row)
        return name

    def _skip(self, reason: str, row: Row) -> None:
        self.skipped[reason] += 1
        self._last_skipped = row


def _channel_paths(columns: Columns, feed: Feed, relay: Relay) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
    """Returns each channel's name with its path in the source, the target first. Then the same for the known inputs."""
    renamed = {mapping.channel: mapping.field for mapping in relay.channel_fields}
    if unknown := renamed.keys() - {channel.name for channel in (*feed.channels, *feed.known)}:
        raise TercetError(f"--channel-fields names {min(unknown)!r}, which is not among --channels or --known")
    covariates = [(channel.name, renamed.get(channel.name, channel.name)) for channel in feed.channels]
    known = [(channel.name, renamed.get(channel.name, channel.name)) for channel in feed.known]
    return [("value", columns.value), *covariates], known


def _make_filters(relay: Relay) -> list[_Filter]:
    grouped = defaultdict[tuple[str, bool], list[Any]](list)
    for condition in relay.where:
        values = grouped[condition.field, condition.negated]
        values.append(condition.text)
        if condition.text:
            with suppress(ValueError):  # on a command line, 7 stands for the string and for the number
                values.append(parse_json(condition.text.encode()))
    return [_Filter(path, field_getter(path), values, negated) for (path, negated), values in grouped.items()]


def _time_in_unit(time: Any, unit: str) -> Any:
    """Formats a count of units since 1970 as ISO 8601. Anything else is left for the decoder to read or reject."""
    if type(time) not in (int, float, str):
        return time
    try:
        count = Decimal(str(time))
    except InvalidOperation:
        return time
    if not count.is_finite() or count.adjusted() > _MAX_TIME_EXPONENT:
        return OUT_OF_RANGE
    with suppress(OverflowError):
        if unit == "d":  # on the local clock, like any date
            return iso(int(count * DAY_US)).removesuffix("Z")
        return iso(int(count * _UNIT_NS[unit]) // 1000)
    return OUT_OF_RANGE


def _ambiguous_time(time: int) -> InvalidTick:
    detail = f"time: {time} may be days since 1970 ({iso_date(time)}) or seconds. Give --time-unit d or s"
    return InvalidTick(RejectReason.BAD_TIME, detail)


def _is_forwarded(row: Row, key: bytes, origin: TicksPartition) -> bool:
    """Whether the source app's workers copy this tick to its series' partition, so that the topic holds it twice."""
    series = row.get("series")
    name = key if series is None else str(series).encode()
    return bool(key) and name_hash(name) % origin.partitions != origin.number


# Whole fetches


@dataclass(frozen=True)
class RelayedTicks(ArrayTable):
    """Ticks that a worker will accept, each with the record to write and where it came from."""

    offsets: np.ndarray
    """The offsets of the source's messages."""
    time_us: np.ndarray
    written_us: np.ndarray
    """The Kafka timestamps of those messages."""
    series_ids: np.ndarray
    """Kafka's hash of the key in the low bits, and a CRC above it: one hash alone collides among 100,000 series."""
    keys: np.ndarray
    texts: np.ndarray

    def home_partitions(self, partitions: int) -> np.ndarray:
        """Returns the partition of each tick's series."""
        return self.series_ids % (1 << _KAFKA_HASH_BITS) % partitions


NO_TICKS = RelayedTicks(*(np.empty(0, dtype) for dtype in (np.int64, np.int64, np.int64, np.int64, object, object)))


class RejectedMessage(NamedTuple):
    """A message of the source that is unreadable or has a bad tick."""

    offset: int
    key: bytes
    message: bytes
    reason: RejectReason
    detail: str


class _Candidates(NamedTuple):
    """Ticks that have a valid series, and that the decoder has yet to see."""

    message_rows: list[int]
    keys: list[bytes]
    series_ids: list[int]
    texts: list[bytes]


class MessageTranslator:
    """Turns a fetch into ticks and rejects. The worker's own decoder validates each tick, so both have one rule."""

    def __init__(self, extractor: TickExtractor, feed: Feed) -> None:
        self.extractor = extractor
        self._decoder = TickDecoder(feed)
        self._has_zone = feed.timezone != "UTC"

    def translate(
        self, messages: Messages, origin: TicksPartition | None = None
    ) -> tuple[RelayedTicks, list[RejectedMessage]]:
        """Returns the good ticks and the rejects. A message is rejected once, and its good ticks still count."""
        (message_rows, keys, series_ids, texts), errors = self._extract(messages, origin)
        decoded = self._decoder.decode(_as_messages(texts))
        is_valid = np.ones(len(texts), bool)
        for index, error in decoded.rejected.items():
            is_valid[index] = False
            errors[message_rows[index]] = error
        if self._has_zone:  # times leave in UTC, as the app's zone may be another
            for index in np.flatnonzero(is_valid).tolist():
                texts[index] = _encode(msgspec.json.decode(texts[index]) | {"time": iso(int(decoded.time_us[index]))})
        for index, known in decoded.known.items():
            texts[index] = KnownMessage("", int(decoded.time_us[index]), known.values, known.issued_us).for_ticks()

        offsets = messages.spans[:, OFFSET]
        timestamps_ms = np.zeros_like(offsets) if messages.timestamps_ms is None else messages.timestamps_ms
        rows = np.fromiter(message_rows, np.int64, len(texts))
        written_us = timestamps_ms[rows].clip(0, LATEST_US // 1000) * 1000
        # Known values are merged in the order that they were written, and never behind a tick that followed them.
        known_rows = list(decoded.known)
        decoded.time_us[known_rows] = EARLIEST_US + written_us[known_rows]
        ticks = RelayedTicks(
            offsets=offsets[rows],
            time_us=decoded.time_us,
            written_us=written_us,
            series_ids=np.fromiter(series_ids, np.int64, len(texts)),
            keys=np.fromiter(keys, object, len(texts)),
            texts=np.fromiter(texts, object, len(texts)),
        )
        return ticks if is_valid.all() else ticks[is_valid], _to_rejects(messages, errors)

    def _extract(
        self, messages: Messages, origin: TicksPartition | None
    ) -> tuple[_Candidates, dict[int, tuple[RejectReason, str]]]:
        """Returns the ticks, and a reason and detail for each row of `messages` that has gone wrong so far."""
        candidates = _Candidates([], [], [], [])
        if messages.oversized:
            detail = f"a batch of {messages.oversized:,} is too large to inflate"
            return candidates, {0: (RejectReason.TOO_LARGE, detail)}
        message_rows, keys, series_ids, texts = candidates
        errors = {}
        extract = self.extractor.extract
        for row, (source_key, message) in enumerate(messages.items()):
            try:
                extracted = extract(source_key, message, origin)
            except InvalidTick as error:
                errors[row] = (error.reason, error.detail)
                continue
            for name, tick in extracted:
                is_known = type(tick.get("known")) is dict
                key_and_id = _key_and_id(name, is_known) if type(name) is str or type(name) is int else None
                if key_and_id:
                    key, series_id = key_and_id
                    message_rows.append(row)
                    keys.append(key)
                    series_ids.append(series_id)
                    texts.append(_encode(tick))
                elif isinstance(name, InvalidTick):
                    errors[row] = (name.reason, name.detail)
                else:
                    errors[row] = (RejectReason.BAD_NAME, _BAD_NAME_DETAIL)
        return candidates, errors


@lru_cache(1 << 18)
def _key_and_id(name: Any, is_known: bool) -> tuple[bytes, int] | None:
    """Returns a series' key and its entry for `RelayedTicks.series_ids`, or None if it is no valid name."""
    key = str(name).encode()
    if not 0 < len(key) <= MAX_NAME_BYTES or (name == EVERY_SERIES and not is_known):
        return None
    # To the merge, a series' known values are another series, as their times say nothing of its ticks'.
    return key, name_hash(key) | (zlib.crc32(key, is_known) << _KAFKA_HASH_BITS)


def _as_messages(texts: list[bytes]) -> Messages:
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    spans = np.full((len(texts), SPAN_COLUMNS), -1)
    spans[:, END] = lengths.cumsum()
    spans[:, START] = spans[:, END] - lengths
    return Messages(b"".join(texts), spans)


def _to_rejects(messages: Messages, errors: dict[int, tuple[RejectReason, str]]) -> list[RejectedMessage]:
    rows = sorted(errors)
    originals = Messages(messages.data, messages.spans[rows]).items()
    return [
        RejectedMessage(int(messages.spans[row, OFFSET]), key, message, *errors[row])
        for row, (key, message) in zip(rows, originals, strict=True)
    ]
