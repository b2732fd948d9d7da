"""Runs a library over a history, with no broker."""

from collections.abc import Iterator, Sequence
from typing import Any

from ..models.decisions import Decided, Judge
from ..schemas.library import Library
from ..schemas.settings import Columns, Extras, Kafka, Options
from ..schemas.times import EARLIEST_US, parse_time
from .history import History


def read_for(library: Library, sources: Sequence[Any], options: Options) -> History:
    """Reads as the library's own history was read, unless the options name other columns."""
    extras = Extras(events=options.get(Extras).events)
    return History.read(sources, library.layout, options.get(Columns, library.columns), extras)


def replay_sources(
    sources: Sequence[Any], library: Library, options: Options, since: Any = None, abstentions: bool = False
) -> Iterator[Decided]:
    """The records from `since` on, some thousands at a time. Earlier bars only warm the windows."""
    since_us = parse_time(since, library.layout.timezone) if since else EARLIEST_US
    history, judge = read_for(library, sources, options), Judge(library.layout, library)
    judge.warm_up()
    engine = history.engine(library.layout, options.get(Kafka).app)
    for occasions in engine.windows.push(history.bars, judge.lags_us):
        wanted = occasions[occasions.time_us >= since_us]
        if len(wanted):
            yield judge.decide(wanted, engine.names, engine.events, engine.app, abstentions)
