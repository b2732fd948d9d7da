"""Isolated events, such as holidays, kept by series."""

import json
from bisect import bisect_left, insort
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ..schemas.tasks import TASKS

EVERY_SERIES = "*"
EVENT_PREFIXES = {name: spec.event_prefix for name, spec in TASKS.items() if spec.event_prefix}
MAX_NAMES = 64
MAX_TIMES = 512
"""A live series keeps this many kinds of event, and the latest so many times of each."""


def is_found(name: str) -> bool:
    """Whether a companion method finds such events. The others are given."""
    return name.startswith(tuple(EVENT_PREFIXES.values()))


def as_events(found: Iterable[tuple[str, str, int]]) -> list[tuple[str, str, int]]:
    """What a bar's close reveals counts for the decision at that close, and for none before."""
    return [(series, name, close_us - 1) for series, name, close_us in found]


class EventLog:
    """An event moves no watermark, so it may be announced ahead of its time. It counts once that time has passed."""

    def __init__(self) -> None:
        self._times: dict[str, dict[str, list[int]]] = {}
        self.changed: set[str] = set()
        """For whoever saves the series' events to clear."""

    def add(self, series: str, name: str, time_us: int) -> None:
        times = self._times.setdefault(series, {}).setdefault(name, [])
        if time_us not in times[bisect_left(times, time_us) :][:1]:
            insort(times, time_us)
        self.changed.add(series)

    def add_found(self, found: Sequence[tuple[str, str, int]], undecided_us: Mapping[str, int]) -> None:
        """Regimes and scenes. Of each kind, only the latest before a series' first undecided close stays with them."""
        for series in {series for series, _, _ in found}:
            for name, times in self._times.get(series, {}).items():
                if len(times) > 1 and is_found(name):
                    del times[: max(bisect_left(times, undecided_us[series]) - 1, 0)]
        for event in as_events(found):
            self.add(*event)

    def has(self, series: str, name: str, time_us: int) -> bool:
        return time_us in self._times.get(series, {}).get(name, [])

    def add_within_limits(self, series: str, name: str, time_us: int) -> bool:
        """For a log that runs for ever. Returns False, and adds nothing, if the series has too many kinds already."""
        by_name = self._times.get(series, {})
        if name not in by_name and len(by_name) >= MAX_NAMES:
            return False
        self.add(series, name, time_us)
        del self._times[series][name][:-MAX_TIMES]
        return True

    @property
    def names(self) -> list[str]:
        return sorted({name for by_name in self._times.values() for name in by_name})

    def since_us(self, name: str, series: list[str], times_us: np.ndarray) -> np.ndarray:
        """For each series and time, how long before it the event last happened. Infinite if it never has."""
        since = np.full(len(series), np.inf)
        for index, (own, now) in enumerate(zip(series, times_us.tolist(), strict=True)):
            for owner in (own, EVERY_SERIES):
                times = self._times.get(owner, {}).get(name, [])
                if earlier := bisect_left(times, now):
                    since[index] = min(since[index], now - times[earlier - 1])
        return since

    def save(self, series: str) -> bytes:
        return json.dumps(self._times.get(series, {}), separators=(",", ":")).encode()

    def load(self, series: str, saved: bytes) -> None:
        self._times[series] = json.loads(saved)

    def forget(self, series: str) -> None:
        self._times.pop(series, None)
