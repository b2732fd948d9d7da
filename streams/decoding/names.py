"""The distinct series of a run, found without a Python object for each tick."""

import numpy as np

from ...models.kernels import inlined, kernel

_SEED, _MULTIPLIER, _WORD = 0x9747B28C, 0x5BD1E995, 0xFFFFFFFF


def distinct_names(data: bytes, spans: np.ndarray) -> tuple[list[bytes], np.ndarray, np.ndarray]:
    """The distinct names at these (start, end) spans, their hashes, and for each span its name's number."""
    table = np.full(1 << (2 * len(spans)).bit_length(), -1, np.int32)
    found, numbers = np.empty((len(spans), 3), np.int64), np.empty(len(spans), np.int64)
    starts, ends, hashes = found[: _intern(np.frombuffer(data, np.uint8), spans, table, found, numbers)].T
    return [data[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)], hashes, numbers


def name_hash(name: bytes) -> int:
    """Its remainder by the number of partitions is the series' home."""
    return _murmur2(np.frombuffer(name, np.uint8))


@inlined
def _murmur2(name: np.ndarray) -> int:
    """As Java's partitioner has it, without the sign bit."""
    whole, mixed = len(name) & ~3, np.int64(_SEED ^ len(name))
    for at in range(0, whole, 4):
        word = np.int64(name[at] | name[at + 1] << 8 | name[at + 2] << 16 | name[at + 3] << 24) * _MULTIPLIER & _WORD
        mixed = (mixed * _MULTIPLIER ^ (word ^ word >> 24) * _MULTIPLIER) & _WORD
    if len(name) > whole:
        for at in range(whole, len(name)):
            mixed ^= np.int64(name[at]) << 8 * (at - whole)
        mixed = mixed * _MULTIPLIER & _WORD
    mixed = (mixed ^ mixed >> 13) * _MULTIPLIER & _WORD
    return int((mixed ^ mixed >> 15) & 0x7FFFFFFF)


@inlined
def _same(one: np.ndarray, other: np.ndarray) -> bool:
    index = 0
    while index < len(one) == len(other) and one[index] == other[index]:
        index += 1
    return index == len(one) == len(other)


@kernel
def _intern(data: np.ndarray, spans: np.ndarray, table: np.ndarray, found: np.ndarray, numbers: np.ndarray) -> int:
    count, mask = 0, len(table) - 1
    for index in range(len(spans)):
        name = data[spans[index, 0] : spans[index, 1]]
        hashed = _murmur2(name)
        slot = hashed >> 10 & mask  # one partition's names share their lowest bits
        while table[slot] >= 0 and not _same(name, data[found[table[slot], 0] : found[table[slot], 1]]):
            slot = slot + 1 & mask
        if table[slot] < 0:
            table[slot] = count
            found[count, 0], found[count, 1], found[count, 2] = spans[index, 0], spans[index, 1], hashed
            count += 1
        numbers[index] = table[slot]
    return count
