"""The libraries and standalone tasks that a worker runs: following the libraries topic, and choosing what to write."""

import asyncio
import logging
from collections.abc import Mapping

from aiokafka import TopicPartition

from ...models.standalone import EventsOnly, StandaloneTask, TaskSetup, build_standalone
from ...models.task_set import LibraryRouter, TaskSet
from ...schemas.control import Scope
from ...schemas.errors import TercetError
from ...schemas.library import Library
from ...schemas.settings import Kafka, Layout, Options, StandaloneSwitches, TaskSwitches
from ...schemas.settings.mining import DEFAULT_QUESTION
from ...schemas.tasks import STANDALONE_TASKS
from ...schemas.time import SECOND_US
from ...schemas.topics import Acl, Topics
from ..deletions import Deletions
from ..kafka.admin import TopicInfo, connect
from ..kafka.fetch import Fetcher
from ..kafka.security import NotAllowed, access_denied, missing_acls
from ..registry import LibraryRegistry, read_changes, select_libraries
from ..watchdog import fatal_errors
from . import metrics

log = logging.getLogger(__name__)


class OutputTopics:
    """Chooses which optional tasks of a library the worker writes, and creates their topics.

    Every task that a library has is written, unless it is switched off or Kafka does not allow it. So a worker needs
    no topic or ACL beyond those of the tasks that are switched on, which it checks as it starts.
    """

    def __init__(self, kafka: Kafka, switches: TaskSwitches, topic_info: dict[str, TopicInfo]) -> None:
        """Each topic that it creates is added to `topic_info`."""
        self._kafka = kafka
        self._switches = switches
        self._topic_info = topic_info

    def open_for(self, library: Library) -> list[str]:
        """Returns the optional tasks to write for this library, once their topics exist. Blocks."""
        tasks = []
        for task, model in library.companions:
            is_on = getattr(self._switches, task)
            is_unset = task not in self._switches.model_fields_set
            if model is None:
                if is_on:
                    log.warning(f"library {library.id} has no {task}: mine it with --{task}")
            elif is_on or (is_unset and self.try_open(task, f"the {task} of library {library.id}")):
                tasks.append(task)
        return tasks

    def try_open(self, task: str, records: str) -> bool:
        """Creates the task's topic if need be. Returns False, with a warning about `records`, if an ACL is missing."""
        kafka = self._kafka
        with fatal_errors():  # a broker outage is no reason to go on without records, or to refuse the library
            try:
                with connect(kafka, [task]) as cluster:
                    topic = cluster.topic_names[task]
                    info = cluster.ensure_topics()[topic]
                    if missing := missing_acls(kafka, cluster.metadata([topic]), [Acl("Write", "topic", topic)]):
                        raise access_denied(kafka, *missing)
            except NotAllowed as error:
                log.warning(f"{records} are not written: {error}, given --{task}. Then start the worker again")
                return False
        self._topic_info[topic] = info
        return True


class ActiveStandaloneTasks:
    """Keeps the standalone tasks built and warmed up.

    A task runs if it is switched on. One that has records in the libraries topic runs unless it is switched off. Even
    then it runs for its events, if it has any, as a library's decisions may use them.
    """

    def __init__(self, bars_layout: Layout, options: Options, output_topics: OutputTopics) -> None:
        self.tasks: dict[str, StandaloneTask] = {}
        self._layout = bars_layout
        self._options = options
        self._output_topics = output_topics
        self._setups: dict[str, TaskSetup] = {}
        self._written: set[str] = set()

    def update(self, records: Mapping[bytes, bytes]) -> None:
        """Builds each task again whose own `records` of the libraries topic have changed. Blocks."""
        switches = self._options.get(StandaloneSwitches)
        for name in STANDALONE_TASKS:
            setup = TaskSetup.of(name, self._layout, self._options, records)
            if setup == self._setups.get(name):
                continue
            self._setups[name] = setup
            is_unset = name not in switches.model_fields_set
            is_wanted = is_unset and setup.control and name not in self._written
            if name in switches.on or (is_wanted and self._output_topics.try_open(name, f"the {name}")):
                self._written.add(name)
            if name in self._written:
                self.tasks[name] = build_standalone(name, setup)
            elif STANDALONE_TASKS[name].event_prefix and (setup.control or name in self.tasks):
                self.tasks[name] = EventsOnly(build_standalone(name, setup))


class ActiveLibraries:
    """Follows the libraries topic, and keeps the tasks of the active libraries loaded and warmed up.

    It reads the topic outside the consumer group, so that every worker sees all of it.
    """

    def __init__(self, kafka: Kafka, fetcher: Fetcher, start_offset: int, output_topics: OutputTopics) -> None:
        self._kafka = kafka
        self.partition = TopicPartition(Topics.of(kafka.app).libraries, 0)
        self.offset = start_offset
        """The offset of the next record to read."""
        self.registry = LibraryRegistry()
        self._fetcher = fetcher
        self._output_topics = output_topics
        self._active: dict[Scope, Library] = {}
        self._task_sets: dict[str, TaskSet] = {}
        """By library id."""
        self._logged_refusals: set[str] = set()

    async def catch_up(self) -> None:
        """Reads the topic to its end into `registry`, and exports the miner's latest report as metrics."""
        async for fetched in self._fetcher.read(self.partition, self.offset):
            for key, value in fetched.messages.items():
                self.registry.add(key, value)
            self.offset = fetched.end
        if self.registry.unverified:
            self.registry.verify_changes(await asyncio.to_thread(self._read_changes))
        if report := self.registry.miner_report:
            metrics.MINER_ATTEMPT.set(report.last_attempt.timestamp())
            metrics.MINER_SUCCESS.set(report.last_success.timestamp() if report.last_success else 0)
            metrics.MINER_INTERVAL.set(report.interval_s)

    async def build_router(self, bars_layout: Layout | None) -> LibraryRouter | None:
        """Returns a router over the active libraries, or None if there has never been a usable one.

        A library is refused, and the reason logged once, if it is damaged or does not fit `bars_layout`. Loading one
        may compile kernels, which takes minutes.
        """
        active, refused = await asyncio.to_thread(select_libraries, self.registry, bars_layout, self._load)
        for library_id in refused.keys() - self._logged_refusals:
            log.error(f"refusing library {library_id!r}: {refused[library_id]}")
        self._logged_refusals |= refused.keys()
        metrics.LIBRARY_REFUSED.set(bool(refused))
        if active:  # else the last good ones stay, even if they have been pruned
            self._report(active)
            self._active = active
        self._task_sets = {library.id: self._task_sets[library.id] for library in self._active.values()}
        deletions = Deletions.of(self.registry)
        for library in self._active.values():
            decisions = self._task_sets[library.id].decisions.tasks[library.question.name]
            decisions.hide_series(deletions.hidden_in(library))
        return LibraryRouter(*self._task_sets.values()) if self._task_sets else None

    def _read_changes(self) -> dict[bytes, bytes]:
        """A worker goes on without the right to, or else a miner's notice could stop it."""
        try:
            return read_changes(self._kafka)
        except NotAllowed as error:
            log.error(f"no series can be deleted or reset: {error}. Then start the worker again")
            return {}

    def _load(self, library_id: str) -> Library:
        """Also runs the library's tasks once, so that one that fails is refused before it meets a tick."""
        loaded = self._task_sets.get(library_id)
        if loaded and loaded.library:
            return loaded.library
        library = self.registry.get(library_id)
        if library.id != library_id:
            raise TercetError(f"it holds library {library.id}")
        task_set = TaskSet.of(library.layout, library, self._output_topics.open_for(library))
        task_set.warm_up()
        self._task_sets[library_id] = task_set
        return library

    def _report(self, active: dict[Scope, Library]) -> None:
        """Logs each library that is newly active, and updates the metrics."""
        for scope, library in active.items():
            if library is not self._active.get(scope):
                is_general = scope == Scope(DEFAULT_QUESTION, "*")
                log.info(f"deciding with library {library.id}" + ("" if is_general else f" for {scope}"))
        for question in {scope.question for scope in self._active} - {scope.question for scope in active}:
            log.info(f"no longer asking question {question}")
        summaries = [
            metrics.LibrarySummary(
                id=library.id,
                question=scope.question,
                horizon=library.question.horizon,
                mined_until_s=library.mined_until_us / SECOND_US,
                published_s=self.registry.manifest(library.id).published.timestamp(),
            )
            for scope, library in active.items()
        ]
        metrics.set_libraries(summaries)
