"""Finds the ticks in a message of the source topic, by the paths and filters that the user has given."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from itertools import repeat
from typing import Any, NamedTuple

from ...models.events import EVERY_SERIES
from ...schemas.errors import TercetError
from ...schemas.settings import Columns, Feed, Relay
from ...schemas.ticks import RejectReason
from ...schemas.time import DAY_US, SECOND_US, iso
from ..decode.decoder import InvalidTick, name_hash
from ..kafka.batches import Messages
from .collisions import TagCollisionDetector, TimeCollisionDetector
from .decoders import JsonDecoder, MessageDecoder, PartlyReadable
from .formats import (
    ENVELOPE_FIELDS,
    FLATTENING_FIELDS,
    HEADER,
    KEY,
    MEASUREMENT,
    OUT_OF_RANGE,
    TIMESTAMP,
    WILDCARD,
    Row,
    explode,
    field_getter,
    format_instant,
    is_from_debezium,
    iso_date,
    leaf_paths,
    leaves,
    parse_header,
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
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
_MAX_FIELDS_SHOWN = 40
_MAX_DETAIL_CHARACTERS = 300
_OUTER_PATHS = ("payload.", "source.", "@")  # those of an envelope or of the record, and not of the row itself
_FIELDS_ALWAYS_READ = ("series", "known", "issued", "timestamp", *FLATTENING_FIELDS)


class TicksPartition(NamedTuple):
    """A partition of another Tercet app's ticks topic, when that is the source."""

    number: int
    partitions: int


class Undecodable(InvalidTick):
    """A message is not of the format that was asked for."""

    def __init__(self, summary: str, cause: str) -> None:
        super().__init__(RejectReason.MALFORMED, f"{summary}: {cause}")
        self.summary = summary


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

    def __init__(self, columns: Columns, feed: Feed, relay: Relay, decoder: MessageDecoder | None = None) -> None:
        self.decoder = decoder or JsonDecoder()
        series_paths = [path.strip() for path in columns.series.split(",")] if columns.series else []
        self._get_time = field_getter(columns.time)
        takes_record_time = self.decoder.may_lack_time and columns.time in ("time", "timestamp")
        if takes_record_time:
            self._get_time = _time_or_record_time
        self._series_getters = list(map(field_getter, series_paths))
        self._get_only_name = self._series_getters[0] if len(series_paths) == 1 else None
        channel_paths, known_paths = _channel_paths(columns, feed, relay)
        self._channel_getters = [(name, field_getter(path)) for name, path in channel_paths]
        self._known_getters = [(name, field_getter(path)) for name, path in known_paths]
        self._get_issued = field_getter(columns.issued or "issued")
        # A topic of forecasts has no value, and its arrays lie on the path of a known input.
        nested_paths = [path for path in (columns.value, *(path for _, path in known_paths)) if "." in path]
        self._value_steps = (nested_paths or [columns.value])[0].split(".")
        self._is_value_nested = len(self._value_steps) > 1
        self._filters = _make_filters(relay)
        self._value_path = None if known_paths else columns.value
        paths = [columns.time, columns.issued or "", *series_paths, *(each.path for each in self._filters)]
        paths += [path for _, path in (*channel_paths, *known_paths)]
        self._field_names = {step for path in paths for step in path.split(".")} | {name for name, _ in known_paths}
        self._needs_key = any(path.startswith(KEY) for path in paths)
        self._needs_headers = any(path.startswith(HEADER) for path in paths)
        self._needs_timestamp = takes_record_time or TIMESTAMP in paths
        self._default_name = columns.name
        self._time_unit = relay.time_unit
        self._tag_collisions = TagCollisionDetector(series_paths, relay.merge)
        self._time_collisions = TimeCollisionDetector([get for _, get in self._channel_getters])
        self._last_skipped: Row = {}
        self.is_unnamed = not series_paths and "name" not in columns.model_fields_set
        """Whether the user has given neither --series nor --name."""
        self.skipped = Counter[str]()
        """How many rows were skipped, by reason."""

    def prepare(self, messages: Messages) -> Iterable[tuple[tuple[bytes, bytes], Row | None]]:
        """Returns each message's key and value, with the fields of its record. May raise RegistryUnavailable."""
        items = self.decoder.prepare(messages, with_keys=self._needs_key)
        if not (self._needs_timestamp or self._needs_headers):
            return zip(items, repeat(None))
        return zip(items, record_fields(messages, self._needs_headers), strict=True)

    def narrow(self) -> None:
        """Lets the decoder leave out the fields that no path names. `fields_seen` is then of no use."""
        if not self.is_unnamed:  # or else any field may show that there are two sources
            self.decoder.narrow(frozenset(self._field_names.union(_FIELDS_ALWAYS_READ)))

    def extract(
        self, key: bytes, message: bytes, origin: TicksPartition | None = None, record: Row | None = None
    ) -> list[tuple[Any, Row]]:
        """Returns each tick after its series' name, neither validated yet. An InvalidTick replaces a bad tick's name.

        Raises InvalidTick if the whole message is unreadable, and TercetError if two sources would be merged.
        """
        extracted: list[tuple[Any, Row]] = []
        try:
            parsed = self.decoder.parse(message)
        except PartlyReadable as error:
            parsed = error.parsed
            extracted.append((InvalidTick(RejectReason.MALFORMED, error.detail), {}))
        except ValueError as error:
            raise Undecodable(f"it is not {self.decoder.name}", str(error)[:_MAX_DETAIL_CHARACTERS]) from None
        get_name = self._get_only_name
        # Only a shortcut for the usual message, which has no envelope, and no array on the way to its value.
        is_one_row = type(parsed) is dict and ENVELOPE_FIELDS.isdisjoint(parsed)
        if is_one_row and self._is_value_nested:
            is_one_row = len(self._value_steps) == 2 and type(parsed.get(self._value_steps[0])) is dict
        for row in (parsed,) if is_one_row else self.rows(parsed):
            if record:
                row = record | row
            if self._needs_key:
                row = row | {KEY: self.decoder.parse_key(key)}
            if self._filters and not self.passes_filters(row):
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
                if renamed := self._renamed_value(row, time):
                    self._last_skipped = row
                    extracted.append((renamed, tick))
                else:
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
            if not known and get_name and MEASUREMENT not in row:  # only a shortcut for the usual case
                extracted.append((get_name(row), tick))
            elif not known:
                extracted.append((self._series_name(tick, row, key, origin), tick))
            elif len(tick) == 1:
                extracted.append((self._owner_of_known(row, key, origin), tick | known))
            else:
                name = self._series_name(tick, row, key, origin)
                extracted += [(name, {"time": tick["time"]} | known), (name, tick)]
        return extracted

    def fields_seen(self) -> list[str]:
        """Returns the paths in the last row that was skipped, to show a user who has mistyped one."""
        paths = [path for path in leaf_paths(self._last_skipped) if not path.startswith(_OUTER_PATHS)]
        return paths[:_MAX_FIELDS_SHOWN]

    def lacks_value(self, parsed: Any) -> str | None:
        """Returns the value's path if a message has no such field, not even an empty one."""
        with suppress(InvalidTick):
            skipped = self.skipped.copy()
            rows = self.rows(parsed)
            self.skipped = skipped
            if rows and self._lacks_value_field(rows[0]):
                return self._value_path
        return None

    def rows(self, parsed: Any) -> list[Row]:
        """Returns a row for each possible tick: unwrapped, and with the arrays on the value's path exploded."""
        try:
            if type(parsed) is dict and not self._is_value_nested:  # only a shortcut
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

    def passes_filters(self, row: Row) -> bool:
        """Whether a row meets every `--where`."""
        for path, get, values, negated in self._filters:
            matches = get(row) in values
            if not matches and path == "name" and MEASUREMENT in row:
                matches = row[MEASUREMENT] in values
            if matches is negated:
                return False
        return True

    def _lacks_value_field(self, row: Row) -> bool:
        paths = (f"{path}." for path in leaf_paths(row))
        return self._value_path is not None and not f"{self._value_path}.".startswith(("@", *paths))

    def _renamed_value(self, row: Row, time: Any) -> InvalidTick | None:
        """Returns an error if a row is a tick in all but the name of its value. A topic of metrics has many such."""
        if time is None or MEASUREMENT in row or any(get(row) is None for get in self._series_getters):
            return None
        unread = [
            path
            for path, value in leaves(row)
            if _is_number(value) and not path.startswith(_OUTER_PATHS) and path.split(".")[-1] not in self._field_names
        ]
        if not (unread or self.decoder.omits_fields) or not self._lacks_value_field(row):
            return None
        detail = f"it has no field {self._value_path!r}, which its producer may have renamed"
        if unread and not self.decoder.omits_fields:
            detail += f" to {' or '.join(map(repr, unread))}"[:_MAX_DETAIL_CHARACTERS]
        return InvalidTick(RejectReason.NO_VALUE_FIELD, f"{detail}. If it is no tick, leave it out with --where")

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
        if self._get_only_name:
            name = self._get_only_name(row)
        elif self._series_getters:
            name = self._name_in_fields(row)
        elif (name := row.get("series")) is None:
            name = self._default_name
            if key and self.is_unnamed and (origin or self.decoder.keys_name_series):  # as a worker would name it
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


def record_fields(messages: Messages, with_headers: bool) -> list[Row]:
    """Returns each record's Kafka timestamp, and perhaps its headers, under the names that paths have for them."""
    timestamps_ms = [-1] * len(messages.spans) if messages.timestamps_ms is None else messages.timestamps_ms.tolist()
    records: list[Row] = [{TIMESTAMP: format_instant(ms * 1000) if ms >= 0 else None} for ms in timestamps_ms]
    if with_headers:
        for record, message in zip(records, messages.in_full(0), strict=True):
            record[HEADER] = {name: parse_header(value) for name, value in message.headers}
    return records


def _is_number(value: Any) -> bool:
    """Whether it is a number, or the text of one."""
    if type(value) is str:
        return bool(_NUMBER.fullmatch(value))
    return type(value) in (int, float)


def _time_or_record_time(row: Row) -> Any:
    time = row.get("time")
    return row.get(TIMESTAMP) if time is None else time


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
