"""Gives live series their history. It is written to the bars topic as bars, so nothing is decided on it."""

import logging
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...models.bars import NEVER, Bars
from ...models.events import EVERY_SERIES
from ...models.history import History, group_rows
from ...models.known.log import KnownLog
from ...readers import BarTable, EventRow, expand_sources, has_ticks, read_backfill, read_events, read_known
from ...schemas.errors import TercetError
from ...schemas.settings import Arrival, Columns, Extras, Kafka, Layout, Options
from ...schemas.time import iso
from ...streams.bars_topic import BarsTopicReader, encode_bars, encode_event
from ...streams.feed import check_names
from ...streams.kafka.admin import connect
from ...streams.kafka.produce import home_partition, produce
from ...streams.known_messages import messages_of
from ...streams.registry import announce_backfill, layout_differences
from ...streams.state_topic import collected_layout, known_in_use
from ..console import progress_if_slow
from .history import read_topic_history

log = logging.getLogger(__name__)

_BARS_PER_BATCH = 1 << 14

_Message = tuple[int, bytes, bytes]
"""A partition, a key and a value."""


class BackfillCounts(NamedTuple):
    """How many of a file's bars were written, and how many the live series already have or will make."""

    written: int
    left_out: int
    known: int
    """How many known values were written."""


def backfill(files: list[Path], options: Options) -> BackfillCounts:
    """Writes the bars, events and known values that the bars topic lacks, and tells the workers. It can be repeated."""
    kafka = options.get(Kafka)
    layout = _workers_layout(kafka, options)
    layout = layout.model_copy(update={"known": known_in_use(kafka, options, layout)})
    columns = options.get(Columns)

    # 1. Read the files.
    events_file = options.get(Extras).events
    events = read_events(events_file, layout.timezone, columns) if events_file else []
    sources = list(expand_sources(files))
    known = read_known(sources, columns, layout, required="known" in options.explicit)
    table = BarTable([], Bars.none(len(layout.channels)), named=False)
    last_ticks_us = None
    if has_ticks(sources, columns, layout):
        table, last_ticks_us = read_backfill(sources, columns, layout)
    names = table.names
    bars = _without_future_bars(table.bars.without_marks(), options.get(Arrival).max_ahead_us(layout.layers))
    owners = {*names, *(series for series, _, _ in known)}
    check_names(owners, events)

    # 2. Leave out what the topic has.
    stored = read_topic_history(BarsTopicReader(kafka, layout, {*owners, *(series for series, _, _ in events)}))
    rows = _missing_rows(names, bars, stored)
    new_events = sorted(set(events) - set(stored.events))
    new_known = known.lacking_in(stored.known)

    # 3. Write each series' bars to the partition that its worker reads.
    with connect(kafka) as cluster:
        topic_info = cluster.ensure_topics()
    tick_partitions = topic_info[cluster.topics.ticks].partitions
    bar_partitions = topic_info[cluster.topics.bars].partitions
    keys = [name.encode() for name in names]
    partitions = [home_partition(key, tick_partitions) % bar_partitions for key in keys]

    def messages() -> Iterator[_Message]:
        for first in range(0, len(rows), _BARS_PER_BATCH):
            advance(first, len(rows))
            batch = bars[rows[first : first + _BARS_PER_BATCH]]
            values = encode_bars(batch, names, layout, last_ticks_us=_last_ticks_within(batch, last_ticks_us))
            for series, value in zip(batch.series.tolist(), values, strict=True):
                yield partitions[series], keys[series], value
        yield from _event_messages(new_events, bar_partitions)
        yield from _known_messages(new_known, tick_partitions, bar_partitions)

    with progress_if_slow(f"writing {len(rows):,} bars") as advance:
        produce(kafka, cluster.topics.bars, messages())

    # 4. Have the workers rebuild their windows.
    announce_backfill(kafka)
    return BackfillCounts(written=len(rows), left_out=len(bars) - len(rows), known=len(new_known))


def _workers_layout(kafka: Kafka, options: Options) -> Layout:
    """The layout of the app's bars. Raises TercetError if it has none, or if the settings contradict it."""
    layout = collected_layout(kafka)
    if layout is None:
        raise TercetError(f"no worker has run for the app {kafka.app!r}, so its bars have no length yet: start one")
    asked = options.get(Layout, layout).model_copy(
        update={name: getattr(layout, name) for name in ("layers", "known", "holidays")}
    )
    if differences := layout_differences(asked, layout):
        raise TercetError(f"the settings ask for {differences}")
    return layout


def _without_future_bars(bars: Bars, max_ahead_us: int) -> Bars:
    """Drops bars from the future, each of which would make its series' live ticks late until then."""
    is_future = bars.start_us > time.time_ns() // 1000 + max_ahead_us
    if not is_future.any():
        return bars
    count = int(is_future.sum())
    noun = "bar" if count == 1 else "bars"
    first = iso(int(bars.start_us[is_future].min()))
    log.warning(f"Left out {count:,} {noun} in the future, from {first} on. Is --timezone right?")
    return bars[~is_future]


def _missing_rows(names: list[str], bars: Bars, stored: History) -> np.ndarray:
    """The rows of `bars` to write. A live series keeps its own bars, and its ticks will make those after its last."""
    is_missing = np.ones(len(bars), bool)
    stored_rows = dict(zip(stored.series, stored.rows_by_series(), strict=False))
    for name, rows in zip(names, group_rows(bars.series, len(names)), strict=True):
        if name in stored_rows:
            starts_us = bars.start_us[rows]
            stored_starts_us = stored.bars.start_us[stored_rows[name]]
            is_missing[rows] = (starts_us < stored_starts_us.max()) & ~np.isin(starts_us, stored_starts_us)
    return np.flatnonzero(is_missing)


def _last_ticks_within(bars: Bars, last_ticks_us: np.ndarray | None) -> np.ndarray | None:
    """For each bar, the time of its series' last tick if that falls inside it, so that live ticks can continue it."""
    if last_ticks_us is None:
        return None
    times_us = last_ticks_us[bars.series]
    return np.where((bars.start_us <= times_us) & (times_us < bars.end_us), times_us, NEVER)


def _known_messages(known: KnownLog, tick_partitions: int, bar_partitions: int) -> Iterator[_Message]:
    """Each series' values for the partition that its worker reads, and those of `*` for all."""
    for message in messages_of(known):
        key = message.series.encode()
        record = message.for_bars()
        own = [home_partition(key, tick_partitions) % bar_partitions]
        for partition in range(bar_partitions) if message.series == EVERY_SERIES else own:
            yield partition, key, record


def _event_messages(events: list[EventRow], partitions: int) -> Iterator[_Message]:
    """Every event for every partition, since each reads only its own part of the bars topic."""
    for series, name, time_us in events:
        for partition in range(partitions):
            yield partition, series.encode(), encode_event(series, name, time_us)
