"""The worker's Prometheus metrics.

Counters move only when a checkpoint has committed: until then their increments wait in the `Outbox`.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from heapq import nlargest, nsmallest
from typing import NamedTuple

from prometheus_client import REGISTRY, Counter, Gauge, Histogram
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from ...schemas.settings.mining import DEFAULT_QUESTION
from ...schemas.tasks import DECISIONS, OPTIONAL_TASKS, STANDALONE_TASKS, TASKS
from ...schemas.ticks import RejectReason
from .state_format import Rejections

_MAX_REPORTED_SERIES = 100
_MAX_LISTED_ALARMS = 1000
_SWITCHED_TASKS = OPTIONAL_TASKS | STANDALONE_TASKS


class BatchHistogram(Collector):
    """A histogram that takes many equal values at once. prometheus-client's takes a microsecond for each."""

    def __init__(self, name: str, description: str) -> None:
        self._name = name
        self._description = description
        self._totals = (0.0, [0] * len(Histogram.DEFAULT_BUCKETS))
        """The sum, and the cumulative counts. They are replaced together, as a scrape reads them in its own thread."""
        REGISTRY.register(self)

    def observe(self, value: float, times: int) -> None:
        total, counts = self._totals
        buckets = zip(counts, Histogram.DEFAULT_BUCKETS, strict=True)
        self._totals = (total + times * value, [count + times * (value <= bound) for count, bound in buckets])

    def collect(self) -> Iterable[HistogramMetricFamily]:
        total, counts = self._totals
        buckets = list(zip(map(floatToGoString, Histogram.DEFAULT_BUCKETS), counts, strict=True))
        return [HistogramMetricFamily(self._name, self._description, buckets, total)]


def _counter(name: str, description: str, label: str, values: Iterable[str]) -> Counter:
    """Returns a counter that is 0 for each value of its label, so that a rate sees the first increment."""
    counter = Counter(name, description, [label])
    for value in values:
        counter.labels(value)
    return counter


def _skips_counter(name: str, description: str) -> Counter:
    """Returns a counter that is 0 for each optional task and each of its reasons to skip a close."""
    counter = Counter(name, description, ["topic", "reason"])
    for task, spec in _SWITCHED_TASKS.items():
        for reason in spec.skip_reasons:
            counter.labels(task, reason)
    return counter


def _task_counters() -> tuple[list[Counter], dict[tuple[str, str], Counter]]:
    """Returns the counters of every task but decisions, and the labelled counter for each task and measure."""
    counters = []
    by_measure = {}
    for task, spec in _SWITCHED_TASKS.items():
        for name, description, measures, label, counts_records in spec.counters:
            if counts_records:
                continue
            counter = Counter(name, description, [label] if label else [])
            counters.append(counter)
            for measure in measures:
                by_measure[task, measure] = counter.labels(measure) if label else counter
    return counters, by_measure


# Ticks and bars
TICKS = Counter("tercet_ticks_total", "Readable ticks that reached their series, late ones included.")
FORWARDED = Counter("tercet_forwarded_ticks_total", "Ticks that arrived on another partition than their series'.")
LOST = Counter("tercet_lost_messages_total", "Offsets of the ticks topic that were deleted before they were read.")
BARS = Counter("tercet_bars_total", "C bars written. One that is amended counts again.")
HEARTBEATS = Counter("tercet_heartbeats_total", "Heartbeats written for silent series.")
REJECTS = _counter("tercet_rejects_total", "Ticks sent to the rejects topic.", "reason", RejectReason)

# Tasks
TASK_RECORDS = _counter(
    "tercet_companion_records_total", "Records that optional tasks wrote.", "topic", _SWITCHED_TASKS
)
TASK_SKIPS = _skips_counter("tercet_companion_silences_total", "B closes that an optional task skipped.")
TASK_COUNTERS, TASK_MEASURES = _task_counters()
RECORD_COUNTERS = {
    task: {
        each.label: _counter(each.name, each.help, each.label, each.measures)
        for each in spec.counters
        if each.counts_records and each.label
    }
    for task, spec in TASKS.items()
}
"""By task, and by the field of its records that each has as its label."""
TASK_COUNTERS += [counter for by_field in RECORD_COUNTERS.values() for counter in by_field.values()]
DECISION_COUNTERS = {
    spec: Counter(spec.name, spec.help, [spec.label, "question"] if spec.label else ["question"])
    for spec in TASKS[DECISIONS].counters
}
TASK_COUNTERS += DECISION_COUNTERS.values()
LATENCY = BatchHistogram("tercet_decision_latency_seconds", "From reading a closing tick to committing its decision.")

# The worker
LAG = Gauge("tercet_lag_messages", "Offsets that this worker's partitions have yet to read.")
SERIES = Gauge("tercet_series_in_memory", "Series whose state is in memory.")
SERIES_BYTES = Gauge("tercet_series_memory_bytes", "The size of those series' state, as --series-memory-mb counts it.")
LAST_COMMIT = Gauge("tercet_last_commit_timestamp_seconds", "When this worker last committed.")

# Libraries and the miner
LIBRARY = Gauge("tercet_library_info", "1 for each active library.", ["id", "question"])
LIBRARY_MINED = Gauge(
    "tercet_library_mined_timestamp_seconds",
    "The end of the history of a question's oldest active library.",
    ["question"],
)
LIBRARY_PUBLISHED = Gauge(
    "tercet_library_published_timestamp_seconds", "When a question's newest active library was published.", ["question"]
)
HORIZON = Gauge("tercet_horizon_bars", "How many B bars ahead a question looks.", ["question"])
MINER_SUCCESS = Gauge(
    "tercet_miner_last_success_timestamp_seconds", "When a miner last finished its work. 0 if none has."
)
MINER_ATTEMPT = Gauge("tercet_miner_last_attempt_timestamp_seconds", "When a miner last finished or failed.")
MINER_INTERVAL = Gauge("tercet_miner_interval_seconds", "The miner's --every. 0 if it runs once.")
LIBRARY_REFUSED = Gauge("tercet_library_refused", "1 while the newest published library is damaged or unfit.")

# Series with rejects
REJECTED_SERIES = Gauge("tercet_rejected_series", "Series that have had a tick rejected lately.")
SERIES_REJECTS = Gauge(
    "tercet_series_rejected_ticks",
    f"For the worst {_MAX_REPORTED_SERIES} of those, their rejects, with the reason of the latest.",
    ["series", "reason"],
)
SERIES_REJECTS_IN_A_ROW = Gauge(
    "tercet_series_rejected_ticks_in_a_row",
    "For the same series, their rejects since a tick was last counted.",
    ["series"],
)

# Alarms
ALARM_OPEN = Gauge(
    "tercet_alarm_open",
    f"1 while a series has an open alarm. A worker lists at most {_MAX_LISTED_ALARMS:,}.",
    ["question", "series"],
)
ALARMS_OVER_CAP = Gauge("tercet_alarms_over_cap", "Open alarms that this worker leaves out of tercet_alarm_open.")


def set_open_alarms(alarms: Collection[tuple[str, str]]) -> None:
    """Sets the gauges from each open alarm's question and series. One that is listed keeps its place until it ends."""
    listed = _labels_of(ALARM_OPEN)
    shown = nsmallest(_MAX_LISTED_ALARMS, alarms, key=lambda labels: (labels not in listed, labels))
    ALARMS_OVER_CAP.set(len(alarms) - len(shown))
    if set(shown) != listed:
        _replace_samples(ALARM_OPEN, dict.fromkeys(shown, 1))


@cache
def question_measures(question: str) -> dict[str, Counter]:
    """Returns a question's counter for each measure of decisions. They are 0 from the first call on."""
    return {
        measure: counter.labels(measure, question) if spec.label else counter.labels(question)
        for spec, counter in DECISION_COUNTERS.items()
        for measure in spec.measures
    }


question_measures(DEFAULT_QUESTION)


class LibrarySummary(NamedTuple):
    """What the gauges show of an active library. Its times are in seconds since the epoch."""

    id: str
    question: str
    horizon: int
    mined_until_s: float
    published_s: float


def set_libraries(active: Sequence[LibrarySummary]) -> None:
    """Sets the gauges of the active libraries, and starts their questions' counters."""
    _replace_samples(LIBRARY, {(library.id, library.question): 1 for library in active})
    mined_until_s: dict[tuple[str, ...], float] = {}
    published_s: dict[tuple[str, ...], float] = {}
    for question in {library.question for library in active}:
        question_measures(question)
        mined_until_s[question,] = min(library.mined_until_s for library in active if library.question == question)
        published_s[question,] = max(library.published_s for library in active if library.question == question)
    _replace_samples(HORIZON, {(library.question,): library.horizon for library in active})
    _replace_samples(LIBRARY_MINED, mined_until_s)
    _replace_samples(LIBRARY_PUBLISHED, published_s)


def set_rejected_series(by_series: Mapping[str, Rejections]) -> None:
    """Sets the gauges of the series with rejects: the longest streaks first, and then the highest totals."""
    REJECTED_SERIES.set(len(by_series))
    worst = nlargest(_MAX_REPORTED_SERIES, by_series.items(), key=lambda item: (item[1].in_a_row, item[1].total))
    _replace_samples(SERIES_REJECTS, {(name, rejections.reason): rejections.total for name, rejections in worst})
    _replace_samples(SERIES_REJECTS_IN_A_ROW, {(name,): rejections.in_a_row for name, rejections in worst})


def _labels_of(gauge: Gauge) -> set[tuple[str, ...]]:
    return {tuple(sample.labels.values()) for family in gauge.collect() for sample in family.samples}


def _replace_samples(gauge: Gauge, by_labels: Mapping[tuple[str, ...], float]) -> None:
    """Sets the new samples before it removes the old, so that a scrape never finds a series missing."""
    old = _labels_of(gauge)
    for labels, value in by_labels.items():
        gauge.labels(*labels).set(value)
    for labels in old - by_labels.keys():
        gauge.remove(*labels)
