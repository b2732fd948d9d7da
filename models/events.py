"""Events, such as holidays and regimes, kept by series."""

import json
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from math import inf

import numpy as np

from ..schemas.settings.layout import Layers
from ..schemas.tasks import TASKS
from ..schemas.time import DAY_US, Span

EVERY_SERIES = "*"
EVENT_PREFIXES = {name: spec.event_prefix for name, spec in TASKS.items() if spec.event_prefix}
"""By task, the start of the names of the events that it finds."""
LABEL_PREFIX = "label:"
"""The start of the names of the events that regimes are learnt from."""
MAX_NAMES = 64
"""How many names of events a live series may have."""
MAX_TIMES = 512
"""How many of the latest times of each name it keeps."""


def is_found(name: str) -> bool:
    """Whether a task finds the events of this name. The user gives all others."""
    return name.startswith(tuple(EVENT_PREFIXES.values()))


def as_events(found: Iterable[tuple[str, str, int]]) -> list[tuple[str, str, int]]:
    """Dates events just before the close at which they were found, so that the decision at that close sees them."""
    return [(series, name, close_us - 1) for series, name, close_us in found]


def lately_us(layers: Layers) -> int:
    """How long an event counts as having come lately, among a decision's features."""
    return DAY_US if layers.a[0].us < DAY_US else 4 * layers.a[0].us


def event_reach_us(layers: Layers, event_window: Span | None) -> int:
    """The age beyond which an event changes no decision."""
    return max(lately_us(layers), event_window.us if event_window else 0)


class EventLog:
    """The times of each series' events, by name.

    An event moves no watermark, so it may be announced ahead of its time. It counts once that time has passed.

    >>> log = EventLog()
    >>> log.add(EVERY_SERIES, "holiday", 1000)
    >>> log.since_us("holiday", ["north", "north"], np.array([900, 1500])).tolist()
    [inf, 500.0]
    """

    def __init__(self) -> None:
        self._times_us: dict[str, dict[str, list[int]]] = {}
        self.changed: set[str] = set()
        """The series to save at the next checkpoint, which then clears it."""

    def add(self, series: str, name: str, time_us: int) -> None:
        times_us = self._times_us.setdefault(series, {}).setdefault(name, [])
        index = bisect_left(times_us, time_us)
        if times_us[index : index + 1] != [time_us]:
            times_us.insert(index, time_us)
        self.changed.add(series)

    def add_found(self, found: Sequence[tuple[str, str, int]], first_closes_us: Mapping[str, int]) -> None:
        """Adds the events that a task found in a batch, and forgets those that no decision can see any more.

        Of each name, a decision sees only the latest. `first_closes_us` has each series' first close in the batch.
        """
        for series in {series for series, _, _ in found}:
            for name, times_us in self._times_us.get(series, {}).items():
                if len(times_us) > 1 and is_found(name):
                    del times_us[: max(bisect_left(times_us, first_closes_us[series]) - 1, 0)]
        for event in as_events(found):
            self.add(*event)

    def add_within_limits(self, series: str, name: str, time_us: int) -> bool:
        """Adds an event to a live log. Returns False, and adds nothing, if the series has too many names already."""
        by_name = self._times_us.get(series, {})
        if name not in by_name and len(by_name) >= MAX_NAMES:
            return False
        self.add(series, name, time_us)
        del self._times_us[series][name][:-MAX_TIMES]
        return True

    def has(self, series: str, name: str, time_us: int) -> bool:
        return time_us in self._times_us.get(series, {}).get(name, [])

    @property
    def names(self) -> list[str]:
        return sorted({name for by_name in self._times_us.values() for name in by_name})

    def since_us(self, name: str, series: list[str], times_us: np.ndarray) -> np.ndarray:
        """For each series and time, how long before it the event last happened. Infinite if it never has."""
        by_owner = {owner: self._times_us.get(owner, {}).get(name, ()) for owner in {*series, EVERY_SERIES}}

        def since_own_us(owners: list[str]) -> np.ndarray:
            rows = zip(map(by_owner.__getitem__, owners), times_us.tolist(), strict=True)
            return np.array(
                [now - own[earlier - 1] if (earlier := bisect_left(own, now)) else inf for own, now in rows], float
            )

        elapsed_us = since_own_us(series)
        if by_owner[EVERY_SERIES]:
            return np.minimum(elapsed_us, since_own_us([EVERY_SERIES] * len(series)))
        return elapsed_us

    def save(self, series: str) -> bytes:
        return json.dumps(self._times_us.get(series, {}), separators=(",", ":")).encode()

    def load(self, series: str, saved: bytes) -> None:
        self._times_us[series] = json.loads(saved)

    def forget(self, series: str) -> None:
        self._times_us.pop(series, None)
