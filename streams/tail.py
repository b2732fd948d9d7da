"""Follows one of an app's topics as JSON."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import msgspec
from aiokafka.record.util import decode_varint

from ..schemas.control import MANIFEST_PREFIX
from ..schemas.errors import TercetError
from ..schemas.settings import Kafka
from ..schemas.tasks import OPTIONAL_TASKS
from .kafka.admin import connect
from .kafka.batches import END, KEY_END, KEY_START, OFFSET, START, Messages
from .kafka.consume import TopicReader

FOLLOWED = ("decisions", "outcomes", *OPTIONAL_TASKS, "bars", "rejects", "ticks", "libraries")

_NULL_LENGTH = 1  # -1, as a zigzag number


class Message(NamedTuple):
    partition: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes]]


def follow(
    kafka: Kafka, topic: str = "decisions", until: Callable[[], bool] = lambda: False, from_start: bool = True
) -> Generator[dict[str, Any], None, None]:
    """The records of `follow_lines`, decoded."""
    for lines in follow_lines(kafka, topic, until, from_start):
        yield from map(msgspec.json.decode, lines)


def follow_lines(kafka: Kafka, topic: str, until: Callable[[], bool], from_start: bool) -> Iterator[list[bytes]]:
    """A line of JSON for each record, some at a time. `until` is that of `TopicReader.read`."""
    kind = topic.removeprefix(f"{kafka.app}.")
    if kind not in FOLLOWED:
        raise TercetError(f"cannot follow {topic!r}: choose one of {', '.join(FOLLOWED)}")
    with connect(kafka, [kind]) as cluster:  # a reader may be up before any writer
        cluster.ensure_topics()
    with closing(TopicReader(kafka, kind).read(until, from_start)) as runs:
        for number, run in runs:
            if kind in ("rejects", "ticks"):  # producers may have written anything
                yield [_as_text(message, kind == "rejects") for message in _one_by_one(number, run)]
                continue
            lines = []
            for offset, (key, value) in zip(run.spans[:, OFFSET].tolist(), run.items(), strict=True):
                if value and (kind != "libraries" or key.startswith(MANIFEST_PREFIX)):
                    try:
                        lines.append(msgspec.json.format(value, indent=-1))
                    except (msgspec.DecodeError, RecursionError):
                        yield lines
                        raise TercetError(f"offset {offset} of {kafka.app}.{kind}/{number} is not JSON") from None
            yield lines


def read_messages(kafka: Kafka, kind: str, until: Callable[[], bool]) -> Iterator[Message]:
    for number, run in TopicReader(kafka, kind).read(until):
        yield from _one_by_one(number, run)


def _one_by_one(partition: int, run: Messages) -> Iterator[Message]:
    data = run.data
    for key_start, key_end, start, end in run.spans[:, [KEY_START, KEY_END, START, END]].tolist():
        key = None if key_start < 0 else data[key_start:key_end]
        value = None if start == end and data[start - 1] == _NULL_LENGTH else data[start:end]
        yield Message(partition, key, value, _headers(data, end) if data[end] else [])


def _headers(data: bytes, at: int) -> list[tuple[str, bytes]]:
    """They follow a record's value: their count, and then each name and value after its length."""
    count, at = decode_varint(data, at)
    parts = []
    for _ in range(2 * count):
        length, start = decode_varint(data, at)
        at = start + max(length, 0)
        parts.append(data[start:at])
    return [(name.decode(errors="replace"), value) for name, value in zip(parts[::2], parts[1::2], strict=True)]


def _as_text(message: Message, with_headers: bool) -> bytes:
    fields = [*(message.headers if with_headers else ()), ("key", message.key), ("tick", message.value)]
    return msgspec.json.encode(
        {name: None if data is None else data.decode(errors="backslashreplace") for name, data in fields}
    )
