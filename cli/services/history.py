"""Joins the bars topic to the miner, which sees no Kafka."""

from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime

import msgspec
import numpy as np

from ...models.bars import Bars
from ...models.decisions.records import RecordDict
from ...models.events import EVERY_SERIES
from ...models.history import History
from ...schemas.errors import TercetError
from ...schemas.library import Library
from ...schemas.settings import Kafka
from ...schemas.time import parse_time, to_us
from ...streams.kafka.consume import TopicReader
from ...streams.registry import read_registry
from ...streams.state_topic import BarsTopicReader
from ..progress import shown_if_slow


def read_topic_history(stored: BarsTopicReader) -> History:
    with shown_if_slow(f"reading {stored.kafka.app}.bars") as advance:
        archive = stored.read(advance)
    history = History.of(archive.names, archive.bars(), sorted(archive.events))
    archive.share(history.series, history.bars)
    return replace(history, read_at_us=to_us(datetime.now(UTC)))


def decision_sources(kafka: Kafka, decision_id: str) -> tuple[RecordDict, Library, History]:
    """A decision, the library that made it, and its series' history."""
    decision = _find_decision(TopicReader(kafka, "decisions"), decision_id)
    if not decision["library"]:
        raise TercetError("there is nothing to explain: no library was active")
    library = read_registry(kafka).get(decision["library"])
    time_us = parse_time(decision["time"], "UTC")
    history = read_topic_history(BarsTopicReader(kafka, library.layout, {decision["series"], EVERY_SERIES})).until(
        time_us
    )
    closing_mark = Bars.marks(np.arange(len(history.series)), np.full(len(history.series), time_us), history.bars)
    return decision, library, replace(history, bars=Bars.join([history.bars, closing_mark]))


def _find_decision(reader: TopicReader, decision_id: str) -> RecordDict:
    """The last with this id, as one that follows a rewind replaces an earlier. Only those that spell it are decoded."""
    spelled = msgspec.json.encode(decision_id)
    found: RecordDict | None = None
    with shown_if_slow(f"searching {reader.topic}") as advance, closing(reader.read(advance=advance)) as runs:
        for _, messages in runs:
            for _, value in messages.items() if spelled in messages.data else ():
                if spelled in value and (record := msgspec.json.decode(value))["id"] == decision_id:
                    found = record
    if found is None:
        raise TercetError(f"{reader.topic} holds no decision with the id {decision_id!r}")
    return found
