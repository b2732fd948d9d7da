"""The Faust app: its consumer group, its RocksDB table and its agent."""

from functools import partial
from pathlib import Path
from typing import Any

import faust
from faust.types import TP, TableT

from ...schemas.settings import Kafka, Running
from ...schemas.topics import Topics
from ..kafka.client import timing_settings
from ..kafka.security import faust_credentials
from ..watchdog import fatal_errors
from .agent import Agent
from .faust_internals import (
    URL_SCHEME,
    BatchApp,
    PassThroughSchema,
    TablesWithoutRecovery,
    close_databases,
    delete_database,
    open_database,
)
from .store import DamagedStore, StateStore

_METADATA_MAX_AGE_MS = 300_000  # the default of every Kafka client

# For each partition. Faust would give each one 2 GiB of cache, and nine tenths of the files that the process may open.
_ROCKSDB_OPTIONS = {
    "block_cache_size": 8 << 20,
    "write_buffer_size": 8 << 20,
    "max_write_buffer_number": 2,
    "max_open_files": 256,
}


def build_app(kafka: Kafka, running: Running, data_dir: Path, agent: Agent) -> faust.App:
    """Returns a Faust app, not yet started, that feeds the agent and tells it of each rebalance."""
    topics = Topics.of(kafka.app)
    app = _configure_app(kafka, running, data_dir)
    app.event_source = agent.fetch
    table = app.Table("state", changelog_topic=app.topic(topics.state, acks=False), options=dict(_ROCKSDB_OPTIONS))
    app.agent(app.topic(topics.ticks, schema=PassThroughSchema(), acks=False), name="tercet")(agent.run)

    @app.on_partitions_assigned.connect  # type: ignore[arg-type]
    async def on_assigned(app: faust.App, assigned: set[TP], **_: Any) -> None:
        with fatal_errors():
            active = {tp.partition for tp in assigned if tp.topic == topics.ticks}
            standby = {tp.partition for tp in assigned} - active  # Faust assigns a standby only the changelog
            await agent.reassign(active, standby, partial(_open_store, table))

    @app.on_partitions_revoked.connect
    async def on_revoked(*_: Any, **__: Any) -> None:
        with fatal_errors():
            await agent.release()
            close_databases(table)

    return app


def _configure_app(kafka: Kafka, running: Running, data_dir: Path) -> BatchApp:
    session_s = running.session_timeout.seconds
    stall_s = running.stall_timeout.seconds
    timing = timing_settings(kafka)
    return BatchApp(
        kafka.app,
        env={},  # or variables such as APP_VERSION and BROKER_URL would override these settings
        broker=[f"{URL_SCHEME}://{address}" for address in kafka.broker.split(",")],
        broker_client_id=kafka.client_id,
        broker_credentials=faust_credentials(kafka),
        broker_session_timeout=session_s,
        broker_heartbeat_interval=min(1.0, session_s / 4),
        broker_rebalance_timeout=session_s + stall_s / 2,
        broker_request_timeout=max(session_s + stall_s, timing.get("request_timeout_ms", 0) / 1000),
        broker_max_poll_interval=1e9,  # Faust's own consumer is never polled, and the watchdog does this job
        consumer_max_fetch_size=1,
        consumer_connections_max_idle_ms=timing["connections_max_idle_ms"],
        consumer_metadata_max_age_ms=timing.get("metadata_max_age_ms", _METADATA_MAX_AGE_MS),
        store=f"{URL_SCHEME}://",
        datadir=data_dir,
        TableManager=TablesWithoutRecovery,
        table_standby_replicas=running.standbys,
        stream_buffer_maxsize=8,  # it counts events, which are whole batches here
        stream_wait_empty=False,
        topic_allow_declare=False,
        topic_disable_leader=True,
        web_enabled=False,  # it would serve the table to anyone
    )


def _open_store(table: TableT, number: int, *, empty: bool = False) -> StateStore:
    """Opens one partition of the table. With `empty`, whatever its folder holds is deleted first."""
    try:
        if empty:
            delete_database(table, number)
        database = open_database(table, number)
    except Exception as error:  # rocksdict raises nothing narrower
        raise DamagedStore(f"cannot open the copy of the state in --data-dir ({error})") from None
    return StateStore(database)
