"""The layout that puts one window in each SIMD lane."""

from typing import NamedTuple

import numpy as np

from ..kernels import compiled
from .lanes import LANES, aligned_floats


class Packing(NamedTuple):
    """Windows dealt into blocks of `LANES`, all of one length within a block."""

    values: np.ndarray
    """The blocks end to end, each laid out [time][channel][lane]."""
    blocks: np.ndarray
    """Each block's length, and how many of its lanes are in use."""
    members: np.ndarray
    """The window in each lane of each block, in rising order. Spare lanes repeat the last."""


def pack(windows: np.ndarray, lengths: np.ndarray) -> Packing:
    count, longest, channels = windows.shape
    blocks, members = _deal(lengths)
    values = aligned_floats(int(blocks[:, 0].sum()) * channels * LANES)
    _transpose(windows.reshape(count, longest * channels), channels, blocks, members, values)
    return Packing(values, blocks, members)


def _deal(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(lengths, kind="stable")
    sizes = np.bincount(lengths)
    ends = np.cumsum(sizes)
    blocks_of_length = -(-sizes // LANES)
    length = np.repeat(np.arange(len(sizes)), blocks_of_length)
    blocks_left = np.cumsum(blocks_of_length)[length] - np.arange(len(length))
    first = (ends - sizes + blocks_of_length * LANES)[length] - blocks_left * LANES
    used = np.minimum(ends[length] - first, LANES)
    return np.column_stack([length, used]), order[first[:, None] + np.minimum(np.arange(LANES), used[:, None] - 1)]


@compiled
def _transpose(windows: np.ndarray, channels: int, blocks: np.ndarray, members: np.ndarray, packed: np.ndarray) -> None:
    start = 0
    for block in range(len(blocks)):
        size = blocks[block, 0] * channels
        for lane in range(LANES):
            member = np.uintp(members[block, lane])
            for position in range(size):
                packed[np.uintp(start + position * LANES + lane)] = windows[member, position]
        start += size * LANES
