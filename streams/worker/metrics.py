"""Every metric. Counters move only when a checkpoint has committed."""

import socket
import threading
from collections.abc import Callable, Iterable, Mapping
from heapq import nlargest
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    Counter,
    Gauge,
    Histogram,
    disable_created_metrics,
    generate_latest,
)

from ...schemas.errors import TercetError
from ...schemas.tasks import OPTIONAL_TASKS, TASKS
from ...schemas.ticks import RejectReason
from .state_format import Rejections

MOST_REJECTED_SERIES = 100


def _counter(name: str, meaning: str, label: str, values: Iterable[str]) -> Counter:
    """Every label starts at 0, so that a rate sees its first rise."""
    counter = Counter(name, meaning, [label])
    for value in values:
        counter.labels(value)
    return counter


TICKS = Counter("tercet_ticks_total", "Readable ticks that reached their series, late ones included.")
FORWARDED = Counter("tercet_forwarded_ticks_total", "Ticks that arrived on another partition than their series'.")
LOST = Counter("tercet_lost_messages_total", "Offsets of the ticks topic that were deleted before they were read.")
BARS = Counter("tercet_bars_total", "C bars written. One that is amended counts again.")
HEARTBEATS = Counter("tercet_heartbeats_total", "Heartbeats written for silent series.")
REJECTS = _counter("tercet_rejects_total", "Ticks sent to the rejects topic.", "reason", RejectReason)
TASK_RECORDS = _counter("tercet_companion_records_total", "Records that optional tasks wrote.", "topic", OPTIONAL_TASKS)
TASK_SKIPS = Counter("tercet_companion_silences_total", "B closes that an optional task skipped.", ["topic", "reason"])
TASK_COUNTERS: list[Counter] = []
TASK_MEASURES: dict[tuple[str, str], Counter] = {}
"""The counter, with its label set, of each task and measure."""
for _task, _spec in TASKS.items():
    for _reason in _spec.skip_reasons if _task in OPTIONAL_TASKS else ():
        TASK_SKIPS.labels(_task, _reason)
    for _name, _help, _measures, _label in _spec.counters:
        _metric = Counter(_name, _help, [_label] if _label else [])
        TASK_COUNTERS.append(_metric)
        TASK_MEASURES |= {(_task, each): _metric.labels(each) if _label else _metric for each in _measures}
LATENCY = Histogram("tercet_decision_latency_seconds", "From reading a closing tick to committing its decision.")
LAG = Gauge("tercet_lag_messages", "Offsets that this worker's partitions have yet to read.")
SERIES = Gauge("tercet_series_in_memory", "Series whose state is in memory.")
SERIES_BYTES = Gauge("tercet_series_memory_bytes", "The size of those series' state, as --series-memory-mb counts it.")
LAST_COMMIT = Gauge("tercet_last_commit_timestamp_seconds", "When this worker last committed.")
LIBRARY = Gauge("tercet_library_info", "1 for each active library.", ["id"])
LIBRARY_MINED = Gauge("tercet_library_mined_timestamp_seconds", "The end of the oldest active library's history.")
LIBRARY_PUBLISHED = Gauge("tercet_library_published_timestamp_seconds", "When the newest active library was published.")
MINER_SUCCESS = Gauge(
    "tercet_miner_last_success_timestamp_seconds", "When a miner last finished its work. 0 if none has."
)
MINER_ATTEMPT = Gauge("tercet_miner_last_attempt_timestamp_seconds", "When a miner last finished or failed.")
MINER_INTERVAL = Gauge("tercet_miner_interval_seconds", "The miner's --every. 0 if it runs once.")
LIBRARY_REFUSED = Gauge("tercet_library_refused", "1 while the newest published library is damaged or unfit.")
REJECTED_SERIES = Gauge("tercet_rejected_series", "Series that have had a tick rejected lately.")
SERIES_REJECTS = Gauge(
    "tercet_series_rejected_ticks",
    f"For the worst {MOST_REJECTED_SERIES} of those, their rejects, with the reason of the latest.",
    ["series", "reason"],
)
SERIES_REJECTS_IN_A_ROW = Gauge(
    "tercet_series_rejected_ticks_in_a_row",
    "For the same series, their rejects since a tick was last counted.",
    ["series"],
)


def show_rejected(by_series: Mapping[str, Rejections]) -> None:
    """Changes only what differs, so that a scrape never finds a series missing."""
    REJECTED_SERIES.set(len(by_series))
    worst = nlargest(MOST_REJECTED_SERIES, by_series.items(), key=lambda item: (item[1].in_a_row, item[1].total))
    _set_all(SERIES_REJECTS, {(name, each.reason): each.total for name, each in worst})
    _set_all(SERIES_REJECTS_IN_A_ROW, {(name,): each.in_a_row for name, each in worst})


def _set_all(gauge: Gauge, by_labels: Mapping[tuple[str, ...], int]) -> None:
    shown = {tuple(sample.labels.values()) for family in gauge.collect() for sample in family.samples}
    for labels, value in by_labels.items():
        gauge.labels(*labels).set(value)
    for labels in shown - by_labels.keys():
        gauge.remove(*labels)


# MERGED streams/worker/endpoints.py: The worker's HTTP server: /metrics, /healthz and /readyz.


def serve(host: str, port: int, is_ready: Callable[[], bool]) -> ThreadingHTTPServer:
    """On a thread of its own. `/healthz` needs no test, because a worker that stalls exits."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            status = {"/metrics": 200, "/healthz": 200, "/readyz": 200 if is_ready() else 503}.get(path, 404)
            body = generate_latest() if path == "/metrics" else self.responses[status][0].encode()
            self.send_response(status)
            self.send_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            """Scrapes are not news."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    disable_created_metrics()  # in this format, each would be stored as one more gauge
    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise TercetError(f"cannot serve metrics on {host}:{port}: {error.strerror}") from None
    threading.Thread(target=server.serve_forever, name="metrics", daemon=True).start()
    return server
