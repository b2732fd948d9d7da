"""The life of a worker process."""

import asyncio
import gc
import logging
import resource
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn

import faust
import numpy as np
import rocksdict

from ...models.task_set import LibraryRouter, TaskSet
from ...schemas.errors import TercetError
from ...schemas.settings import Arrival, Kafka, Layout, Options, Running, TaskSwitches
from ...schemas.topics import worker_acls
from ..folder_lock import try_lock
from ..kafka.admin import Cluster, TopicInfo, connect, require_acls
from ..kafka.batches import Messages
from ..kafka.fetch import Fetcher, FetchResult, TransactionBudget
from ..watchdog import Watchdog, end_process, fatal_errors
from . import faust_internals as faust_parts
from .agent import READING, Agent
from .app import build_app
from .libraries import ActiveLibraries, OutputTopics
from .metrics import serve
from .partition import Partition, PartitionConfig
from .partition_manager import PartitionManager
from .recovery import resolve_layout
from .store import StateStore
from .topic_monitor import TopicMonitor

log = logging.getLogger(__name__)

_STOP_S = 20
_LEAVE_GROUP_S = 3
_FILES = 10_240  # where there is no hard limit, as on macOS, which allows this many


def run_worker(options: Options, abstentions: bool) -> NoReturn:
    """Ends the process: with 0 after SIGTERM or SIGINT, once all is committed, and with 1 on any failure."""
    kafka = options.get(Kafka)
    running = options.get(Running)
    if "layers" in options.given:  # a mistake is reported before anything is created
        options.get(Arrival).lateness_us(options.get(Layout).layers)
    _allow_many_files()
    for name in ("faust", "mode", faust_parts.__name__):  # a Faust service logs under the module of its class
        logging.getLogger(name).setLevel(logging.ERROR)
    with connect(kafka, options.get(TaskSwitches).on) as cluster:
        facts = cluster.ensure_topics()
        require_acls(cluster, worker_acls(kafka.app, facts[cluster.topics.ticks].partitions, cluster.companions))
        worker = _Worker(options, abstentions, cluster, facts)
        if running.metrics_port:
            serve(running.metrics_host, running.metrics_port, lambda: worker.is_ready)
        asyncio.run(worker.live())


class _Worker:
    def __init__(self, options: Options, abstentions: bool, cluster: Cluster, facts: dict[str, TopicInfo]) -> None:
        self._options = options
        self._abstentions = abstentions
        self._cluster = cluster
        self._facts = facts
        self._running = running = options.get(Running)
        # The changelog's id is in the path, so that files from before a topic was recreated are never read.
        self._data_dir = _claim_folder(running.data_dir / f"{cluster.kafka.app}-{facts[cluster.topics.state].id}")
        self._watchdog = Watchdog(running.stall_timeout.seconds + running.session_timeout.seconds)
        self._holdings: PartitionManager | None = None

    @property
    def is_ready(self) -> bool:
        return self._holdings is not None and self._holdings.is_ready

    async def live(self) -> NoReturn:
        with fatal_errors():
            stop = asyncio.Event()
            self._on_signal(end_process)  # nothing is uncommitted yet
            agent, survey = await self._prepare()
            app = build_app(self._cluster.kafka, self._running, self._data_dir, agent)
            gc.freeze()  # Faust collects at each rebalance
            gc.set_threshold(50_000)
            self._on_signal(stop.set)
            self._watchdog.expect(READING)
            starting = asyncio.create_task(app.start())
            endings = [asyncio.create_task(step) for step in (stop.wait(), survey.run(), _failure_of(app, starting))]
            (ending, *_), _ = await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            ending.result()
            self._watchdog.expect("stopping", _STOP_S)
            await agent.release(for_good=True)
            logging.disable()  # all is committed, so how Faust winds down is of no concern
            await asyncio.wait([asyncio.create_task(app.consumer.stop())], timeout=_LEAVE_GROUP_S)
            end_process()

    async def _prepare(self) -> tuple[Agent, TopicMonitor]:
        """All that may be slow comes before joining the group, whose other members would wait for it."""
        cluster = self._cluster
        facts = self._facts
        running = self._running
        watchdog = self._watchdog
        topics = cluster.topics
        budget = TransactionBudget(running.stall_timeout.seconds)
        ticks_reader = Fetcher(cluster.kafka, budget.trim)
        state_reader = Fetcher(cluster.kafka)
        with watchdog.watching("connecting"):
            await asyncio.gather(ticks_reader.start(), state_reader.start())
            start, _ = cluster.extent(topics.libraries, 0)
        outlets = OutputTopics(cluster.kafka, self._options.get(TaskSwitches), facts)
        libraries = ActiveLibraries(topics.libraries, state_reader, start, outlets)
        layout = await resolve_layout(self._options, cluster, facts, state_reader, libraries, watchdog)
        lateness_us = self._options.get(Arrival).lateness_us(layout.layers)
        job = PartitionConfig(
            cluster.kafka.app,
            layout,
            lateness_us,
            facts[topics.ticks].partitions,
            running.max_series,
            self._abstentions,
            self._options.get(Arrival).max_ahead_us(layout.layers),
        )
        panel = await libraries.panel(layout)
        if not panel:
            log.info("no library yet, so building bars only")
        await asyncio.to_thread(warm_up_kernels, job)
        self._holdings = PartitionManager(job, running, cluster, facts, state_reader, watchdog, budget)
        survey = TopicMonitor(cluster, facts)
        agent = Agent(topics.ticks, layout, running, panel, ticks_reader, self._holdings, libraries, survey, watchdog)
        return agent, survey

    @staticmethod
    def _on_signal(act: Callable[[], object]) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, act)


async def _failure_of(app: faust.App, starting: asyncio.Task) -> NoReturn:
    while not app.crashed:
        if starting.done():
            starting.result()
        if error := faust_parts.group_error(app):
            raise TercetError(f"Kafka does not let this worker into the group {app.conf.id}: {error}")
        await asyncio.sleep(0.25)
    raise TercetError(f"Faust stopped: {app.crash_reason!r}")


def _allow_many_files() -> None:
    """Each partition has a database and its own connections to the brokers, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, _FILES if hard < 0 else hard), hard))


def _claim_folder(parent: Path) -> Path:
    """The first numbered folder that no other worker has."""
    folders = (parent.absolute() / str(number) for number in count())
    return next(folder for folder in folders if try_lock(folder) is not None)


# MERGED streams/worker/rehearsal.py: Has numba compile or load the worker's kernels, by running a few made-up ticks through a scratch partition.

_SERIES = b"abcd"  # some are at home on the first of two partitions, and some are forwarded


def warm_up_kernels(job: PartitionConfig) -> None:
    ticks = b'[{"time":0,"value":1},{"time":"9999-01-01T00:00:00Z","heartbeat":true}]'
    spans = [(0, at, at + 1, len(_SERIES), len(_SERIES) + len(ticks)) for at in range(len(_SERIES))]
    with TemporaryDirectory() as folder, rocksdict.Rdict(folder, rocksdict.Options(raw_mode=True)) as database:
        partition = Partition(replace(job, partitions=2), 0, StateStore(database))
        run = FetchResult(0, 1, Messages(_SERIES + ticks, np.array(spans)), 1)
        next(partition.take(run, LibraryRouter(TaskSet.of(job.layout)), now_us=0), None)
        partition.send_heartbeats(due_by_us=0)
