"""Several libraries side by side, each for its own series."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import lru_cache

import numpy as np

from ..windows import Occasions
from .judge import Judge


def most_specific(globs: Sequence[str], series: str) -> str:
    """Of those that match: a plain name, else the one with most fixed characters. Failing all, any."""

    def rank(glob: str) -> tuple[bool, bool, int, str]:
        fixed = re.sub(r"\[.*?\]|[*?]", "", glob)
        return fnmatchcase(series, glob), fixed == glob, len(fixed), glob

    return max(globs, key=rank, default="*")


class Panel:
    """Judges of one layout. A series goes to the most specific that serves it."""

    def __init__(self, *judges: Judge) -> None:
        self.judges = judges
        self.layout = judges[0].layout
        self.lags_us = np.concatenate([judge.lags_us for judge in self.judges])
        self.trail = max(judge.company.trail for judge in judges)
        globs = [judge.serves for judge in judges]
        self._seat_of = lru_cache(1 << 18)(lambda series: globs.index(most_specific(globs, series)))

    def assign(self, occasions: Occasions, names: Sequence[str]) -> Iterator[tuple[Judge, Occasions]]:
        """The occasions must have been cut with this panel's `lags_us`."""
        if len(self.judges) == 1:
            yield self.judges[0], occasions
            return
        seats = np.array([self._seat_of(names[row]) for row in occasions.series.tolist()])
        recalled = np.split(occasions.recalled, np.cumsum([len(judge.lags_us) for judge in self.judges]), axis=1)
        for seat in np.unique(seats):
            yield self.judges[seat], replace(occasions, recalled=recalled[seat])[seats == seat]
