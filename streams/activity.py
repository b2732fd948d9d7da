"""What an app's topics show of its series and its rejects, kept up to date for `tercet status`. Every call blocks."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from ..models.bars.clock import DELAY, LAST_STEP, NEVER, PRIOR_STEP, WATERMARK
from ..models.decisions.monitor import MonitorState, decode_monitor_state
from ..schemas.settings import Kafka, Layout
from ..schemas.time import HOUR_US, MILLISECOND_US, SECOND_US
from .kafka.admin import Cluster
from .kafka.consume import ProgressCallback, TopicReader, read_ranges
from .worker import state_format
from .worker.state_format import RejectedSeries, Rejections, StateHeader

_REJECTS_SPAN_US = HOUR_US
_MAX_REJECTS_READ = 200_000  # a second's work

_SERIES_PREFIXES = (state_format.OPEN_PREFIX, state_format.MONITOR_PREFIX, state_format.EARLY_CLOSE_PREFIX)


class SeriesClock(NamedTuple):
    """When a series last ticked, and how often it does."""

    partition: int
    arrival_us: int
    """When a worker last counted a tick. 0 if none has."""
    latest_us: int | None
    """The latest time of its ticks or of its backfilled history."""
    usual_gap_us: int
    """The longer of its last two steps."""
    delay_us: int
    """How late its ticks have been coming, as when they are uploaded in batches."""


class StateSummary:
    """Follows the state topic, and keeps the little that says how each series and each partition is doing."""

    def __init__(self, kafka: Kafka) -> None:
        self._reader = TopicReader(kafka, "state", on_reset=self._reset)
        self._reset()

    def _reset(self) -> None:
        self.layout: Layout | None = None
        """That of the bars."""
        self.clocks: dict[str, SeriesClock] = {}
        self.checkpoints_us: dict[int, int] = {}
        """By partition, when it was last committed."""
        self._final: dict[str, bytes] = {}
        self._early: dict[str, bytes] = {}
        self._rejected: dict[int, bytes] = {}

    def catch_up(self, advance: ProgressCallback | None = None) -> None:
        """Reads what has been committed since the last call."""
        for partition, messages in self._reader.read(advance=advance):
            if messages.timestamps_ms is not None:
                self.checkpoints_us[partition] = int(messages.timestamps_ms[-1]) * MILLISECOND_US
            for key, value in dict(messages.items()).items():
                self._add(partition, key, value)

    def monitor_state(self, series: str) -> MonitorState | None:
        """Returns a series' calls and scores as they were last published, or None if it has closed no B bar."""
        saved = self._early.get(series) or self._final.get(series)
        return decode_monitor_state(saved) if saved else None

    def rejections(self, now_us: int) -> dict[str, tuple[int, Rejections]]:
        """Returns each series that has had ticks rejected lately, with the partition that rejected them."""
        return {
            name: (partition, rejections)
            for partition, saved in self._rejected.items()
            for name, rejections in RejectedSeries(saved).current(now_us).items()
        }

    def _add(self, partition: int, key: bytes, value: bytes) -> None:
        if key.startswith(_SERIES_PREFIXES):
            series = key.partition(b"/")[2].decode(errors="replace")
            kept: dict = self.clocks
            if not key.startswith(state_format.OPEN_PREFIX):
                kept = self._final if key.startswith(state_format.MONITOR_PREFIX) else self._early
            if not value:
                kept.pop(series, None)
            else:
                kept[series] = _read_clock(partition, value) if kept is self.clocks else value
        elif key.startswith(state_format.REJECTED_PREFIX):
            self._rejected[partition] = value
        elif key.startswith(state_format.HEADER_PREFIX) and value and not self.layout:
            self.layout = StateHeader.read(key, value, self._reader.topic).layout


def _read_clock(partition: int, saved: bytes) -> SeriesClock:
    record = state_format.decode_open(saved)
    clock = np.frombuffer(record.resampler_row, "<i8", DELAY + 1).tolist()
    return SeriesClock(
        partition,
        arrival_us=record.last_arrival_us,
        latest_us=None if clock[WATERMARK] == NEVER else clock[WATERMARK],
        usual_gap_us=max(clock[LAST_STEP], clock[PRIOR_STEP]),
        delay_us=0 if isinstance(record, state_format.OpenRecordV1) else clock[DELAY],
    )


class RecentRejects:
    """Follows the rejects topic, and counts the last hour's records by reason. A flood of them is counted in part."""

    def __init__(self, kafka: Kafka, series: str | None = None) -> None:
        """With `series`, it counts only the records of that key."""
        self._kafka = kafka
        self._key = None if series is None else series.encode(errors="replace")
        self._topic_id = ""
        self._read_until: dict[int, int] = {}
        self._by_second: defaultdict[int, Counter[str]] = defaultdict(Counter)
        self._skipped_at_us = NEVER

    def count(self, cluster: Cluster, now_us: int) -> tuple[dict[str, int], bool]:
        """Returns the count of each reason, the commonest first, and whether any records were left uncounted."""
        since_us = now_us - _REJECTS_SPAN_US
        ranges = self._unread_ranges(cluster, since_us, now_us)
        for partition, messages in read_ranges(self._kafka, cluster.topics.rejects, ranges):
            assert messages.timestamps_ms is not None
            for message, written_ms in zip(messages.in_full(partition), messages.timestamps_ms.tolist(), strict=True):
                if self._key in (None, message.key):
                    reason = dict(message.headers).get("reason", b"unknown").decode(errors="replace")
                    self._by_second[written_ms * MILLISECOND_US // SECOND_US][reason] += 1
        self._read_until = {number: offsets.stop for number, offsets in ranges.items()}

        total = Counter[str]()
        for second in list(self._by_second):
            if second < since_us // SECOND_US:
                del self._by_second[second]
            else:
                total.update(self._by_second[second])
        return dict(total.most_common()), self._skipped_at_us > since_us

    def _unread_ranges(self, cluster: Cluster, since_us: int, now_us: int) -> dict[int, range]:
        topic = cluster.topics.rejects
        info = cluster.describe_topic(topic)
        if not info:
            return {}
        if info.id != self._topic_id:
            self._topic_id = info.id
            self._read_until = {}
        starts = cluster.offsets_at(topic, info.partitions, since_us // MILLISECOND_US)
        ranges = {
            number: range(max(starts[number], self._read_until.get(number, 0)), end)
            for number, end in enumerate(cluster.stable_offsets(topic, info.partitions))
        }
        if sum(map(len, ranges.values())) <= _MAX_REJECTS_READ:
            return ranges
        self._skipped_at_us = now_us
        share = _MAX_REJECTS_READ // sum(map(bool, ranges.values()))
        return {number: offsets[-share:] for number, offsets in ranges.items()}
