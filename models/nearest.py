"""Picks the nearest few from rows of distances."""

import numpy as np

from .kernels import compiled

_GROUPS = 128


def nearest(distances: np.ndarray, count: int) -> np.ndarray:
    """For each row of float32 distances, none negative, the columns of the least `count`. Ties go to the first."""
    found = np.empty((len(distances), min(count, distances.shape[1])), np.int64)
    # Such floats are in the same order as their bits, and the least of integers is something LLVM will vectorise.
    _select(np.ascontiguousarray(distances, np.float32).view(np.int32), found)
    return found


@compiled
def _select(distances: np.ndarray, found: np.ndarray) -> None:
    columns, count = distances.shape[1], found.shape[1]
    groups = max(_GROUPS, 2 * count)
    least, keys = np.empty(groups, np.int32), np.empty(columns + 1, np.int64)
    for index in range(len(distances)):
        row = distances[index]
        # `count` groups each hold a distance no greater than the bound, so few others pass it, and none that matter.
        bound = np.int64(2**31 - 1)
        if columns >= 2 * groups:
            for group in range(groups):
                least[group] = row[group]
            for start in range(groups, columns - groups + 1, groups):
                for group in range(groups):
                    least[group] = min(least[group], row[np.uint64(start + group)])
            low = np.int64(0)
            while bound - low > 1 << 16:
                middle, under = np.int32((low + bound) // 2), 0
                for group in range(groups):
                    under += least[group] <= middle
                low, bound = (low, np.int64(middle)) if under >= count else (np.int64(middle), bound)

        kept = 0
        for column in range(columns):
            if row[column] <= bound:
                keys[kept] = np.int64(row[column]) << 32 | column
                kept += 1
                if kept == 4 * groups:  # only when many distances are equal
                    _place(keys, kept, found[index])
                    for rank in range(count):
                        keys[rank] = np.int64(row[found[index, rank]]) << 32 | found[index, rank]
                    kept, bound = count, (keys[count - 1] >> 32) - 1
        _place(keys, kept, found[index])


@compiled
def _place(keys: np.ndarray, kept: int, found: np.ndarray) -> None:
    """Ranks each key by counting the smaller ones: for a few dozen that beats a sort, as it never branches."""
    for one in range(kept):
        key, rank = keys[one], 0
        for other in range(kept):
            rank += keys[other] < key
        if rank < len(found):
            found[rank] = key & 0xFFFFFFFF
