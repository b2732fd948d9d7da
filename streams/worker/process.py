"""A worker process, from its start-up checks to its exit."""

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

from ...schemas.errors import TercetError
from ...schemas.roles import worker_acls
from ...schemas.settings import Arrival, Kafka, Layout, Options, Running, TaskSwitches, tasks_switched_on
from ..bars_index import IndexBuilder
from ..bars_topic import encode_event
from ..endpoints import serve
from ..folder_lock import try_lock
from ..kafka.admin import Cluster, TopicInfo, connect, require_acls
from ..kafka.batches import Messages
from ..kafka.fetch import Fetcher, FetchResult, TransactionBudget
from ..watchdog import Watchdog, end_process, fatal_errors
from . import faust_internals
from .agent import READING_TICKS, Agent
from .app import build_app
from .libraries import ActiveLibraries, ActiveStandaloneTasks, OutputTopics
from .partition import Partition, PartitionConfig
from .partition_manager import PartitionManager
from .recovery import resolve_layout
from .store import StateStore
from .topic_monitor import TopicMonitor

log = logging.getLogger(__name__)

_STOP_TIMEOUT_S = 20
_LEAVE_GROUP_TIMEOUT_S = 3
_FAUST_POLL_INTERVAL_S = 0.25
_GC_THRESHOLD = 50_000  # allocations between collections, where Python's default is 700
_DEFAULT_MAX_FILES = 10_240  # where there is no hard limit, as on macOS, which allows this many


def run_worker(options: Options, abstentions: bool) -> NoReturn:
    """Runs a worker until it ends the process.

    It exits with 0 after SIGTERM or SIGINT, once all is committed, and with 1 on any failure. Before it has started,
    wrong settings and missing ACLs raise TercetError.
    """
    kafka = options.get(Kafka)
    running = options.get(Running)
    if "layers" in options.given:
        options.get(Arrival).lateness_us(options.get(Layout).layers)  # raises now, before any topic is created
    _raise_open_file_limit()
    for name in ("faust", "mode", faust_internals.__name__):  # a Faust service logs under the module of its class
        logging.getLogger(name).setLevel(logging.ERROR)
    with connect(kafka, tasks_switched_on(options)) as cluster:
        topic_info = cluster.ensure_topics()
        require_acls(cluster, worker_acls(kafka.app, topic_info[cluster.topics.ticks].partitions, cluster.tasks))
        worker = _WorkerProcess(options, abstentions, cluster, topic_info)
        if running.metrics_port:
            serve(running.metrics_host, running.metrics_port, lambda: worker.is_ready)
        asyncio.run(worker.run())


class _WorkerProcess:
    """Builds a worker's parts, starts Faust, and stops both on a signal or a failure."""

    def __init__(self, options: Options, abstentions: bool, cluster: Cluster, topic_info: dict[str, TopicInfo]) -> None:
        self._options = options
        self._abstentions = abstentions
        self._cluster = cluster
        self._topic_info = topic_info
        self._running = options.get(Running)
        # The changelog's id is in the path, so that files from before a topic was recreated are never read.
        changelog_id = topic_info[cluster.topics.state].id
        self._data_dir = _claim_folder(self._running.data_dir / f"{cluster.kafka.app}-{changelog_id}")
        self._watchdog = Watchdog(self._running.stall_timeout.seconds + self._running.session_timeout.seconds)
        self._manager: PartitionManager | None = None

    @property
    def is_ready(self) -> bool:
        return self._manager is not None and self._manager.is_ready

    async def run(self) -> NoReturn:
        with fatal_errors():
            # 1. Do all that may be slow before joining the group, whose other members would wait for it.
            _on_signal(end_process)  # nothing is uncommitted yet
            agent, topic_monitor = await self._build_agent()
            app = build_app(self._cluster.kafka, self._running, self._data_dir, agent)
            gc.freeze()  # Faust collects at each rebalance
            gc.set_threshold(_GC_THRESHOLD)

            # 2. Run until a signal comes, a topic changes or Faust fails. The last two raise.
            stop = asyncio.Event()
            _on_signal(stop.set)
            self._watchdog.expect(READING_TICKS)
            starting = asyncio.create_task(app.start())
            endings = map(asyncio.create_task, (stop.wait(), topic_monitor.run(), _watch_faust(app, starting)))
            ended, _pending = await asyncio.wait(list(endings), return_when=asyncio.FIRST_COMPLETED)
            ended.pop().result()

            # 3. Commit, and leave the group so that the others need not wait for the session to time out.
            self._watchdog.expect("stopping", _STOP_TIMEOUT_S)
            await agent.stop()
            logging.disable()  # all is committed, so how Faust winds down is of no concern
            await asyncio.wait([asyncio.create_task(app.consumer.stop())], timeout=_LEAVE_GROUP_TIMEOUT_S)
            end_process()

    async def _build_agent(self) -> tuple[Agent, TopicMonitor]:
        """Connects, waits for a layout, loads the libraries and warms up the kernels."""
        cluster = self._cluster
        topic_info = self._topic_info
        watchdog = self._watchdog
        budget = TransactionBudget(self._running.stall_timeout.seconds)
        ticks_fetcher = Fetcher(cluster.kafka, budget.trim)
        state_fetcher = Fetcher(cluster.kafka)
        with watchdog.watching("connecting"):
            await asyncio.gather(ticks_fetcher.start(), state_fetcher.start())
            libraries_start, _ = cluster.offset_range(cluster.topics.libraries, 0)

        output_topics = OutputTopics(cluster.kafka, self._options.get(TaskSwitches), topic_info)
        libraries = ActiveLibraries(cluster.kafka, state_fetcher, libraries_start, output_topics)
        layout = await resolve_layout(self._options, cluster, topic_info, state_fetcher, libraries, watchdog)
        config = self._partition_config(layout)
        router = await libraries.build_router(layout)
        standalone = ActiveStandaloneTasks(layout, self._options, output_topics)
        await asyncio.to_thread(standalone.update, libraries.registry.records)
        if not router:
            log.info(f"no library yet, so building {' and '.join(['bars', *standalone.tasks])} only")
        await asyncio.to_thread(warm_up_kernels, config)

        self._manager = PartitionManager(config, self._running, cluster, topic_info, state_fetcher, watchdog, budget)
        topic_monitor = TopicMonitor(cluster, topic_info)
        agent = Agent(
            ticks_topic=cluster.topics.ticks,
            bars_layout=layout,
            idle_us=self._running.idle.us,
            router=router,
            fetcher=ticks_fetcher,
            manager=self._manager,
            libraries=libraries,
            standalone=standalone,
            topic_monitor=topic_monitor,
            watchdog=watchdog,
        )
        return agent, topic_monitor

    def _partition_config(self, layout: Layout) -> PartitionConfig:
        arrival = self._options.get(Arrival)
        return PartitionConfig(
            app=self._cluster.kafka.app,
            layout=layout,
            lateness_us=arrival.lateness_us(layout.layers),
            partitions=self._topic_info[self._cluster.topics.ticks].partitions,
            max_series=self._running.max_series,
            abstentions=self._abstentions,
            max_ahead_us=arrival.max_ahead_us(layout.layers),
        )


def warm_up_kernels(config: PartitionConfig) -> None:
    """Has numba compile or load the worker's kernels, by running a few made-up ticks through a scratch partition."""
    keys = b"abcd"  # one letter each: some belong to the first of two partitions, and some are forwarded
    ticks = b'[{"time":0,"value":1},{"time":"9999-01-01T00:00:00Z","heartbeat":true}]'
    data = keys + ticks
    # A span is a message's offset, and where its key and its value start and end. All share one value.
    spans = np.array([(0, index, index + 1, len(keys), len(data)) for index in range(len(keys))])
    fetched = FetchResult(start=0, end=1, messages=Messages(data, spans), last_stable_offset=1)
    with TemporaryDirectory() as folder, rocksdict.Rdict(folder, rocksdict.Options(raw_mode=True)) as database:
        partition = Partition(replace(config, partitions=2), 0, StateStore(database))
        next(partition.process(fetched, partition.empty_router, now_us=0), None)
        partition.send_heartbeats(cutoff_us=0)
    event = Messages.of_values([encode_event("a", "made up", time_us=0)])
    IndexBuilder(config.layout, partition.is_own).add(event)


async def _watch_faust(app: faust.App, starting: asyncio.Task) -> NoReturn:
    """Raises as soon as Faust fails to start, cannot join its group or crashes."""
    while not app.crashed:
        if starting.done():
            starting.result()
        if error := faust_internals.group_error(app):
            raise TercetError(f"Kafka does not let this worker into the group {app.conf.id}: {error}")
        await asyncio.sleep(_FAUST_POLL_INTERVAL_S)
    raise TercetError(f"Faust stopped: {app.crash_reason!r}")


def _on_signal(handler: Callable[[], object]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, handler)


def _raise_open_file_limit() -> None:
    """Each partition has a database and its own connections to the brokers, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _DEFAULT_MAX_FILES if hard < 0 else hard
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _claim_folder(parent: Path) -> Path:
    """Locks and returns the first numbered folder that no other worker has locked."""
    folders = (parent.absolute() / str(number) for number in count())
    return next(folder for folder in folders if try_lock(folder) is not None)
