"""Messages that are arrays of ticks: taking them apart, and making them."""

import numpy as np

from ...models.kernels import compiled, inlined, kernel
from ...schemas.ticks import MAX_ARRAY_TICKS, MAX_MESSAGE_BYTES
from ..log.batches import END, KEY_END, KEY_START, OFFSET, START
from .literals import BACKSLASH, CLOSE_ARRAY, CLOSE_OBJECT, COMMA, OPEN_ARRAY, OPEN_OBJECT, QUOTE, byte_at, skip_space

_BUNDLE_BYTES = 64 << 10  # too few for MAX_ARRAY_TICKS


@compiled
def split_arrays(data: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """A span for each element, so that a bad one spoils no other. An array that is broken or too long stays whole."""
    pieces, count = np.empty((len(spans) + MAX_ARRAY_TICKS, 5), np.int64), 0
    for message in range(len(spans)):
        if count + MAX_ARRAY_TICKS > len(pieces):
            pieces = np.concatenate((pieces, pieces))
        count = _split(data, spans[message], pieces, count)
    return pieces[:count]


@inlined
def _split(data: np.ndarray, span: np.ndarray, pieces: np.ndarray, first: int) -> int:
    end, count = span[END], first
    at = skip_space(data, span[START], end)
    if byte_at(data, at, end) == OPEN_ARRAY and end - span[START] <= MAX_MESSAGE_BYTES:
        at = skip_space(data, at + 1, end)
        while byte_at(data, at, end) != CLOSE_ARRAY and at < end and count - first < MAX_ARRAY_TICKS:
            start = skip_space(data, at + (count > first), end)
            at = _element_end(data, start, end)
            _set_piece(pieces[count], span, start, at)
            count += 1
        if byte_at(data, at, end) == CLOSE_ARRAY and skip_space(data, at + 1, end) == end:
            return count
    _set_piece(pieces[first], span, span[START], end)
    return first + 1


@inlined
def _set_piece(piece: np.ndarray, message: np.ndarray, start: int, end: int) -> None:
    piece[OFFSET], piece[KEY_START], piece[KEY_END] = message[OFFSET], message[KEY_START], message[KEY_END]
    piece[START], piece[END] = start, end


@inlined
def _element_end(data: np.ndarray, at: int, end: int) -> int:
    """The next comma or closing bracket that is in no string and no nested value."""
    depth = 0
    while at < end:
        byte = data[at]
        if byte == QUOTE:
            at += 1
            while at < end and data[at] != QUOTE:
                at += 2 if data[at] == BACKSLASH else 1
        elif depth <= 0 and byte in (COMMA, CLOSE_ARRAY):
            return at
        else:
            depth += (byte in (OPEN_OBJECT, OPEN_ARRAY)) - (byte in (CLOSE_OBJECT, CLOSE_ARRAY))
        at += 1
    return end


def bundle(data: np.ndarray, spans: np.ndarray, groups: np.ndarray) -> list[tuple[int, bytes]]:
    """Joins the ticks of each group into few messages, in order. Returns each message with its group."""
    order = np.argsort(groups.astype(np.min_scalar_type(groups.max())), kind="stable")  # narrow types sort by radix
    joined = np.empty((spans[:, END] - spans[:, START] + 2).sum(), np.uint8)
    cuts = np.empty((len(spans), 3), np.int64)
    count, written = _join(data, spans, groups, order, joined, cuts), joined.tobytes()
    return [(group, written[start:end]) for group, start, end in zip(*cuts[:count].T.tolist(), strict=True)]


@kernel
def _join(
    data: np.ndarray, spans: np.ndarray, groups: np.ndarray, order: np.ndarray, joined: np.ndarray, cuts: np.ndarray
) -> int:
    at = count = index = 0
    while index < len(order):
        group, start, first = groups[order[index]], at, index
        while index < len(order) and groups[order[index]] == group:
            tick = data[spans[order[index], START] : spans[order[index], END]]
            if index > first and at - start + len(tick) > _BUNDLE_BYTES:
                break
            joined[at], target = COMMA, joined[at + 1 :]
            for position in range(len(tick)):
                target[position] = tick[position]
            at, index = at + 1 + len(tick), index + 1
        joined[start], joined[at] = OPEN_ARRAY, CLOSE_ARRAY
        at += 1
        alone = index == first + 1  # it goes without brackets, which might take it over the limit
        cuts[count, 0], cuts[count, 1], cuts[count, 2] = group, start + alone, at - alone
        count += 1
    return count
