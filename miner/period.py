"""Which part of a history is mined: `--since` and `--exclude`."""

import logging
import re
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import NamedTuple, Self

import numpy as np

from ..models.history import History
from ..schemas.errors import TercetError
from ..schemas.settings import Options
from ..schemas.settings.mining import Period
from ..schemas.time import iso, parse_time

log = logging.getLogger(__name__)

STRETCH = re.compile(r"(?:(?P<series>.+)@)?(?P<start>\d[^@/]*?)\.\.(?P<end>\d[^@/]*)", re.DOTALL)
"""`[SERIES@]START..END`"""


class _Exclusion(NamedTuple):
    text: str
    glob: str
    start_us: int
    end_us: int

    @classmethod
    def parse(cls, text: str, zone: str) -> Self:
        match = STRETCH.fullmatch(text)
        if not match:
            raise TercetError(f"--exclude: write {text!r} as [SERIES@]START..END, as in north@2024-03-05..2024-03-06")
        start_us = parse_time(match["start"], zone)
        end_us = parse_time(match["end"], zone)
        if end_us <= start_us:
            raise TercetError(f"--exclude: the end, {match['end']}, is not included, and must come after the start")
        return cls(text, match["series"] or "*", start_us, end_us)

    def covers(self, history: History) -> np.ndarray:
        """Whether each bar of a matching series lies wholly or partly in the period."""
        is_exact = self.glob in history.series
        matches = [name == self.glob if is_exact else fnmatchcase(name, self.glob) for name in history.series]
        bars = history.bars
        return np.array(matches, bool)[bars.series] & (bars.end_us > self.start_us) & (bars.start_us < self.end_us)


@dataclass(frozen=True)
class MinedPeriod:
    """The settings of `Period`, parsed. A bar that it leaves out is treated as if its ticks had never come."""

    since_us: int | None = None
    exclusions: tuple[_Exclusion, ...] = ()
    is_explicit: bool = False
    """Whether the exclusions were given to this command itself, and not in `tercet.toml` or a variable."""

    @classmethod
    def of(cls, options: Options, zone: str) -> Self:
        period = options.get(Period)
        return cls(
            since_us=parse_time(period.since, zone) if period.since else None,
            exclusions=tuple(_Exclusion.parse(text, zone) for text in period.exclude),
            is_explicit="exclude" in options.explicit,
        )

    def check(self, history: History, may_fail: bool = True) -> None:
        """Raises TercetError, or only warns, if `--since` leaves no bar or an `--exclude` leaves out none."""
        if may_fail and self.since_us is not None and (history.last_end_us() or self.since_us) <= self.since_us:
            raise TercetError(f"--since: the history has no bar after {iso(self.since_us)}")
        for exclusion in self.exclusions:
            if not exclusion.covers(history).any():
                problem = f"--exclude: {exclusion.text} leaves out nothing, as the history has no such series or time"
                if may_fail and self.is_explicit:
                    raise TercetError(problem)
                log.warning(problem)

    def apply(self, history: History) -> History:
        """Returns the history without the bars that are left out, and without the series that then have none."""
        if self.since_us is None and not self.exclusions:
            return history
        is_kept = np.ones(len(history.bars), bool) if self.since_us is None else history.bars.start_us >= self.since_us
        for exclusion in self.exclusions:
            is_kept &= ~exclusion.covers(history)
        bars = history.bars[is_kept]
        counts = np.bincount(bars.series[bars.end_us > bars.start_us], minlength=len(history.series))
        names = [name for name, count in zip(history.series, counts, strict=True) if count]
        return replace(history, bars=bars).of_series(names)
