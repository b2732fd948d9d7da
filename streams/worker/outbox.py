"""What one partition has produced since its last checkpoint."""

import time
from collections import Counter, defaultdict
from itertools import repeat
from typing import Any

import msgspec
import numpy as np
from prometheus_client import Counter as Metric

from ...models.bars import Bars
from ...models.decisions.task import Decided
from ...schemas.settings import Layout
from ...schemas.ticks import RejectReason, reject_record
from ...schemas.topics import Topics
from ..bars_topic import encode_bars, encode_event, encode_retractions
from ..kafka.produce import ProducerRecord
from . import metrics

_encode = msgspec.json.Encoder().encode


_RESULTS = {hit: metrics.OUTCOMES.labels(name) for hit, name in ((True, "hit"), (False, "miss"), (None, "void"))}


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

    def add_decisions(self, decided: Decided, read_at: float) -> None:
        for reason, count in decided.abstained.items():
            self.counts[metrics.ABSTENTIONS.labels(reason)] += count
        for kind, count in Counter(record["kind"] for record in decided.records).items():
            if kind != "abstain":
                self.counts[metrics.DECISIONS.labels(kind)] += count
                self._decided_at.append((read_at, count))
        for outcome in decided.outcomes:
            self.counts[_RESULTS[outcome["hit"]]] += 1
            self.counts[metrics.PROMISED] += 0 if outcome["void"] else outcome["confidence"]
        self._add_records("decisions", decided.records)
        self._add_records("outcomes", decided.outcomes)
        self.is_urgent |= bool(decided.records)
        for kind, said in decided.companions.items():
            self._add_records(kind, said.records)
            self.is_urgent |= bool(said.records)
            self.counts[metrics.COMPANION_RECORDS.labels(kind)] += len(said.records)
            for reason, count in said.silent.items():
                self.counts[metrics.COMPANION_SILENCES.labels(kind, reason)] += count
            for measure, amount in said.measures.items():
                self.counts[metrics.MEASURES[measure]] += amount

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
