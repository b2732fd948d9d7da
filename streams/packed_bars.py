"""Bars as rows of bytes, for scratch files that are sorted by series. They are never kept beyond one process."""

from collections.abc import Sequence

import numpy as np

from ..models.bars import Bars


def row_type(columns: int) -> np.dtype:
    """Returns the type of a row, for bars whose `values` have so many columns."""
    return np.dtype([("start_us", np.int64), ("end_us", np.int64), ("values", float, columns)])


def pack_by_series(bars: Bars) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's series, and the rows. They are sorted by series, and otherwise keep their order."""
    order = np.argsort(bars.series, kind="stable")
    rows = np.empty(len(bars), row_type(bars.values.shape[1]))
    for column in ("start_us", "end_us", "values"):
        rows[column] = getattr(bars, column).take(order, axis=0)
    return bars.series[order], rows


def unpack(by_series: Sequence[Sequence[bytes | bytearray]], columns: int) -> Bars:
    """Returns the bars of some runs of rows for each series, which is numbered by its place. They are read-only."""
    rows = np.frombuffer(b"".join(run for runs in by_series for run in runs), row_type(columns))
    counts = [sum(map(len, runs)) // rows.itemsize for runs in by_series]
    return Bars(np.repeat(np.arange(len(counts)), counts), rows["start_us"], rows["end_us"], rows["values"])
