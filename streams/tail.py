"""`tercet tail`: follows one of an app's topics as JSON."""

import fnmatch
import re
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from datetime import datetime
from typing import Any, NamedTuple, Self

import msgspec

from ..schemas.control import MANIFEST_PREFIX
from ..schemas.errors import TercetError
from ..schemas.settings import Kafka
from ..schemas.settings.mining import DEFAULT_QUESTION
from ..schemas.tasks import DECISIONS, OPTIONAL_TASKS, STANDALONE_TASKS
from ..schemas.time import MILLISECOND_US, Span, parse_time, to_us
from .decode import with_keys
from .deletions import Deletions
from .kafka.admin import connect
from .kafka.batches import OFFSET, Message, Messages
from .kafka.consume import TopicReader
from .registry import read_registry

FOLLOWED = ("decisions", "outcomes", *OPTIONAL_TASKS, *STANDALONE_TASKS, "bars", "rejects", "ticks", "libraries")
"""The kinds of topic that can be followed."""


_UNDATED = ("rejects", "ticks", "libraries")
"""Those whose records have no `time` that can be relied on."""

_check_json = msgspec.json.Decoder(msgspec.Raw).decode


class Since(NamedTuple):
    """The value of `--since`."""

    time_us: int
    is_written: bool
    """Whether it is compared with when a record was written, and not with its own `time`."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """A length of time counts back from now, and goes by when records were written."""
        with suppress(ValueError):
            return cls(time.time_ns() // 1000 - Span.parse(text).us, is_written=True)
        with suppress(TercetError):
            return cls(parse_time(text, "UTC"), is_written=False)
        raise TercetError(f"--since {text!r} is not a time: write it as 1h, 2018-03-01 or 2018-03-01T06:00:00Z")


class _Dated(msgspec.Struct):
    time: datetime


def follow(
    kafka: Kafka, topic: str = "decisions", until: Callable[[], bool] = lambda: False, from_start: bool = True
) -> Generator[dict[str, Any], None, None]:
    """Yields each committed record of a topic as a dict. The arguments are those of `follow_lines`."""
    for lines in follow_lines(kafka, topic, until, from_start):
        yield from map(msgspec.json.decode, lines)


def follow_lines(
    kafka: Kafka,
    topic: str,
    until: Callable[[], bool],
    from_start: bool,
    series: Sequence[str] = (),
    since: Since | None = None,
) -> Iterator[list[bytes]]:
    """Yields a line of JSON for each committed record, a fetch at a time.

    `topic` may leave out the app's name. Once `until` returns true, what the topic then holds is read to its end.
    `series` has names or globs, one of which a record's key must match. Series that have been deleted are left out.
    """
    kind = topic.removeprefix(f"{kafka.app}.")
    if kind not in FOLLOWED:
        raise TercetError(f"cannot follow {topic!r}: choose one of {', '.join(FOLLOWED)}")
    if series and kind == "libraries":
        raise TercetError("--series does not go with libraries")
    reader = TopicReader(kafka, kind)
    skip_to: list[int] = []
    with connect(kafka, [kind]) as cluster:  # a reader may be up before any writer
        partitions = cluster.ensure_topics()[reader.topic].partitions
        if since and (since.is_written or kind in _UNDATED):
            skip_to = cluster.offsets_at(reader.topic, partitions, since.time_us // MILLISECOND_US)
    key_prefix = MANIFEST_PREFIX if kind == "libraries" else b""
    pattern = re.compile("|".join(rf"{re.escape(name)}\Z|{fnmatch.translate(name)}" for name in series))

    def is_wanted(key: bytes) -> bool:
        return bool(pattern.match(key.decode(errors="replace")))

    deletions = Deletions.of(read_registry(kafka)) if from_start and kind != "libraries" else Deletions()
    with closing(reader.read(until, from_start, skip_to=skip_to)) as fetches:
        for partition, fetched in fetches:
            messages = deletions.visible(fetched)
            messages = with_keys(messages, is_wanted) if series else messages
            if kind in ("rejects", "ticks"):  # producers may have written anything
                yield [_wrap_as_json(message, kind == "rejects") for message in messages.in_full(partition)]
                continue
            lines, bad_offset = _json_lines(messages, key_prefix)
            if deletions and kind == DECISIONS:
                lines = [_redacted(line, deletions) for line in lines]
            yield _dated_from(lines, since.time_us) if since and not skip_to else lines
            if bad_offset is not None:
                raise TercetError(f"offset {bad_offset} of {reader.topic}/{partition} is not JSON")


def lines_of_question(lines: list[bytes], question: str) -> list[bytes]:
    """Returns the lines of JSON that are about one question. A record that names none is about the default."""
    records = zip(lines, map(msgspec.json.decode, lines), strict=True)
    return [
        line
        for line, record in records
        if isinstance(record, dict) and record.get("question", DEFAULT_QUESTION) == question
    ]


def read_messages(kafka: Kafka, kind: str, until: Callable[[], bool]) -> Iterator[Message]:
    """Yields each committed message of the topic `<app>.<kind>` as it was written, with its key and headers."""
    for partition, messages in TopicReader(kafka, kind).read(until):
        yield from messages.in_full(partition)


def _redacted(line: bytes, deletions: Deletions) -> bytes:
    decision = msgspec.json.decode(line)
    return msgspec.json.encode(decision) if isinstance(decision, dict) and deletions.redact(decision) else line


def _dated_from(lines: list[bytes], since_us: int) -> list[bytes]:
    """Returns the lines of JSON whose `time` is not before this."""
    decode = msgspec.json.Decoder(_Dated).decode
    kept = []
    for line in lines:
        with suppress(msgspec.ValidationError):
            if to_us(decode(line).time) >= since_us:
                kept.append(line)
    return kept


def _json_lines(messages: Messages, key_prefix: bytes) -> tuple[list[bytes], int | None]:
    """Returns the values as single lines, up to the first that is not JSON, and that one's offset if there is one."""
    if not key_prefix:
        # Workers write each record on one line, and checking it takes a quarter of the time of formatting it.
        values = list(filter(None, messages.values()))
        joined = b"".join(values)
        if b"\n" not in joined and b"\r" not in joined:
            with suppress(msgspec.DecodeError, RecursionError):
                deque(map(_check_json, values), maxlen=0)
                return values, None
    lines = []
    for offset, (key, value) in zip(messages.spans[:, OFFSET].tolist(), messages.items(), strict=True):
        if value and (not key_prefix or key.startswith(key_prefix)):
            try:
                lines.append(msgspec.json.format(value, indent=-1))
            except (msgspec.DecodeError, RecursionError):
                return lines, offset
    return lines, None


def _wrap_as_json(message: Message, with_headers: bool) -> bytes:
    """Returns a JSON object that holds the message's bytes as text."""
    headers = message.headers if with_headers else []
    fields = [*headers, ("key", message.key), ("tick", message.value)]
    return msgspec.json.encode(
        {name: None if data is None else data.decode(errors="backslashreplace") for name, data in fields}
    )
