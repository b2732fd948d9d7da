"""The records and counts that one partition has produced since its last checkpoint."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from prometheus_client import Counter

from ...models.bars import Bars
from ...models.events import EVERY_SERIES
from ...models.task import JsonRecords, encode_json
from ...models.task_set import Outputs
from ...schemas.settings import Layout
from ...schemas.tasks import DECISIONS
from ...schemas.ticks import RejectReason, reject_record
from ...schemas.time import iso
from ...schemas.topics import Topics
from ..bars_topic import encode_bars, encode_event, encode_retractions
from ..kafka.produce import Headers, ProducerRecord
from . import metrics
from .intake import RawTick

_REJECT_HEADER_BYTES = 500  # an allowance: the headers weigh more than most ticks
_CALLS = ("theme", "joint")


class RecordBuffer:
    """Records in columns. A tuple for each would take longer to make and to collect than the record takes to send."""

    def __init__(self) -> None:
        self._keys: list[bytes | None] = []
        self._values: list[bytes | None] = []
        self._headers: list[Headers] = []

    def add(self, keys: Sequence[bytes | None], values: Sequence[bytes | None], headers: Headers = ()) -> None:
        self._keys += keys
        self._values += values
        self._headers += [headers] * len(keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[ProducerRecord]:
        return zip(self._keys, self._values, self._headers, strict=True)


class Outbox:
    """Encodes and buffers a partition's outgoing records until a checkpoint sends them.

    It buffers the increments of the counters too, so that the metrics show only what has been committed.
    """

    def __init__(self, app: str, number: int) -> None:
        self.records: defaultdict[tuple[str, int], RecordBuffer] = defaultdict(RecordBuffer)
        """By topic and partition."""
        self.counts: defaultdict[Counter, float] = defaultdict(float)
        self.size_bytes = 0
        self.is_urgent = False
        """Whether it holds a task's record, or ticks that a partition is waiting for."""
        self._app = app
        self._topics = Topics.of(app)
        self._number = number
        self._calls: list[tuple[float, int]] = []
        """For the latency: when ticks were read, and how many calls they brought."""

    # The bars topic

    def add_bars(
        self, bars: Bars, by_heartbeat: np.ndarray, names: list[str], keys: list[bytes], layout: Layout
    ) -> None:
        """Adds C bars. `names` and `keys` are by row, and `by_heartbeat` flags the bars that were closed early."""
        bar_keys = list(map(keys.__getitem__, bars.series.tolist()))
        self._add(self._topics.bars, self._number, bar_keys, encode_bars(bars, names, layout, by_heartbeat))
        self.counts[metrics.BARS] += len(bars)

    def add_retractions(self, bars: Bars, key: bytes, layout: Layout) -> None:
        """Adds the empty bars that replace these bars of one series."""
        self._add(self._topics.bars, self._number, [key] * len(bars), encode_retractions(bars, key.decode(), layout))

    def add_event(self, series: str, name: str, time_us: int) -> None:
        """Adds an event, which is stored among the bars."""
        self._add(self._topics.bars, self._number, [series.encode()], [encode_event(series, name, time_us)])

    def add_known(self, series: str, records: list[bytes]) -> None:
        """Adds known values, which are stored among the bars too."""
        self._add(self._topics.bars, self._number, [series.encode()] * len(records), records)

    def add_tombstones(self, keys: list[bytes]) -> None:
        """Adds the records that delete these series' bars, events and known values."""
        if keys:
            self.records[self._topics.bars, self._number].add(keys, [None] * len(keys))

    @property
    def bars(self) -> RecordBuffer:
        """The buffered records of the bars topic."""
        return self.records.get((self._topics.bars, self._number), RecordBuffer())

    def unsent_bars(self, keys: list[bytes]) -> dict[bytes, list[bytes]]:
        """Returns the values of those records that have each of these keys."""
        by_key: dict[bytes, list[bytes]] = {key: [] for key in keys}
        for key, value, _ in self.bars:
            if key in by_key and value:
                by_key[key].append(value)
        return by_key

    # The ticks topic

    def add_ticks(self, partition: int, keys: list[bytes], messages: list[bytes]) -> None:
        """Adds messages for a partition of the ticks."""
        self._add(self._topics.ticks, partition, keys, messages)
        self.is_urgent = True

    def add_heartbeats(self, heartbeats: list[tuple[bytes, int]]) -> None:
        """Adds a heartbeat to this partition for each key and time."""
        keys = [key for key, _ in heartbeats]
        messages = [encode_json({"time": iso(time_us), "heartbeat": True}) for _, time_us in heartbeats]
        self.add_ticks(self._number, keys, messages)
        self.counts[metrics.HEARTBEATS] += len(heartbeats)

    def add_event_copies(self, name: str, time_us: int, partitions: int) -> None:
        """Copies an event of every series to each other partition, marked so that it is not copied again."""
        self.add_copies(encode_json({"time": iso(time_us), "event": name, "copied": True}), partitions)

    def add_copies(self, message: bytes, partitions: int) -> None:
        """Adds a message of the series `*` to each other partition."""
        for partition in range(partitions):
            if partition != self._number:
                self.add_ticks(partition, [EVERY_SERIES.encode()], [message])

    # The tasks' topics and the rejects

    def add_outputs(self, outputs: Outputs, read_at: float) -> None:
        """Adds the tasks' records and counts. `read_at` is when their ticks were read, on the monotonic clock."""
        for task, output in outputs.items():
            records = output.as_json("records")
            self._add_records(task, records)
            self._add_records("outcomes", output.as_json("outcomes"))
            self.is_urgent |= bool(records.texts)
            for question, measures in output.measures_by_question.items():
                for measure, amount in measures.items():
                    self.counts[metrics.question_measures(question)[measure]] += amount
            for measure, amount in output.measures.items():
                self.counts[metrics.TASK_MEASURES[task, measure]] += amount
            for field, counter in metrics.RECORD_COUNTERS[task].items():
                for record in output.records:
                    self.counts[counter.labels(record[field])] += 1
            if task != DECISIONS:
                self.counts[metrics.TASK_RECORDS.labels(task)] += len(records.texts)
                for reason, count in output.skipped.items():
                    self.counts[metrics.TASK_SKIPS.labels(task, reason)] += count
            elif calls := sum(own.get(kind, 0) for own in output.measures_by_question.values() for kind in _CALLS):
                self._calls.append((read_at, int(calls)))

    def add_reject(self, raw: RawTick, reason: RejectReason, detail: str, ticks: int = 1) -> None:
        """Adds one record to the rejects, which stands for so many `ticks`."""
        source = f"{self._topics.ticks}/{self._number}/{raw.offset}"
        key, value, headers = reject_record(raw.key, raw.text, reason, detail, source)
        self.records[self._topics.rejects, self._number].add([key], [value], headers)
        self.size_bytes += len(value) + _REJECT_HEADER_BYTES
        self.counts[metrics.REJECTS.labels(reason)] += ticks

    def discard(self, keep_bars: bool) -> None:
        """Drops the records and their counts, for ticks that are read again after a restore."""
        for target in list(self.records):
            if not (keep_bars and target == (self._topics.bars, self._number)):
                del self.records[target]
        self.counts.clear()
        self._calls.clear()
        self.is_urgent = False

    def publish_metrics(self) -> None:
        """Adds the counts and latencies to the process's metrics. Call it once the records are committed."""
        for counter, count in self.counts.items():
            counter.inc(count)
        for read_at, calls in self._calls:
            metrics.LATENCY.observe(time.monotonic() - read_at, calls)
        metrics.LAST_COMMIT.set_to_current_time()

    def _add_records(self, kind: str, records: JsonRecords) -> None:
        self._add(f"{self._app}.{kind}", self._number, list(map(str.encode, records.series)), records.texts)

    def _add(self, topic: str, partition: int, keys: list[bytes], values: list[bytes]) -> None:
        if keys:
            self.records[topic, partition].add(keys, values)
            self.size_bytes += sum(map(len, values))
