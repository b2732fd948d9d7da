"""The maximal information coefficient (Reshef et al., 2011), by their approximate search over grids."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ....schemas.errors import TercetError
from ...jit import kernel

_CELLS_EXPONENT = 0.6
_CLUMPS_PER_COLUMN = 15


def mic(x: ArrayLike, y: ArrayLike) -> float:
    """Returns how much one variable tells of the other, from 0 to 1, on the best small grid over the pairs.

    >>> x = np.arange(100)
    >>> round(mic(x, (x - 49.5) ** 2), 6)
    1.0
    """
    x = np.asarray(x, np.float64)
    y = np.asarray(y, np.float64)
    if x.ndim != 1 or x.shape != y.shape or not np.isfinite([x, y]).all():
        raise TercetError("MIC needs two rows of finite numbers, equally long")
    x_ranks = np.unique(x, return_inverse=True)[1]
    y_ranks = np.unique(y, return_inverse=True)[1]
    return min(max(_best_score(x_ranks, y_ranks), _best_score(y_ranks, x_ranks)), 1.0) if len(x) else 0.0


def _best_score(x_ranks: np.ndarray, y_ranks: np.ndarray) -> float:
    """The highest normalised mutual information of grids whose rows share y out evenly, with the best columns."""
    count = len(x_ranks)
    best = 0.0
    cells = max(count**_CELLS_EXPONENT, 4)
    by_x = np.argsort(x_ranks)
    x_ranks = x_ranks[by_x]
    y_ranks = y_ranks[by_x]
    m_log_m = np.arange(count + 1) * np.log(np.maximum(np.arange(count + 1), 1))
    for wanted_rows in range(2, int(cells / 2) + 1):
        rows = _even_parts(y_ranks, wanted_rows)
        columns = int(cells / wanted_rows)
        row_count = int(rows.max()) + 1
        if row_count < 2:
            continue
        clumps = _clumps(x_ranks, rows)
        if clumps[-1] >= _CLUMPS_PER_COLUMN * columns:
            clumps = _even_parts(clumps, _CLUMPS_PER_COLUMN * columns)
        tallies = np.bincount((clumps + 1) * row_count + rows, minlength=(clumps[-1] + 2) * row_count)
        before = tallies.reshape(-1, row_count).cumsum(axis=0)
        costs = np.zeros((len(before), columns))
        _least_costs(before, m_log_m, costs)
        scales = count * np.log(np.minimum(np.arange(2, columns + 1), row_count))
        best = max(best, float(((costs[-1, 0] - costs[-1, 1:]) / scales).max()))
    return best


def _even_parts(ranks: np.ndarray, parts: int) -> np.ndarray:
    """Each point's part, when they are cut in order into parts as even as ties allow."""
    groups = np.bincount(ranks)
    _sizes_to_parts(groups, len(ranks), parts)
    return groups[ranks]


@kernel
def _sizes_to_parts(groups: np.ndarray, remaining: int, parts: int) -> None:
    """Replaces the size of each group of ties by the number of its part."""
    part = 0
    filled = 0
    target = remaining / parts
    for index in range(len(groups)):
        size = groups[index]
        if filled and abs(filled + size - target) >= abs(filled - target):
            part += 1
            filled = 0
            target = remaining / (parts - part)
        groups[index] = part
        filled += size
        remaining -= size


def _clumps(x_ranks: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Numbers the runs that stay in one row. Tied points that span rows are a run of their own."""
    mixed = np.zeros(len(rows), bool)
    mixed[x_ranks[1:][(x_ranks[1:] == x_ranks[:-1]) & (rows[1:] != rows[:-1])]] = True
    labels = np.where(mixed[x_ranks], -1 - x_ranks, rows)
    return np.concatenate([[0], np.cumsum(labels[1:] != labels[:-1])])


@kernel
def _least_costs(before: np.ndarray, m_log_m: np.ndarray, costs: np.ndarray) -> None:
    """costs[c, k] becomes the least entropy, in all, of the first c clumps in at most k + 1 columns.

    before[c, r] counts the points of row r in the first c clumps.
    """
    for end in range(1, len(before)):
        for cuts in range(costs.shape[1]):
            costs[end, cuts] = math.inf
        for start in range(end):
            points = 0
            cost = 0.0
            for row in range(before.shape[1]):
                inside = before[end, row] - before[start, row]
                points += inside
                cost -= m_log_m[inside]
            cost += m_log_m[points]
            if start == 0:
                costs[end, 0] = cost
            for cuts in range(1, costs.shape[1]):
                costs[end, cuts] = min(costs[end, cuts], costs[start, cuts - 1] + cost)
