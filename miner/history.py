"""History as the miner takes it: closed C bars and events, whether they came from files or from a topic."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from ..models.bars import Bars
from ..models.engine import Engine
from ..models.events import EventLog
from ..schemas.settings import Columns, Extras, Layout


@dataclass(frozen=True)
class History:
    series: dict[str, list[str]]
    """Names, in the order that `bars.series` indexes, each with its attributes."""
    named: bool
    """Whether the source named its series."""
    events: Sequence[tuple[str, str, int]]
    """Series, name and time."""
    bars: Bars

    @classmethod
    def read(cls, sources: Sequence[Any], layout: Layout, columns: Columns, extras: Extras) -> Self:
        from . import files  # polars starts threads, and only the first rank needs it

        events = files.read_events(extras.events, layout.timezone, columns) if extras.events else []
        names, bars, named = files.read_bars(sources, columns, layout)
        attributes = files.read_attributes(sources, columns, extras.attributes)
        return cls({name: attributes.get(name, []) for name in names}, named, events, bars)

    def until(self, time_us: int) -> Self:
        """What was known then."""
        events = [event for event in self.events if event[2] < time_us]
        return replace(self, events=events, bars=self.bars[self.bars.end_us <= time_us])

    def event_log(self) -> EventLog:
        log = EventLog()
        for event in self.events:
            log.add(*event)
        return log

    def engine(self, layout: Layout, app: str = "tercet") -> Engine:
        """One that knows these series and events, and has seen no bar yet."""
        engine = Engine(layout, app=app)
        for name in self.series:
            engine.add_series(name)
        engine.events = self.event_log()
        return engine
