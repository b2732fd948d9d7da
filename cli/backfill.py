"""Gives live series their history: it goes to the bars topic as bars, and so is never decided on."""

import numpy as np

from ..miner.history import History
from ..schemas.errors import TercetError
from ..schemas.settings import Columns, Extras, Kafka, Layout, Options
from ..streams.archive import encode_bars, encode_event
from ..streams.choosing import differences
from ..streams.cluster import connect
from ..streams.control import announce_backfill
from ..streams.feed import check_names, home_partition
from ..streams.inspecting import collected_layout, read_archive
from ..streams.producing import produce
from .archive import as_history


def backfill(file: object, options: Options) -> tuple[int, int]:
    """How many bars were written, and how many were left out. Doing it twice writes nothing twice."""
    kafka = options.get(Kafka)
    layout = collected_layout(kafka)
    if layout is None:
        raise TercetError(f"no worker has run for the app {kafka.app!r}, so its bars have no length yet: start one")
    if different := differences(options.get(Layout, layout).model_copy(update={"layers": layout.layers}), layout):
        raise TercetError(f"the settings ask for {different}")
    given = History.read([file], layout, options.get(Columns), Extras(events=options.get(Extras).events))
    names, bars = list(given.series), given.bars.without_marks()
    check_names([*names, *(name for event in given.events for name in event[:2])])
    stored = as_history(read_archive(kafka, layout))

    # A live series keeps the bars that it has, and those after its last are for its ticks to make.
    wanted, rows = np.ones(len(bars), bool), {name: row for row, name in enumerate(stored.series)}
    theirs = stored.rows_by_series()
    for name, own in zip(names, History.of(names, bars, []).rows_by_series(), strict=True):
        if name in rows:
            starts = stored.bars.start_us[theirs[rows[name]]]
            wanted[own] = (bars.start_us[own] < starts.max()) & ~np.isin(bars.start_us[own], starts)
    new = bars[wanted]

    with connect(kafka) as cluster:
        topic, facts = cluster.topics.bars, cluster.ensure_topics()
        partitions, bar_partitions = facts[cluster.topics.ticks].partitions, facts[topic].partitions
        homes = [home_partition(name.encode(), partitions) % bar_partitions for name in names]
        records = zip(new.series.tolist(), encode_bars(new, names, layout), strict=True)
        produce(kafka, topic, ((homes[row], names[row].encode(), value) for row, value in records))
        events = sorted(set(given.events) - set(stored.events))
        # Each partition reads only its own bars, so all are given every event.
        copies = ((number, event) for event in events for number in range(bar_partitions))
        produce(kafka, topic, ((number, event[0].encode(), encode_event(*event)) for number, event in copies))
    announce_backfill(kafka)
    return len(new), len(bars) - len(new)
