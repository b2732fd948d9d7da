"""Reads what the workers have stored, for commands that run beside them."""

import time
from collections.abc import Collection
from contextlib import closing
from typing import NamedTuple

from ..models.decisions.monitor import MonitorState, OutcomeTracker
from ..schemas.settings import Kafka, Layout
from .bars_topic import BarArchive
from .kafka.client import ProgressCallback
from .kafka.consume import TopicReader
from .registry import read_registry, select_libraries
from .worker.state_format import (
    EARLY_CLOSE_PREFIX,
    HEADER_PREFIX,
    MONITOR_PREFIX,
    REJECTED_PREFIX,
    RejectedSeries,
    Rejections,
    StateHeader,
)


def collected_layout(kafka: Kafka) -> Layout | None:
    """What the app's bars are built under. None until a worker has started."""
    reader = TopicReader(kafka, "state")
    with closing(reader.read(only_partition=0)) as runs:
        items = (item for _, messages in runs for item in messages.items())
        first = next(((key, value) for key, value in items if value and key.startswith(HEADER_PREFIX)), None)
    return StateHeader.read(*first, reader.topic).layout if first else None


def app_layout(kafka: Kafka) -> Layout | None:
    """That of the stored state, else of a published library, as a worker settles it."""
    return collected_layout(kafka) or next(
        (each.layout for each in select_libraries(read_registry(kafka), None).active.values()), None
    )


class BarsTopicReader:
    """The bars topic, or the series of it that `only` names. Each reading fetches only what is new."""

    def __init__(self, kafka: Kafka, layout: Layout, only: Collection[str] | None = None) -> None:
        self.kafka = kafka
        self.layout = layout
        self._keys = None if only is None else {name.encode() for name in only}
        self._reader = TopicReader(kafka, "bars", self._forget)

    def read(self, advance: ProgressCallback | None = None) -> BarArchive:
        for _, messages in self._reader.read(advance=advance):
            self._archive.add(value for key, value in messages.items() if self._keys is None or key in self._keys)
        return self._archive

    def _forget(self) -> None:
        self._archive = BarArchive(self.layout)


class SeriesStatus(NamedTuple):
    states: dict[str, MonitorState]
    """For the series that have closed a B bar."""
    rejected: dict[str, Rejections]
    """For those that have had ticks rejected lately."""


def read_series_status(kafka: Kafka, advance: ProgressCallback | None = None) -> SeriesStatus:
    prefixes = MONITOR_PREFIX, EARLY_CLOSE_PREFIX, REJECTED_PREFIX
    latest = {key: value for key, value in TopicReader(kafka, "state").items(advance) if key.startswith(prefixes)}
    docket = OutcomeTracker()
    rejected: dict[str, Rejections] = {}
    # Early closes come last, as each is its series' latest.
    for key, value in sorted(latest.items(), key=lambda item: item[0].startswith(EARLY_CLOSE_PREFIX)):
        if key.startswith(REJECTED_PREFIX):
            rejected |= RejectedSeries(value).current(time.time_ns() // 1000)
        elif value:
            docket.load(key.partition(b"/")[2].decode(), value)
    return SeriesStatus(dict(docket.states), rejected)
