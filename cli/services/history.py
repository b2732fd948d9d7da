"""Reads an app's history from its topics, for mining, exporting bars and explaining a live decision."""

from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from typing import IO, TYPE_CHECKING

import msgspec
import numpy as np

from ...models.bars import Bars
from ...models.bars.aggregate import coarsen
from ...models.decisions.records import RecordDict
from ...models.events import EVERY_SERIES
from ...models.history import History
from ...schemas.errors import TercetError
from ...schemas.settings import Kafka, Layout, Options
from ...schemas.time import parse_time, to_us
from ...streams.bars_topic import BarsTopicReader
from ...streams.kafka.consume import TopicReader
from ...streams.registry import read_registry
from ...streams.state_topic import collected_layout
from ..console import progress_if_slow

if TYPE_CHECKING:
    from ...reports.explanation import Explanation


def read_topic_history(reader: BarsTopicReader) -> History:
    """Returns all that the bars topic holds now. A reader fetches only what is new to it."""
    with progress_if_slow(f"reading {reader.kafka.app}.bars") as advance:
        archive = reader.read(advance)
    history = History.of(archive.names, archive.bars(), sorted(archive.events))
    archive.share(history.series, history.bars)
    return replace(history, read_at_us=to_us(datetime.now(UTC)), known=archive.known.log())


def export_bars(kafka: Kafka, step: str | None, series: str | None, out: IO[bytes]) -> None:
    """Writes the bars topic as CSV, merged into bars of `step`. `series` is a name or a glob, or None for all."""
    from ...readers import write_bars

    collected = collected_layout(kafka)
    if collected is None:
        raise TercetError(f"name a FILE, or an --app whose workers have built bars: {kafka.app!r} has none")
    wanted = Layout.of_step(step, Options(dict(collected))) if step else collected
    if not wanted.layers.finest.is_tiled_by(collected.layers.finest):
        raise TercetError(f"bars of {step} cannot be made from the topic's bars of {collected.layers.finest}")
    history = read_topic_history(BarsTopicReader(kafka, collected))
    if series:
        history = history.of_series([series]) if series in history.series else history.only(series)
        if not history.series:
            raise TercetError(f"{kafka.app}.bars has no series {series!r}. Give --series a name or a glob")
    write_bars(list(history.series), coarsen(history.bars, wanted), collected, out)


def explain_from_topics(kafka: Kafka, decision_id: str) -> "Explanation":
    """Explains a worker's decision, from the library that made it and its series' bars up to that time."""
    from ...miner.explanation import explain_decision

    decision = _find_decision(TopicReader(kafka, "decisions"), decision_id)
    if not decision["library"]:
        raise TercetError("there is nothing to explain: no library was active")
    library = read_registry(kafka).get(decision["library"])
    time_us = parse_time(decision["time"], "UTC")
    reader = BarsTopicReader(kafka, library.layout, {decision["series"], EVERY_SERIES})
    history = read_topic_history(reader).until(time_us)

    series_count = len(history.series)
    closing_marks = Bars.marks(np.arange(series_count), np.full(series_count, time_us), history.bars)
    history = replace(history, bars=Bars.join([history.bars, closing_marks]))
    return explain_decision(decision_id, history, library, kafka.app, decision)


def _find_decision(reader: TopicReader, decision_id: str) -> RecordDict:
    """Returns the last decision with this id, since one that follows a rewind replaces the earlier."""
    encoded_id = msgspec.json.encode(decision_id)  # searching the bytes spares decoding every record
    decision: RecordDict | None = None
    with progress_if_slow(f"searching {reader.topic}") as advance, closing(reader.read(advance=advance)) as fetches:
        for _, messages in fetches:
            if encoded_id not in messages.data:
                continue
            for _, value in messages.items():
                if encoded_id in value and (record := msgspec.json.decode(value))["id"] == decision_id:
                    decision = record
    if decision is None:
        raise TercetError(f"{reader.topic} holds no decision with the id {decision_id!r}")
    return decision
