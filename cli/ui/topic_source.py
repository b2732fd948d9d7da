"""A source from an app's topics. One thread follows its records, one its libraries, and one its status."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...models.task_set import TaskSet
from ...schemas.control import SeriesChange
from ...schemas.errors import TercetError
from ...schemas.library import Library
from ...schemas.settings import Kafka
from ...streams.bars_topic import decode_bars, is_record
from ...streams.decode import join_messages
from ...streams.decode.bar_scanner import UNREAD
from ...streams.deletions import Deletions
from ...streams.kafka.batches import Messages
from ...streams.newest_first import Block, NewestFirstReader
from ...streams.registry import KafkaRegistry, select_libraries
from ...streams.state_topic import collected_layout
from ..services.library_list import library_entries
from ..services.status import StatusReader
from ..services.watches import watches_of
from .cache import INPUTS
from .source import KINDS, Source

log = logging.getLogger(__name__)

_POLL_S = 2
_IDLE_SHARE = 10
"""A poll waits this many times as long as it took, so that a large app's status takes a small share of a core."""
_MAX_POLL_S = 20
_LIBRARIES_CACHED = 4


class _ReadingBasis(NamedTuple):
    """What the cache's contents depend on, besides the topics."""

    delete_notices: list[SeriesChange]
    covariates: list[str]


class TopicSource(Source):
    """It needs only the right to read. While the broker is away, it keeps what it has, and tries again."""

    is_live = True

    def __init__(self, kafka: Kafka) -> None:
        super().__init__(f"the app {kafka.app}", kafka.app)
        self._kafka = kafka
        self._registry = KafkaRegistry(kafka)
        self._selected_from: object = None
        self._has_libraries = threading.Event()
        self._status_reader = StatusReader(kafka)
        self._reader = self._new_reader()
        self._basis = _ReadingBasis([], [])
        self._read_under = self._basis
        """That which was known when the reader began."""
        self._failures: dict[str, str] = {}
        """The latest error of each thread, or "" once it has succeeded again, and that of any unreadable bar."""
        self._stored_library = lru_cache(_LIBRARIES_CACHED)(self._registry.get)

    def start(self) -> None:
        for name in ("kafka", "aiokafka"):  # they log every failed connection, and `_repeat` says it once
            logging.getLogger(name).setLevel(logging.CRITICAL)
        for step in (self._follow_records, self._read_libraries, self._read_status):
            threading.Thread(target=self._repeat, args=[step], name=step.__name__, daemon=True).start()

    @property
    def share_read(self) -> float:
        return self._reader.share_read

    @property
    def problem(self) -> str:
        failures = dict(self._failures)
        if self._reader.problem is not None:  # it is reading again
            failures[self._follow_records.__name__] = self._reader.problem
        return next(filter(None, failures.values()), "")

    def library(self, library_id: str) -> Library:
        active = (library for library in self.active.values() if library.id == library_id)
        return next(active, None) or self._stored_library(library_id)

    def command_words(self) -> list[str]:
        given = self._kafka.model_dump(include={"broker", "app"}, exclude_defaults=True)
        return [word for name, value in given.items() for word in (f"--{name}", value)]

    def forget(self, kind: str) -> None:
        super().forget(kind)
        self._failures.pop(kind, None)

    def prefer(self, series: str) -> None:
        self._reader.preferred_series = series

    def _repeat(self, step: Callable[[], None]) -> None:
        while not self.stopping.is_set():
            began_s = time.thread_time()
            try:
                step()
            except Exception as error:  # whatever it is, the page must say that it is out of date
                message = str(error) if isinstance(error, TercetError) else f"reading has failed: {error!r}"
                if message not in self._failures.values():
                    log.warning(f"tercet: {message}", exc_info=not isinstance(error, TercetError))
                self._failures[step.__name__] = message
                self.stopping.wait(_POLL_S)
            else:
                self._failures[step.__name__] = ""
                if step != self._follow_records:
                    self.stopping.wait(min(max(_IDLE_SHARE * (time.thread_time() - began_s), _POLL_S), _MAX_POLL_S))

    # Records

    def _new_reader(self) -> NewestFirstReader:
        return NewestFirstReader(self._kafka, KINDS, self._take, self.forget)

    def _follow_records(self) -> None:
        """Returns when the site stops, or when the basis changes. All is then read again."""
        self._has_libraries.wait()  # their topic says which series are deleted
        if self._read_under != self._basis:
            self._read_under = self._basis
            self._reader = self._new_reader()
            for kind in KINDS:
                self.forget(kind)
        self._reader.run(until=lambda: self.stopping.is_set() or self._read_under != self._basis)

    def _take(self, block: Block) -> None:
        messages = join_messages(list(map(self.deletions.visible, block.fetches)))
        kind = block.kind
        if kind == "bars":
            messages = self._take_bars(messages.take(messages.has_value), block)
            kind = INPUTS
        by_key = defaultdict(list)
        for key, value in messages.items():
            by_key[key].append(value)
        by_series = {key.decode(errors="replace"): values for key, values in by_key.items()}
        self.store(kind, by_series, block.first_offset, block.is_new)
        self._reader.wants_older = not self.cache.is_full

    def _take_bars(self, messages: Messages, block: Block) -> Messages:
        """Stores the bars, and returns the other records."""
        try:
            names, bars, *_ = decode_bars(messages, self._read_under.covariates)
        except TercetError as error:
            self._failures["bars"] = str(error)
            messages = messages.take(np.array(list(map(is_record, messages.values())), bool))
            names, bars, *_ = decode_bars(messages, self._read_under.covariates)
        is_bar = bars.series != UNREAD
        self.cache.add_bars(names, bars[is_bar], block.first_offset, block.is_new)
        return messages.take(~is_bar)

    # Libraries and status

    def _read_libraries(self) -> None:
        """`StatusReader` has them too, but only once it has read the whole state topic."""
        registry = self._registry.catch_up()
        layout = self._status_reader.state.layout or self.layout or collected_layout(self._kafka)
        selected_from = (list(registry.records.items()), layout)
        if selected_from == self._selected_from:
            return
        selection = select_libraries(registry, layout)
        first_library = None if self.active else next(iter(selection.active.values()), None)
        self.layout = layout
        self.active = selection.active
        self.deletions = Deletions.of(registry)
        self._basis = _ReadingBasis(
            delete_notices=[change for change in registry.series_changes() if change.action == "delete"],
            covariates=[channel.name for channel in layout.channels] if layout else [],
        )
        self._has_libraries.set()
        self.watches = watches_of(registry, layout)[0]
        self.published = library_entries(registry, selection)
        self._selected_from = selected_from
        if first_library:  # so that the first explanation is quick too
            TaskSet.of(first_library.layout, first_library).warm_up()

    def _read_status(self) -> None:
        self.status = self._status_reader.read()
