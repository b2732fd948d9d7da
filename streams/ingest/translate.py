"""Turns a fetch from the source into records for the ticks topic, and into rejects."""

import logging
import zlib
from dataclasses import dataclass
from functools import lru_cache
from math import isnan
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from ...models.bars.tables import ArrayTable
from ...models.events import EVERY_SERIES
from ...schemas.settings import Columns, Encoding, Feed, Options, Relay
from ...schemas.ticks import MAX_NAME_BYTES, RejectReason
from ...schemas.time import EARLIEST_US, LATEST_US, iso
from ..decode.decoder import InvalidTick, TickDecoder, name_hash
from ..kafka.batches import END, OFFSET, SPAN_COLUMNS, START, Messages
from ..known_messages import KnownMessage
from .decoders import RecognisedFormat, has_id_headers, make_decoder, recognise_format
from .extract import TickExtractor, TicksPartition, Undecodable
from .formats import Row

log = logging.getLogger(__name__)

_KAFKA_HASH_BITS = 31
_BAD_NAME_DETAIL = f"series: it is missing, or not a name of 1 to {MAX_NAME_BYTES} bytes. See --series"

_encode = msgspec.json.Encoder().encode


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

    def __init__(self, extractor: TickExtractor, feed: Feed, encoding: Encoding | None = None) -> None:
        self.extractor = extractor
        self._decoder = TickDecoder(feed)
        self._channels = ["value", *(channel.name for channel in feed.channels)]
        self._has_zone = feed.timezone != "UTC"
        self._encoding = encoding or Encoding()
        self._has_found_ticks = False
        self.has_valueless_schema = False
        """Whether it has met a registry's schema that lacks the value's field."""
        self.covariate_only_ticks = 0
        """How many of its ticks have had a covariate and no value."""
        self.other_format: RecognisedFormat | None = None
        """What the last message that gave no tick looks like, if that is not what was asked for."""

    @classmethod
    def of(cls, options: Options) -> Self:
        """Returns the translator that a relay's settings describe."""
        feed = options.get(Feed)
        encoding = options.get(Encoding)
        return cls(
            TickExtractor(options.get(Columns), feed, options.get(Relay), make_decoder(encoding)), feed, encoding
        )

    def translate(
        self, messages: Messages, origin: TicksPartition | None = None
    ) -> tuple[RelayedTicks, list[RejectedMessage]]:
        """Returns the good ticks and the rejects. A message is rejected once, and its good ticks still count.

        If it raises RegistryUnavailable, it has counted nothing, and can be called again.
        """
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
        is_missing = np.isnan(decoded.values)
        self.covariate_only_ticks += int((is_valid & is_missing[:, 0] & ~is_missing[:, 1:].all(axis=1)).sum())
        self._warn_of_new_schemas()
        if not self._has_found_ticks and is_valid.any():
            self._has_found_ticks = True
            self.extractor.narrow()
        return ticks if is_valid.all() else ticks[is_valid], _to_rejects(messages, errors)

    def describe(self, ticks: RelayedTicks) -> list[Row]:
        """Returns ticks as a worker would read them, with their series, and with their times in ISO 8601."""
        texts = ticks.texts.tolist()
        decoded = self._decoder.decode(_as_messages(texts))
        rows = []
        for index, (key, time_us, values) in enumerate(
            zip(ticks.keys, decoded.time_us.tolist(), decoded.values.tolist(), strict=True)
        ):
            fields = {name: value for name, value in zip(self._channels, values, strict=True) if not isnan(value)}
            fields = fields or msgspec.json.decode(texts[index])  # known values
            rows.append({"series": key.decode(), "time": iso(time_us)} | fields)
        return rows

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
        undecodable = []
        message = b""
        for row, ((source_key, message), record) in enumerate(self.extractor.prepare(messages)):
            try:
                extracted = extract(source_key, message, origin, record)
            except Undecodable as error:
                undecodable.append((row, message, error.summary))
                errors[row] = (error.reason, error.detail)
                continue
            except InvalidTick as error:
                errors[row] = (error.reason, error.detail)
                continue
            for name, tick in extracted:
                is_known = "known" in tick and type(tick["known"]) is dict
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
        if undecodable:
            self._name_formats(undecodable, errors, has_id_headers(messages))
        elif message and not texts and not (self._encoding.format or self._encoding.schema):
            self.other_format = recognise_format(message, self._encoding, has_id_headers(messages))  # some are JSON too
        return candidates, errors

    def _name_formats(
        self, undecodable: list[tuple[int, bytes, str]], errors: dict[int, tuple[RejectReason, str]], has_header: bool
    ) -> None:
        """Puts the format of each undecodable message, where that is clear, in place of the parser's error."""
        for row, message, summary in undecodable:
            self.other_format = recognise_format(message, self._encoding, has_header)
            if self.other_format:
                errors[row] = (RejectReason.MALFORMED, f"{summary}, and looks like {self.other_format}")

    def _warn_of_new_schemas(self) -> None:
        """A producer may have renamed the field, and its ticks would then stop without a word."""
        for schema, parsed in self.extractor.decoder.take_new_schemas():
            if path := self.extractor.lacks_value(parsed):
                self.has_valueless_schema = True
                log.warning(f"The registry's {schema} has no field {path!r}, so its messages give no value.")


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
