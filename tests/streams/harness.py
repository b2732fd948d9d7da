"""A partition on a real RocksDB, with lists in place of the broker."""

import json
from collections import defaultdict
from contextlib import suppress

import numpy as np
from rocksdict import Options, Rdict

from tercet.models.task_set import LibraryRouter, TaskSet
from tercet.schemas.settings import Layout
from tercet.streams.bars_topic import BarArchive, BarLimit, bars_to_fill
from tercet.streams.kafka.batches import Messages
from tercet.streams.kafka.fetch import FetchResult
from tercet.streams.worker.partition import Partition, PartitionConfig
from tercet.streams.worker.rebuild import inputs_by_series
from tercet.streams.worker.store import StateStore

NOW_US = 1_700_000_000 * 10**6
CONFIG = PartitionConfig(
    app="app",
    layout=Layout(layers="4m,2m,1m", channels="temp"),
    lateness_us=2_000_000,
    partitions=1,
    max_series=100,
    abstentions=True,
)
_NULL_KEY = (-1, -1)


class PartitionHarness:
    """Does for partition 0 what the agent and the partition manager would."""

    def __init__(self, folder, config=CONFIG, library=None, tasks=(), standalone=None):
        self.config = config
        self.task_set = TaskSet.of(config.layout, library, tasks)
        self.other_task_sets = []
        self.standalone = standalone or {}
        self.store = StateStore(Rdict(str(folder), Options(raw_mode=True)))
        self.topics = defaultdict(list)
        """By kind of topic, the partition, key, value and headers of each committed record."""
        self.bar_reads = 0
        """How often the partition has asked for stored bars."""
        self.restart()

    def restart(self):
        """Drops all that is in memory, and resumes from the store."""
        self.partition = Partition(self.config, 0, self.store)

    def take(self, *messages, now_us=NOW_US, written_us=None):
        """Processes one fetch and commits it.

        A message is a key and a value, as bytes or as what JSON can hold. `written_us` has each one's Kafka timestamp.
        """
        fetched = _fetch_result(messages, self.partition.progress.offset, written_us)
        router = LibraryRouter(self.task_set, *self.other_task_sets)
        steps = self.partition.process(fetched, router, now_us, self.standalone)
        with suppress(StopIteration):
            keys = next(steps)
            while True:
                self.bar_reads += 1
                archive = BarArchive(self.config.layout)
                archive.add_items((key, value) for _, key, value, _ in self.topics["bars"] if key in keys)
                keys = steps.send(archive)
        self.commit()
        taken = self.partition.progress.offset - fetched.start
        if taken < len(messages) and len(dict(messages)) > self.partition.cache.max_young:  # a flood comes in parts
            self.take(*messages[taken:], now_us=now_us, written_us=written_us and written_us[taken:])

    def commit(self):
        """Moves the outbox to `topics`, and the changed state to the store."""
        for (topic, number), records in self.partition.outbox.records.items():
            self.topics[topic.removeprefix(f"{self.config.app}.")] += [(number, *record) for record in records]
        self.partition.mark_committed(changelog_end=0)

    def rebuild(self, layout, *backfilled):
        """Builds the windows again from the committed bars and these backfilled records."""
        lookbacks = [task.lookback for task in self.standalone.values()]
        archive = BarArchive(layout, BarLimit(max([bars_to_fill(layout, self.config.layout), *lookbacks])))
        archive.add([*(value for _, _, value, _ in self.topics["bars"]), *backfilled])
        self.partition.discard_windows(layout)
        self.partition.rebuild([name.encode() for name in archive.names], archive, NOW_US, self.standalone)
        for inputs in inputs_by_series(archive):
            self.partition.add_inputs(inputs, NOW_US)
        self.commit()

    def records(self, topic):
        """The committed values of a topic, decoded."""
        return [json.loads(value) for _, _, value, _ in self.topics[topic]]

    def rejects(self):
        """The reason and the bytes of each committed reject."""
        return [(dict(headers)["reason"].decode(), value) for _, _, value, headers in self.topics["rejects"]]


def _fetch_result(messages, start, written_us):
    data = b""
    spans = []
    for offset, (key, value) in enumerate(messages, start):
        text = value if isinstance(value, bytes) else json.dumps(value).encode()
        value_start = len(data) + len(key or b"")
        key_span = _NULL_KEY if key is None else (len(data), value_start)
        spans.append((offset, *key_span, value_start, value_start + len(text)))
        data += (key or b"") + text
    timestamps_ms = None if written_us is None else np.array(written_us, np.int64) // 1000
    packed = Messages(data, np.array(spans, np.int64).reshape(-1, 5), timestamps_ms=timestamps_ms)
    return FetchResult(start, start + len(spans), packed, last_stable_offset=0)
