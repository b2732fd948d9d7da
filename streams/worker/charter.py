"""Settles the one layout that all of an app's workers keep their state in."""

import asyncio
import logging
from uuid import uuid4

from aiokafka import TopicPartition

from ...schemas.errors import TercetError
from ...schemas.settings import Arrival, Layout, Options
from ...schemas.state import CHARTER_PREFIX, Charter
from ..choosing import differences
from ..cluster import Cluster, TopicFacts, check_partition_count
from ..log import LogReader
from ..producing import produce
from .libraries import Libraries
from .watchdog import Watchdog

log = logging.getLogger(__name__)


async def settle_layout(
    options: Options,
    cluster: Cluster,
    facts: dict[str, TopicFacts],
    reader: LogReader,
    libraries: Libraries,
    watchdog: Watchdog,
) -> Layout:
    """That of the stored state, else of a published library, else of the settings. With none, waits for one."""
    topics, has_said = cluster.topics, False
    ticks = facts[topics.ticks]
    while True:
        with watchdog.watching("reading the layout"):
            await libraries.catch_up()
            if charter := await _first_charter(reader, topics.state):
                break
        panel = await libraries.panel(None)
        if panel or "layers" in options.given:
            layout = panel.layout if panel else options.get(Layout)
            options.get(Arrival).lateness_us(layout.layers)  # a mistake must not leave a charter behind
            # Workers that start together each write one. Its key is unique, so the first outlives compaction.
            mine = Charter(layout=layout, partitions=ticks.partitions, ticks_topic_id=ticks.id)
            record = 0, CHARTER_PREFIX + uuid4().hex.encode(), mine.model_dump_json().encode()
            await asyncio.to_thread(produce, cluster.kafka, topics.state, [record])
            continue
        if not has_said:
            log.info("waiting for a library: publish one, or start again with --layers to build bars meanwhile")
        has_said = True
        await asyncio.sleep(0.2)

    check_partition_count(topics, ticks.partitions, charter.partitions)
    if charter.ticks_topic_id != ticks.id:
        raise TercetError(
            f"{topics.ticks} was deleted and created again, so the offsets in {topics.state} mean nothing. "
            f"Delete {topics.state} too, or use a new --app"
        )
    if different := differences(options.get(Layout, charter.layout), charter.layout):
        log.warning(f"the settings ask for {different}. Bars stay as they are, and windows follow the library")
    return charter.layout


async def _first_charter(reader: LogReader, topic: str) -> Charter | None:
    async for run in reader.read(TopicPartition(topic, 0), 0):
        for key, value in run.messages.items():
            return Charter.read(key, value, topic)
    return None
