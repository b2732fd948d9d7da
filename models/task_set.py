"""The companion methods of one library."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from ..schemas.library import Library, TaskModels
from ..schemas.settings import Layout
from .bars.windows import Lookbacks, WindowBatch
from .events import EVENT_PREFIXES, EventLog
from .task import KeyedState, Task, TaskOutput

if TYPE_CHECKING:
    from .decisions.task import DecisionTask


class Company:
    """Runs those that are wanted, and those whose events the library's decisions rest on."""

    def __init__(self, library: Library | None = None, wanted: Collection[str] = ()) -> None:
        self._library = library
        self._wanted = wanted
        self._members: dict[str, Task] = {}
        if library:
            self._members = build(library.companions, library.layout, {*wanted, *relied_on(library)})
        self.trail = max((member.trail for member in self._members.values()), default=0)

    def __bool__(self) -> bool:
        return bool(self._members)

    def step(
        self, trails: Lookbacks, series: Sequence[str], memories: Mapping[str, KeyedState], events: EventLog
    ) -> dict[str, TaskOutput]:
        """What each wanted one said. Their events go into the log, in time for the decisions at the same closes."""
        assert self._library
        glob = self._library.policy.serves
        library_id = self._library.id
        spoken = {}
        if glob != "*":
            served = np.flatnonzero([fnmatchcase(name, glob) for name in series])
            trails = trails[served]
            series = [series[row] for row in served.tolist()]
        first_us = dict(zip(reversed(series), trails.time_us[::-1].tolist(), strict=True))
        for kind, member in self._members.items():
            said = member.step(trails.latest(member.trail), series, memories[kind]) if len(series) else TaskOutput()
            events.add_found(said.events, first_us)
            if kind in self._wanted:
                spoken[kind] = said
                for record in said.records:
                    record["library"] = library_id
        return spoken

    def warm_up(self, trails: Lookbacks) -> None:
        for member in self._members.values():
            member.warm_up(trails.latest(member.trail))


def relied_on(library: Library) -> list[str]:
    """The kinds whose events its decisions rest on."""
    names = library.model.context.events
    return [kind for kind, prefix in EVENT_PREFIXES.items() if any(name.startswith(prefix) for name in names)]


def build(models: TaskModels, layout: Layout, kinds: Collection[str]) -> dict[str, Task]:
    """Those of the kinds that have a model. Each is imported only then, as most libraries have none."""
    members: dict[str, Task] = {}
    if models.forecasts and "forecasts" in kinds:
        from .forecasts import ForecastTask

        members["forecasts"] = ForecastTask(models.forecasts, layout)
    if models.regimes and "regimes" in kinds:
        from .regimes import RegimeTask

        members["regimes"] = RegimeTask(models.regimes, layout)
    if models.scenes and "scenes" in kinds:
        from .scenes import SceneTask

        members["scenes"] = SceneTask(models.scenes, layout)
    return members


# MERGED models/decisions/panel.py: Several libraries side by side, each for its own series.


def most_specific(globs: Sequence[str], series: str) -> str:
    """Of those that match: a plain name, else the one with most fixed characters. Failing all, any."""

    def rank(glob: str) -> tuple[bool, bool, int, str]:
        fixed = re.sub(r"\[.*?\]|[*?]", "", glob)
        return fnmatchcase(series, glob), fixed == glob, len(fixed), glob

    return max(globs, key=rank, default="*")


class LibraryRouter:
    """Judges of one layout. A series goes to the most specific that serves it."""

    def __init__(self, *judges: "DecisionTask") -> None:
        self.judges = judges
        self.layout = judges[0].layout
        self.lags_us = np.concatenate([judge.lags_us for judge in self.judges])
        self.trail = max(judge.company.trail for judge in judges)
        globs = [judge.serves for judge in judges]
        self._seat_of = lru_cache(1 << 18)(lambda series: globs.index(most_specific(globs, series)))

    def assign(self, occasions: WindowBatch, names: Sequence[str]) -> Iterator[tuple["DecisionTask", WindowBatch]]:
        """The occasions must have been cut with this panel's `lags_us`."""
        if len(self.judges) == 1:
            yield self.judges[0], occasions
            return
        seats = np.array([self._seat_of(names[row]) for row in occasions.series.tolist()])
        recalled = np.split(occasions.lagged, np.cumsum([len(judge.lags_us) for judge in self.judges]), axis=1)
        for seat in np.unique(seats):
            yield self.judges[seat], replace(occasions, lagged=recalled[seat])[seats == seat]
