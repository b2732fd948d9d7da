"""Gives live series their history: it goes to the bars topic as bars, and so is never decided on."""

import logging
import time
from collections.abc import Iterator

import numpy as np

from ...models.bars import NEVER, Bars
from ...models.history import History, group_rows
from ...readers import read_backfill, read_events
from ...schemas.errors import TercetError
from ...schemas.settings import Arrival, Columns, Extras, Kafka, Layout, Options
from ...schemas.time import iso
from ...streams.bars_topic import encode_bars, encode_event
from ...streams.feed import check_names, home_partition
from ...streams.kafka.admin import connect
from ...streams.kafka.produce import produce
from ...streams.registry import announce_backfill, layout_differences
from ...streams.state_topic import BarsTopicReader, collected_layout
from ..console import progress_if_slow
from .history import read_topic_history

log = logging.getLogger(__name__)

_BARS_A_STEP = 1 << 14


def backfill(file: object, options: Options) -> tuple[int, int]:
    """How many bars were written, and how many were left out. Doing it twice writes nothing twice."""
    kafka = options.get(Kafka)
    layout = collected_layout(kafka)
    if layout is None:
        raise TercetError(f"no worker has run for the app {kafka.app!r}, so its bars have no length yet: start one")
    if different := layout_differences(
        options.get(Layout, layout).model_copy(update={"layers": layout.layers}), layout
    ):
        raise TercetError(f"the settings ask for {different}")
    columns = options.get(Columns)
    events_file = options.get(Extras).events
    events = read_events(events_file, layout.timezone, columns) if events_file else []
    (names, bars, _), last_ticks_us = read_backfill(file, columns, layout)
    bars = _without_future(bars.without_marks(), options.get(Arrival).max_ahead_us(layout.layers))
    check_names(names, events)
    stored = read_topic_history(BarsTopicReader(kafka, layout, {*names, *(event[0] for event in events)}))
    rows = _lacking(names, bars, stored)
    new_events = sorted(set(events) - set(stored.events))

    with connect(kafka) as cluster:
        topic = cluster.topics.bars
        facts = cluster.ensure_topics()
        partitions = facts[cluster.topics.ticks].partitions
        bar_partitions = facts[topic].partitions
    keys = [name.encode() for name in names]
    homes = [home_partition(key, partitions) % bar_partitions for key in keys]

    def records() -> Iterator[tuple[int, bytes, bytes]]:
        for first in range(0, len(rows), _BARS_A_STEP):
            advance(first, len(rows))
            part = bars[rows[first : first + _BARS_A_STEP]]
            values = encode_bars(part, names, layout, last_ticks_us=_last_ticks_within(part, last_ticks_us))
            for row, value in zip(part.series.tolist(), values, strict=True):
                yield homes[row], keys[row], value
        for event in new_events:  # each partition reads only its own bars, so all are given every event
            yield from ((number, event[0].encode(), encode_event(*event)) for number in range(bar_partitions))

    with progress_if_slow(f"writing {len(rows):,} bars") as advance:
        produce(kafka, topic, records())
    announce_backfill(kafka)
    return len(rows), len(bars) - len(rows)


def _without_future(bars: Bars, max_ahead_us: int) -> Bars:
    """A bar from the future would make its series' live ticks late until then."""
    is_future = bars.start_us > time.time_ns() // 1000 + max_ahead_us
    if not is_future.any():
        return bars
    count = int(is_future.sum())
    first = iso(int(bars.start_us[is_future].min()))
    log.warning(f"Left out {count:,} bar{'s' * (count > 1)} in the future, from {first} on. Is --timezone right?")
    return bars[~is_future]


def _last_ticks_within(bars: Bars, by_series_us: np.ndarray | None) -> np.ndarray | None:
    """The bar that holds its series' last tick carries that time, so that live ticks can go on inside it."""
    if by_series_us is None:
        return None
    times_us = by_series_us[bars.series]
    return np.where((bars.start_us <= times_us) & (times_us < bars.end_us), times_us, NEVER)


def _lacking(names: list[str], bars: Bars, stored: History) -> np.ndarray:
    """Rows of `bars`. A live series keeps the bars that it has, and those after its last are for its ticks to make."""
    wanted = np.ones(len(bars), bool)
    theirs = dict(zip(stored.series, stored.rows_by_series(), strict=False))
    for name, own in zip(names, group_rows(bars.series, len(names)), strict=True):
        if name in theirs:
            starts = stored.bars.start_us[theirs[name]]
            wanted[own] = (bars.start_us[own] < starts.max()) & ~np.isin(bars.start_us[own], starts)
    return np.flatnonzero(wanted)
