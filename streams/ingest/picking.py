"""Picks ticks out of one foreign message."""

from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any

import msgspec

from ...schemas.errors import TercetError
from ...schemas.rejects import RejectReason
from ...schemas.settings import Columns, Feed, Relay
from ..decoding.decoder import Refusal
from .envelopes import MARKS, dated, unwrap
from .paths import Row, field_at, one_for_each, paths_in

KEY = "@key"
"""A path that starts so leads into the message's key."""
DELETED, FILTERED, VALUELESS = "tombstones and deletes", "filtered out", "without a value"

_decode = msgspec.json.Decoder().decode
_REGISTRY_PREFIX_BYTES = 5  # a zero, then the schema's id


class Picker:
    def __init__(self, columns: Columns, feed: Feed, relay: Relay) -> None:
        elsewhere = {each.channel: each.field for each in relay.channel_fields}
        self._fields = [("value", columns.value), *((c.name, elsewhere.pop(c.name, c.name)) for c in feed.channels)]
        if elsewhere:
            raise TercetError(f"--channel-fields names {next(iter(elsewhere))!r}, which is not among --channels")
        self._steps, self._time = columns.value.split("."), columns.time
        self._series = [path.strip() for path in columns.series.split(",")] if columns.series else []
        self._default_name = columns.name
        allowed = defaultdict[tuple[str, bool], list[Any]](list)
        for condition in relay.where:
            allowed[condition.field, condition.negated] += _meanings(condition.text)
        self._conditions = [(path, values, negated) for (path, negated), values in allowed.items()]
        self._needs_key = any(path.startswith(KEY) for path in [*self._series, *(path for path, _ in allowed)])
        self.skipped = Counter[str]()
        self._last_skipped: Row = {}

    def pick(self, key: bytes, message: bytes) -> list[tuple[Any, Row]]:
        """Each tick with its series, neither checked yet. Raises Refusal if the message cannot be opened."""
        picked = []
        for row in self._rows(message):
            if self._needs_key:
                row = row | {KEY: _opened_key(key)}
            for path, values, negated in self._conditions:
                if (field_at(row, path) in values) is negated:
                    self._skip(FILTERED, row)
                    break
            else:
                if tick := self._tick(row):
                    picked.append((self._name(row), tick))
                else:
                    self._skip(VALUELESS, row)
        return picked

    def fields_seen(self) -> list[str]:
        """Of the last message that was skipped."""
        return [path for path in paths_in(self._last_skipped) if not path.startswith(("payload.", "source."))][:40]

    def _rows(self, message: bytes) -> list[Row]:
        try:
            opened = _decode(message[_REGISTRY_PREFIX_BYTES:] if message[:1] == b"\0" else message or b"null")
            if type(opened) is dict and MARKS.isdisjoint(opened):
                return one_for_each(opened, self._steps)
            is_batch = type(opened) is list and not (self._steps[0].isdecimal() or self._steps[0] == "*")
            rows = []
            for each in opened if is_batch else [opened]:
                inside = unwrap(each) if type(each) is dict and not MARKS.isdisjoint(each) else [each]
                self.skipped[DELETED] += each is None or not inside
                rows += [one for row in inside if row is not None for one in one_for_each(row, self._steps)]
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise Refusal(RejectReason.MALFORMED, f"it is not JSON: {error}") from None
        except (ValueError, LookupError, TypeError):
            raise Refusal(RejectReason.MALFORMED, "its payload does not fit its schema") from None
        return [row if type(row) is dict else {} for row in rows]

    def _tick(self, row: Row) -> Row | None:
        time = field_at(row, self._time)
        tick = {"time": dated(row, time) if type(time) is int and time < 10**6 else time}
        for name, path in self._fields:
            value = field_at(row, path)
            if value is not None and value != "":
                tick[name] = int(value) if type(value) is bool else value
        return tick if len(tick) > 1 else None

    def _name(self, row: Row) -> Any:
        if len(self._series) == 1:
            return field_at(row, self._series[0])
        if not self._series:
            return self._default_name if row.get("series") is None else row["series"]
        parts = [field_at(row, path) for path in self._series]
        return "/".join(map(str, parts)) if all(type(part) in (str, int) for part in parts) else None

    def _skip(self, reason: str, row: Row) -> None:
        self.skipped[reason] += 1
        self._last_skipped = row


def _meanings(text: str) -> list[Any]:
    """On a command line, 7 stands for the string and for the number."""
    with suppress(msgspec.DecodeError):
        return [text, _decode(text)]
    return [text]


def _opened_key(key: bytes) -> Any:
    """Connect writes a key as JSON too, perhaps with a schema."""
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        if key.startswith((b"{", b'"')):
            opened = _decode(key)
            return opened["payload"] if type(opened) is dict and opened.keys() == {"schema", "payload"} else opened
    with suppress(UnicodeError):
        return key.decode() or None
    return None
