"""Formats the times of records."""

from functools import lru_cache

import numpy as np

from ..schemas.time import iso

format_time = lru_cache(4096)(iso)
"""Many series close at one time."""


def iso_times(times_us: np.ndarray) -> list[str]:
    """Formats each time as `schemas.time.iso` does.

    >>> iso_times(np.array([0, 1_500_000]))
    ['1970-01-01T00:00:00Z', '1970-01-01T00:00:01.500000Z']
    """
    distinct_us, indexes = np.unique(times_us, return_inverse=True)  # many series share a time
    texts = np.datetime_as_string(distinct_us.astype("datetime64[us]"), timezone="UTC").tolist()
    return np.array([text.replace(".000000", "") for text in texts], object)[indexes].tolist()
