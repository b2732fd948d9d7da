"""A source from files: their bars, and the records that workers would write for them with these libraries."""

import logging
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

import msgspec

from ...miner.anomaly_api import choose_layout
from ...miner.history import read_history
from ...miner.runner import Runner, check_run_together, read_history_for, run_standalone
from ...miner.watch_files import load_watches
from ...miner.watching import match_records
from ...models.anomalies.task import AnomalyTask
from ...models.decisions.records import RecordDict
from ...models.history import History
from ...models.standalone import TaskSetup
from ...models.task_set import TaskSet
from ...readers import expand_sources
from ...schemas.errors import TercetError, list_names
from ...schemas.library import Library
from ...schemas.settings import Columns, Extras, Kafka, Layout, Options
from ...schemas.settings.base import flag
from ...schemas.settings.tasks import Watching
from ...streams.bars_topic import encode_event
from ...streams.known_messages import messages_of
from .cache import INPUTS
from .source import Source, time_of

log = logging.getLogger(__name__)

_BARS_PER_BATCH = 1 << 17
_RECORDS_PER_BATCH = 1 << 14


class FileSource(Source):
    """Reads the files at once, so that a mistake ends the command. The tasks then run in a thread."""

    layout: Layout

    def __init__(self, files: list[Path], library_files: Sequence[Path], step: str | None, options: Options) -> None:
        super().__init__(list_names([path.name for path in files]), options.get(Kafka).app)
        self._files = files
        libraries = [library for path in library_files for library in Library.load_all(path)]
        sources = list(expand_sources(files))  # a pipe can be read only once
        if libraries:
            check_run_together(libraries)
            self.layout = libraries[0].layout
            self._columns = options.get(Columns, libraries[0].columns)
            history = read_history_for(libraries[0], sources, options)
        else:
            self.layout, self._columns = choose_layout(sources, step, options, every_column=True)
            history = read_history(sources, self.layout, self._columns, Extras(), known="unused")
        self.active = {library.scope: library for library in libraries}
        given = load_watches(options.get(Watching).watches)
        self.watches = {watch.name: watch for watch in (*(w for each in libraries for w in each.watches), *given)}
        self._history: History | None = history
        self._positions = count()
        self._share_read = 0.0
        self._problem = ""

    def start(self) -> None:
        threading.Thread(target=self._fill, name="files", daemon=True).start()

    @property
    def share_read(self) -> float:
        return self._share_read

    @property
    def problem(self) -> str:
        return self._problem

    def library(self, library_id: str) -> Library:
        return next(library for library in self.active.values() if library.id == library_id)

    def command_words(self) -> list[str]:
        words = list(map(str, self._files))
        given = self._columns.model_dump(exclude_defaults=True)
        given |= self.layout.model_dump(include={"timezone", "session_start", "holidays"}, exclude_defaults=True)
        for name, value in given.items():
            text = ",".join(value) if isinstance(value, tuple) else value
            words.append(flag(name) if value is True else f"{flag(name)}={text}")
        return words

    def _fill(self) -> None:
        assert self._history is not None
        history = self._history
        self._history = None  # so that it is freed once it is stored
        try:
            self._store_bars(history)
            self._store_records(history)
        except Exception as error:
            self._problem = f"Not all of the files could be replayed: {error}"
            log.error(self._problem, exc_info=not isinstance(error, TercetError))
        self._share_read = 1

    def _store_bars(self, history: History) -> None:
        names = list(history.series)
        for first in range(0, len(history.bars), _BARS_PER_BATCH):
            bars = history.bars[first : first + _BARS_PER_BATCH].without_marks()
            self.cache.add_bars(names, bars, next(self._positions))
        inputs = defaultdict(list)
        for series, name, time_us in history.events:
            inputs[series].append(encode_event(series, name, time_us))
        for message in messages_of(history.known):
            inputs[message.series].append(message.for_bars())
        self.store(INPUTS, inputs, next(self._positions))

    def _store_records(self, history: History) -> None:
        waiting = defaultdict[str, list[RecordDict]](list)
        for kind, records in self._run_tasks(history):
            waiting[kind] += records
            if len(waiting[kind]) >= _RECORDS_PER_BATCH:
                self._store_batch(kind, waiting.pop(kind))
            if self.stopping.is_set():
                return
        for kind, records in waiting.items():
            self._store_batch(kind, records)

    def _store_batch(self, kind: str, records: list[RecordDict]) -> None:
        by_series = defaultdict(list)
        for record in records:
            by_series[record["series"]].append(msgspec.json.encode(record))
        self.store(kind, by_series, next(self._positions))

    def _run_tasks(self, history: History) -> Iterator[tuple[str, list[RecordDict]]]:
        """Yields each task's records, abstentions included, in batches."""
        for output in run_standalone(history, self.layout, AnomalyTask(TaskSetup(self.layout)), self.app):
            yield "anomalies", output.records
        if self.watches:
            for records in match_records(history, self.layout, list(self.watches.values()), self.app):
                yield "matches", records
        task_sets = [TaskSet.of(self.layout, each, each.companions.present) for each in self.active.values()]
        if not task_sets:
            return
        for task_set in task_sets:
            task_set.warm_up()  # reports a damaged library
        for outputs in Runner(history, *task_sets, app=self.app).replay(abstentions=True):
            for kind, output in outputs.items():
                yield kind, output.records
                yield "outcomes", output.outcomes
                if output.records:
                    bars_done = history.bars.end_us.searchsorted(time_of(output.records[-1]))
                    self._share_read = min(bars_done / len(history.bars), 0.99)
