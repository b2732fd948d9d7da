"""Kafka's four codecs, with a limit: a batch of a few kilobytes can inflate to gigabytes."""

from functools import cached_property

import cramjam
import numpy as np
from aiokafka.errors import CorruptRecordException, UnsupportedCodecError

MAX_BATCH_BYTES = 64 << 20

_SNAPPY = 2
_STREAMS = {1: cramjam.gzip, 3: cramjam.lz4, 4: cramjam.zstd}
_XERIAL_MAGIC, _XERIAL_HEADER_BYTES = b"\x82SNAPPY\x00", 16
_NO_ROOM = "failed to write whole buffer"  # cramjam has one class for all its errors


class Inflater:
    @cached_property
    def _room(self) -> memoryview:
        return np.empty(MAX_BATCH_BYTES, np.uint8).data  # untouched pages cost no memory

    def inflate(self, codec: int, body: memoryview) -> bytes | None:
        """None if there would be more than MAX_BATCH_BYTES."""
        if codec != _SNAPPY and codec not in _STREAMS:
            raise UnsupportedCodecError(f"a batch is compressed with codec {codec}, which this Tercet does not know")
        try:
            if codec == _SNAPPY:
                return _inflate_snappy(body)
            return bytes(self._room[: _STREAMS[codec].decompress_into(body, self._room)])
        except cramjam.DecompressionError as error:
            if _NO_ROOM in str(error):
                return None
            raise CorruptRecordException(f"a compressed batch is damaged: {error}") from None


def _inflate_snappy(body: memoryview) -> bytes | None:
    """librdkafka writes one bare block. Java writes a header, and then blocks that each follow their length."""
    blocks = [body]
    if body[: len(_XERIAL_MAGIC)] == _XERIAL_MAGIC:
        blocks, end = [], _XERIAL_HEADER_BYTES
        while (start := end + 4) < len(body):
            end = start + int.from_bytes(body[end:start])
            blocks.append(body[start:end])
    if sum(map(cramjam.snappy.decompress_raw_len, blocks)) > MAX_BATCH_BYTES:
        return None
    return b"".join(map(cramjam.snappy.decompress_raw, blocks))
