"""`tercet tail`: follows one of an app's topics as JSON."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any

import msgspec

from ..schemas.control import MANIFEST_PREFIX
from ..schemas.errors import TercetError
from ..schemas.settings import Kafka
from ..schemas.settings.mining import DEFAULT_QUESTION
from ..schemas.tasks import OPTIONAL_TASKS, STANDALONE_TASKS
from .kafka.admin import connect
from .kafka.batches import OFFSET, Message, Messages
from .kafka.consume import TopicReader

FOLLOWED = ("decisions", "outcomes", *OPTIONAL_TASKS, *STANDALONE_TASKS, "bars", "rejects", "ticks", "libraries")
"""The kinds of topic that can be followed."""


def follow(
    kafka: Kafka, topic: str = "decisions", until: Callable[[], bool] = lambda: False, from_start: bool = True
) -> Generator[dict[str, Any], None, None]:
    """Yields each committed record of a topic as a dict. The arguments are those of `follow_lines`."""
    for lines in follow_lines(kafka, topic, until, from_start):
        yield from map(msgspec.json.decode, lines)


def follow_lines(kafka: Kafka, topic: str, until: Callable[[], bool], from_start: bool) -> Iterator[list[bytes]]:
    """Yields a line of JSON for each committed record, a fetch at a time.

    `topic` may leave out the app's name. Once `until` returns true, what the topic then holds is read to its end.
    """
    kind = topic.removeprefix(f"{kafka.app}.")
    if kind not in FOLLOWED:
        raise TercetError(f"cannot follow {topic!r}: choose one of {', '.join(FOLLOWED)}")
    with connect(kafka, [kind]) as cluster:  # a reader may be up before any writer
        cluster.ensure_topics()
    reader = TopicReader(kafka, kind)
    key_prefix = MANIFEST_PREFIX if kind == "libraries" else b""
    with closing(reader.read(until, from_start)) as fetches:
        for partition, messages in fetches:
            if kind in ("rejects", "ticks"):  # producers may have written anything
                yield [_wrap_as_json(message, kind == "rejects") for message in messages.in_full(partition)]
                continue
            lines, bad_offset = _json_lines(messages, key_prefix)
            yield lines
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


def _json_lines(messages: Messages, key_prefix: bytes) -> tuple[list[bytes], int | None]:
    """Returns the values as single lines, up to the first that is not JSON, and that one's offset if there is one."""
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
