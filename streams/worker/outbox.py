"""What one partition has produced since its last checkpoint."""

import time
from collections import defaultdict
from itertools import repeat
from typing import Any

import msgspec
import numpy as np
from prometheus_client import Counter as Metric

from ...models.bars import Bars
from ...models.task_set import Outputs
from ...schemas.settings import Layout
from ...schemas.tasks import DECISIONS, OPTIONAL_TASKS
from ...schemas.ticks import RejectReason, reject_record
from ...schemas.topics import Topics
from ..bars_topic import encode_bars, encode_event, encode_retractions
from ..kafka.produce import ProducerRecord
from . import metrics

_encode = msgspec.json.Encoder().encode


class Outbox:
    def __init__(self, app: str, number: int) -> None:
        self._app = app
        self._topics = Topics.of(app)
        self._number = number
        self.records: defaultdict[tuple[str, int], list[ProducerRecord]] = defaultdict(list)
        """By topic and partition."""
        self.size = 0
        self.is_urgent = False
        """Whether it holds a decision, or ticks that another partition waits for."""
        self.counts: defaultdict[Metric, float] = defaultdict(float)
        self._decided_at: list[tuple[float, int]] = []

    def add_bars(
        self, bars: Bars, by_heartbeat: np.ndarray, names: list[str], keys: list[bytes], layout: Layout
    ) -> None:
        own_keys = list(map(keys.__getitem__, bars.series.tolist()))
        self._add(self._topics.bars, self._number, own_keys, encode_bars(bars, names, layout, by_heartbeat))
        self.counts[metrics.BARS] += len(bars)

    def add_retractions(self, bars: Bars, key: bytes, layout: Layout) -> None:
        self._add(self._topics.bars, self._number, [key] * len(bars), encode_retractions(bars, key.decode(), layout))

    def unsent_bars(self, keys: set[bytes]) -> list[bytes]:
        return [value for key, value, _ in self.records.get((self._topics.bars, self._number), ()) if key in keys]

    def add_event(self, series: str, name: str, time_us: int) -> None:
        self._add(self._topics.bars, self._number, [series.encode()], [encode_event(series, name, time_us)])

    def add_outputs(self, outputs: Outputs, read_at: float) -> None:
        """Adds the tasks' records and counts. `read_at` is when their ticks were fetched, by `time.monotonic`."""
        for task, output in outputs.items():
            self._add_records(task, output.records)
            self._add_records("outcomes", output.outcomes)
            self.is_urgent |= bool(output.records)
            for measure, amount in output.measures.items():
                self.counts[metrics.TASK_MEASURES[task, measure]] += amount
            if task in OPTIONAL_TASKS:
                self.counts[metrics.TASK_RECORDS.labels(task)] += len(output.records)
                for reason, count in output.skipped.items():
                    self.counts[metrics.TASK_SKIPS.labels(task, reason)] += count
        if calls := sum(record["kind"] != "abstain" for record in outputs[DECISIONS].records):
            self._decided_at.append((read_at, calls))

    def add_ticks(self, partition: int, keys: list[bytes], messages: list[bytes]) -> None:
        self._add(self._topics.ticks, partition, keys, messages)
        self.is_urgent = True

    def add_reject(
        self, key: bytes, tick: bytes, offset: int, reason: RejectReason, detail: str, ticks: int = 1
    ) -> None:
        """`ticks` is how many the record stands for."""
        record = reject_record(key, tick, reason, detail, f"{self._topics.ticks}/{self._number}/{offset}")
        self.records[self._topics.rejects, self._number].append(record)
        self.size += len(record[1]) + 500  # the headers weigh more than most ticks
        self.counts[metrics.REJECTS.labels(reason)] += ticks

    def publish_metrics(self) -> None:
        for metric, count in self.counts.items():
            metric.inc(count)
        for read_at, count in self._decided_at:
            waited_s = time.monotonic() - read_at
            for _ in range(count):
                metrics.LATENCY.observe(waited_s)
        metrics.LAST_COMMIT.set_to_current_time()

    def _add_records(self, kind: str, records: list[dict[str, Any]]) -> None:
        keys = [record["series"].encode() for record in records]
        self._add(f"{self._app}.{kind}", self._number, keys, list(map(_encode, records)))

    def _add(self, topic: str, partition: int, keys: list[bytes], values: list[bytes]) -> None:
        if keys:
            self.records[topic, partition] += zip(keys, values, repeat(()))
            self.size += sum(map(len, values))
