"""The companion methods of one library."""

from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase

import numpy as np

from ...schemas.library import CompanionModels, Library
from ...schemas.settings import Layout
from ..events import EVENT_PREFIXES, EventLog
from ..windows import Trails
from .contract import Companion, Memory, Said


class Company:
    """Runs those that are wanted, and those whose events the library's decisions rest on."""

    def __init__(self, library: Library | None = None, wanted: Collection[str] = ()) -> None:
        self._library, self._wanted = library, wanted
        self._members: dict[str, Companion] = {}
        if library:
            self._members = build(library.companions, library.layout, {*wanted, *relied_on(library)})
        self.trail = max((member.trail for member in self._members.values()), default=0)

    def __bool__(self) -> bool:
        return bool(self._members)

    def step(
        self, trails: Trails, series: Sequence[str], memories: Mapping[str, Memory], events: EventLog
    ) -> dict[str, Said]:
        """What each wanted one said. Their events go into the log, in time for the decisions at the same closes."""
        assert self._library
        glob, library_id, spoken = self._library.policy.serves, self._library.id, {}
        if glob != "*":
            served = np.flatnonzero([fnmatchcase(name, glob) for name in series])
            trails, series = trails[served], [series[row] for row in served.tolist()]
        first_us = dict(zip(reversed(series), trails.time_us[::-1].tolist(), strict=True))
        for kind, member in self._members.items():
            said = member.step(trails.latest(member.trail), series, memories[kind]) if len(series) else Said()
            events.add_found(said.events, first_us)
            if kind in self._wanted:
                spoken[kind] = said
                for record in said.records:
                    record["library"] = library_id
        return spoken

    def warm_up(self, trails: Trails) -> None:
        for member in self._members.values():
            member.warm_up(trails.latest(member.trail))


def relied_on(library: Library) -> list[str]:
    """The kinds whose events its decisions rest on."""
    names = library.model.context.events
    return [kind for kind, prefix in EVENT_PREFIXES.items() if any(name.startswith(prefix) for name in names)]


def build(models: CompanionModels, layout: Layout, kinds: Collection[str]) -> dict[str, Companion]:
    """Those of the kinds that have a model. Each is imported only then, as most libraries have none."""
    members: dict[str, Companion] = {}
    if models.forecasts and "forecasts" in kinds:
        from ..forecasts import ForecastCompanion

        members["forecasts"] = ForecastCompanion(models.forecasts, layout)
    if models.regimes and "regimes" in kinds:
        from ..regimes import RegimeCompanion

        members["regimes"] = RegimeCompanion(models.regimes, layout)
    if models.scenes and "scenes" in kinds:
        from ..scenes import SceneCompanion

        members["scenes"] = SceneCompanion(models.scenes, layout)
    return members
