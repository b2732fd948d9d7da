"""Turns a run of foreign messages into records for the ticks topic, and rejects."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ...models.bars.batches import Table
from ...models.events import EVERY_SERIES
from ...schemas.rejects import RejectReason
from ...schemas.settings import Feed
from ...schemas.ticks import MAX_NAME_BYTES
from ...schemas.times import iso
from ..decoding.decoder import Decoder, Refusal
from ..decoding.names import name_hash
from ..log import Messages
from ..log.batches import END, OFFSET, START
from .picking import Picker

_encode = msgspec.json.Encoder().encode
_BAD_NAME = f"series: it is missing, or not a name of 1 to {MAX_NAME_BYTES} bytes. See --series"


@dataclass(frozen=True)
class Relayed(Table):
    """Ticks that a worker will accept."""

    offsets: np.ndarray
    """Of the messages that they came in."""
    time_us: np.ndarray
    hashes: np.ndarray
    """Of the keys. The remainder by the number of partitions is a series' home."""
    keys: np.ndarray
    texts: np.ndarray


NOTHING = Relayed(*(np.empty(0, dtype) for dtype in (np.int64, np.int64, np.int64, object, object)))


class Reject(NamedTuple):
    offset: int
    key: bytes
    message: bytes
    reason: RejectReason
    detail: str


class Translator:
    """The worker's own decoder judges each tick, so both hold it to the same rules."""

    def __init__(self, picker: Picker, feed: Feed) -> None:
        self.picker, self._decoder, self._has_zone = picker, Decoder(feed), feed.timezone != "UTC"

    def translate(self, messages: Messages) -> tuple[Relayed, list[Reject]]:
        """A message with bad ticks is rejected once, and its good ticks are relayed all the same."""
        numbers, keys, hashes, texts, refused = [], [], [], [], {}
        for number, (foreign_key, message) in enumerate(messages.items()):
            try:
                if messages.oversized:
                    raise Refusal(RejectReason.TOO_LARGE, f"a batch of {messages.oversized:,} is too large to inflate")
                picked = self.picker.pick(foreign_key, message)
            except Refusal as refusal:
                refused[number] = refusal.reason, refusal.detail
                continue
            for name, tick in picked:
                if home := type(name) in (str, int) and _key_and_hash(name):
                    numbers.append(number)
                    keys.append(home[0])
                    hashes.append(home[1])
                    texts.append(_encode(tick))
                else:
                    refused[number] = RejectReason.BAD_NAME, _BAD_NAME
        decoded = self._decoder.decode(_as_messages(texts))
        is_good = np.ones(len(texts), bool)
        for index, why in decoded.refused.items():
            is_good[index], refused[numbers[index]] = False, why
        if self._has_zone:  # the app's may be another
            for index in np.flatnonzero(is_good).tolist():
                texts[index] = _encode(msgspec.json.decode(texts[index]) | {"time": iso(int(decoded.time_us[index]))})
        offsets = messages.spans[:, OFFSET]
        relayed = Relayed(
            offsets[numbers],
            decoded.time_us,
            np.array(hashes, np.int64),
            *(np.array(each, object) for each in (keys, texts)),
        )
        order = sorted(refused)
        originals = Messages(messages.data, messages.spans[order]).items()
        rejects = [
            Reject(int(offsets[n]), *original, *refused[n]) for n, original in zip(order, originals, strict=True)
        ]
        return relayed if is_good.all() else relayed[is_good], rejects


@lru_cache(1 << 18)
def _key_and_hash(name: Any) -> tuple[bytes, int] | None:
    key = str(name).encode()
    return (key, name_hash(key)) if 0 < len(key) <= MAX_NAME_BYTES and name != EVERY_SERIES else None


def _as_messages(texts: list[bytes]) -> Messages:
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    spans = np.full((len(texts), 5), -1)
    spans[:, END] = lengths.cumsum()
    spans[:, START] = spans[:, END] - lengths
    return Messages(b"".join(texts), spans)
