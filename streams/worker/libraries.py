"""Which companion topics a worker writes."""

import asyncio
import logging

from aiokafka import TopicPartition

from ...models.task_set import LibraryRouter, TaskSet
from ...schemas.errors import TercetError
from ...schemas.library import Library
from ...schemas.settings import Kafka, Layout, TaskSwitches
from ...schemas.time import SECOND_US
from ...schemas.topics import Acl
from ..kafka.admin import TopicInfo, connect
from ..kafka.fetch import Fetcher
from ..kafka.security import NotAllowed, access_denied, missing_acls
from ..registry import LibraryRegistry, select_libraries
from ..watchdog import fatal_errors
from . import metrics

log = logging.getLogger(__name__)


class OutputTopics:
    """Whatever a library carries is written, unless it is switched off or Kafka does not allow it.

    So a worker needs no topic or right beyond those of its own switches, which it checks as it starts.
    """

    def __init__(self, kafka: Kafka, switches: TaskSwitches, facts: dict[str, TopicInfo]) -> None:
        self._kafka = kafka
        self._switches = switches
        self._facts = facts

    def open_for(self, library: Library) -> list[str]:
        """The kinds to write, whose topics are then among the facts. Blocks."""
        kinds = []
        for kind, model in library.companions:
            is_on = getattr(self._switches, kind)
            is_unset = kind not in self._switches.model_fields_set
            if model is None and is_on:
                log.warning(f"library {library.id} has no {kind}: mine it with --{kind}")
            elif model is not None and (is_on or (is_unset and self._provide(kind, library.id))):
                kinds.append(kind)
        return kinds

    def _provide(self, kind: str, library_id: str) -> bool:
        kafka = self._kafka
        with fatal_errors():  # a broker that is away is no reason to go on without records, or to refuse the library
            try:
                with connect(kafka, [kind]) as cluster:
                    topic = cluster.needed[kind]
                    facts = cluster.ensure_topics()[topic]
                    if missing := missing_acls(kafka, cluster.metadata([topic]), [Acl("Write", "topic", topic)]):
                        raise access_denied(kafka, *missing)
            except NotAllowed as refusal:
                log.warning(
                    f"the {kind} of library {library_id} are not written: {refusal}, given --{kind}. "
                    "Then start the worker again"
                )
                return False
        self._facts[topic] = facts
        return True


# MERGED streams/worker/libraries.py: The libraries that a worker decides with.


class ActiveLibraries:
    """Reads the control topic in no group, so that every worker sees all of it."""

    def __init__(self, topic: str, reader: Fetcher, start: int, outlets: OutputTopics) -> None:
        self.partition = TopicPartition(topic, 0)
        self.offset = start
        self._reader = reader
        self.shelf = LibraryRegistry()
        self._outlets = outlets
        self._judges: dict[str, TaskSet] = {}
        self._active: dict[str, Library] = {}
        self._refused: set[str] = set()

    async def catch_up(self) -> None:
        async for run in self._reader.read(self.partition, self.offset):
            for key, value in run.messages.items():
                self.shelf.add(key, value)
            self.offset = run.end
        if report := self.shelf.miner:
            metrics.MINER_ATTEMPT.set(report.last_attempt.timestamp())
            metrics.MINER_SUCCESS.set(report.last_success.timestamp() if report.last_success else 0)
            metrics.MINER_INTERVAL.set(report.interval_s)

    async def panel(self, collected: Layout | None) -> LibraryRouter | None:
        """The active libraries' judges, warmed up. Says once why each library that was passed over will not do."""
        active, refused = await asyncio.to_thread(select_libraries, self.shelf, collected, self._open)
        for library_id in refused.keys() - self._refused:
            log.error(f"refusing library {library_id!r}: {refused[library_id]}")
        self._refused |= refused.keys()
        metrics.LIBRARY_REFUSED.set(bool(refused))
        if active:  # else the last good ones stay, even if they have been pruned
            self._announce(active)
            self._active = active
        self._judges = {library.id: self._judges[library.id] for library in self._active.values()}
        return LibraryRouter(*self._judges.values()) if self._judges else None

    def _open(self, library_id: str) -> Library:
        judge = self._judges.get(library_id)
        if judge and judge.library:
            return judge.library
        library = self.shelf.get(library_id)
        if library.id != library_id:
            raise TercetError(f"it holds library {library.id}")
        judge = TaskSet.of(library.layout, library, self._outlets.open_for(library))
        judge.warm_up()
        self._judges[library_id] = judge
        return library

    def _announce(self, active: dict[str, Library]) -> None:
        metrics.LIBRARY.clear()
        for glob, library in active.items():
            metrics.LIBRARY.labels(library.id).set(1)
            if library is not self._active.get(glob):
                log.info(f"deciding with library {library.id}" + (f" for {glob!r}" if glob != "*" else ""))
        metrics.LIBRARY_MINED.set(min(library.mined_until_us for library in active.values()) / SECOND_US)
        metrics.LIBRARY_PUBLISHED.set(
            max(self.shelf.manifest(each.id).published.timestamp() for each in active.values())
        )
