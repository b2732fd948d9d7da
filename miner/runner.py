"""Runs a library over a history, with no broker."""

import logging
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from ..models.decisions.records import RecordDict
from ..models.engine import Engine
from ..models.events import is_found
from ..models.history import History
from ..models.task import KeyedState, Task, TaskInput, TaskOutput
from ..models.task_set import LibraryRouter, Outputs, TaskSet
from ..schemas.errors import TercetError, list_names
from ..schemas.library import Library
from ..schemas.settings import Columns, Extras, Kafka, Layout, Mining, Options
from ..schemas.time import from_us, parse_time, to_us
from .history import read_history
from .job import min_confidences

log = logging.getLogger(__name__)


def read_history_for(library: Library, sources: Sequence[Any], options: Options) -> History:
    """Reads as the library's own history was read, unless the options name other columns."""
    extras = Extras(events=options.get(Extras).events)
    return read_history(sources, library.layout, options.get(Columns, library.columns), extras)


def replay_sources(
    sources: Sequence[Any],
    library: Library,
    options: Options,
    since: Any = None,
    abstentions: bool = False,
    companions: Sequence[str] = (),
) -> Iterator[Outputs]:
    """The records from `since` on, some thousands at a time.

    Earlier bars are decided on too, unseen, so that the drift rule stands where a worker's would.
    """
    for kind in companions:
        if getattr(library.companions, kind) is None:
            raise TercetError(f"library {library.id} has no {kind}: mine it with --{kind}")
    judge = TaskSet.of(library.layout, library, companions, _thresholds(library, options))
    history = read_history_for(library, sources, options)
    judge.warm_up()
    needed = [name for name in library.model.context.events if not is_found(name)]
    if needed and not history.events:
        log.warning(
            f"The library expects the events {list_names(needed)}. Without --events, it takes none to have happened."
        )
    engine = engine_for(history, library.layout, options.get(Kafka).app)
    panel = LibraryRouter(judge)
    if not since:
        yield from engine.run_to_the_end(history.bars, panel, abstentions)
        return
    first = from_us(parse_time(since, library.layout.timezone))
    earlier = history.bars.end_us < to_us(first)
    for _ in engine.run(history.bars[earlier], panel):
        pass
    for outputs in engine.run_to_the_end(history.bars[~earlier], panel, abstentions):
        for output in outputs.values():
            output.records = _since(first, output.records)
            output.outcomes = _since(first, output.outcomes)
        yield outputs


def _thresholds(library: Library, options: Options) -> list[float] | None:
    """Only an explicit option counts: the one in `tercet.toml` is for mining, and workers do not read it either."""
    if "min_confidence" not in options.explicit:
        return None
    asked = min_confidences(Options({"min_confidence": options.given["min_confidence"]}).get(Mining), library.question)
    for outcome, wanted, proven in zip(library.question.outcome.classes, asked, library.policy.thresholds, strict=True):
        if wanted < proven:
            raise TercetError(
                f"--min-confidence: the library's calls of {outcome} were checked only from {proven} up. To call at "
                f"{wanted}, mine it again with that --min-confidence"
            )
    return asked


def _since(first: datetime, records: list[RecordDict]) -> list[RecordDict]:
    return [record for record in records if datetime.fromisoformat(record["time"]) >= first]


def engine_for(history: History, layout: Layout, app: str = "tercet") -> Engine:
    """An engine that knows the history's series and events, and has seen no bar yet."""
    engine = Engine(layout, app=app)
    for name in history.series:
        engine.add_series(name)
    engine.state.events = history.event_log()
    return engine


def run_task(
    history: History, layout: Layout, companion: Task, memory: KeyedState | None = None
) -> Iterator[TaskOutput]:
    names = list(history.series)
    memory = memory or KeyedState()
    for windows in history.closes(layout, lookback=companion.lookback, windows=False):
        yield companion.step(TaskInput([names[row] for row in windows.series.tolist()], windows), memory)
