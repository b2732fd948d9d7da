"""Explains a record that a worker wrote: finds it by its id, and works it out again from the bars topic."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

import msgspec

from ...miner.explanation import explain_close
from ...models.decisions.records import RecordDict
from ...models.events import EVERY_SERIES
from ...reports.anomalies import AnomalyExplanation
from ...reports.explanation import Explanation
from ...schemas.errors import TercetError
from ...schemas.settings import Kafka
from ...schemas.time import parse_time
from ...streams.bars_topic import BarsTopicReader
from ...streams.deletions import Deletions
from ...streams.kafka.consume import TopicReader
from ...streams.registry import read_registry
from ..console import progress_if_slow
from .history import read_topic_history
from .watches import explain_match_from_topics


def explain_from_topics(kafka: Kafka, record_id: str) -> Any:
    """Returns the explanation of the record that has this id. It prints as text, and has a `picture()`."""
    deletions = Deletions.of(read_registry(kafka))
    for topic, explain in _EXPLAINERS.items():
        if record := find_record(TopicReader(kafka, topic), record_id, deletions):
            return explain(kafka, record)
    topics = " or ".join(f"{kafka.app}.{topic}" for topic in _EXPLAINERS)
    raise TercetError(f"there is no record with the id {record_id!r} in {topics}")


def _explain_decision(kafka: Kafka, decision: RecordDict) -> Explanation:
    """Explains a worker's decision, from the library that made it and its series' bars up to that time."""
    if not decision["library"]:
        raise TercetError("there is nothing to explain: no library was active")
    registry = read_registry(kafka)
    library = registry.get(decision["library"])
    deletions = Deletions.of(registry)
    deletions.redact(decision)
    time_us = parse_time(decision["time"], "UTC")
    reader = BarsTopicReader(kafka, library.layout, {decision["series"], EVERY_SERIES})
    history = read_topic_history(reader)
    return explain_close(
        history, library, decision["series"], time_us, kafka.app, decision, deletions.hidden_in(library)
    )


def find_record(reader: TopicReader, record_id: str, deletions: Deletions | None = None) -> RecordDict | None:
    """Returns the last record with this id, since one that follows a rewind replaces the earlier."""
    encoded_id = msgspec.json.encode(record_id)  # searching the bytes spares decoding every record
    found = None
    with progress_if_slow(f"searching {reader.topic}") as advance, closing(reader.read(advance=advance)) as fetches:
        for _, messages in fetches:
            if encoded_id not in messages.data:
                continue
            for _, value in (deletions.visible(messages) if deletions else messages).items():
                if encoded_id in value and (record := msgspec.json.decode(value))["id"] == record_id:
                    found = record
    return found


_EXPLAINERS: dict[str, Callable[[Kafka, RecordDict], Any]] = {
    "decisions": _explain_decision,
    "anomalies": lambda _, record: AnomalyExplanation(record),  # the record has all that was compared
    "matches": explain_match_from_topics,
}
"""By topic, in the order in which they are searched."""
