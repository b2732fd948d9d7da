"""Every metric. Counters move only when a checkpoint has committed."""

import socket
import threading
from collections.abc import Callable, Iterable, Mapping
from heapq import nlargest
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, get_args

from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    Counter,
    Gauge,
    Histogram,
    disable_created_metrics,
    generate_latest,
)

from ...schemas.errors import TercetError
from ...schemas.records import ENSEMBLE, MEMBERS, Reason
from ...schemas.settings.companions import COMPANION_KINDS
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
DECISIONS = _counter("tercet_decisions_total", "Calls made.", "kind", ("theme", "joint"))
ABSTENTIONS = _counter("tercet_abstentions_total", "B closes with no call.", "reason", get_args(Reason))
OUTCOMES = _counter("tercet_outcomes_total", "Calls whose horizon has passed.", "result", ("hit", "miss", "void"))
PROMISED = Counter("tercet_promised_hits_total", "The sum of the stated confidence of the hits and the misses.")
COMPANION_RECORDS = _counter(
    "tercet_companion_records_total", "Forecasts, regimes and scenes written.", "topic", COMPANION_KINDS
)
COMPANION_SILENCES = Counter(
    "tercet_companion_silences_total", "B closes that a companion method had to pass over.", ["topic", "reason"]
)
for _topic, _reasons in {
    "forecasts": ("unknown_series", "short_history", "mined_period"),
    "regimes": ("warming_up", "gap", "missing_channel"),
    "scenes": ("unknown_series",),
}.items():
    for _reason in _reasons:
        COMPANION_SILENCES.labels(_topic, _reason)
FORECAST_RESULTS = _counter(
    "tercet_forecast_results_total",
    "Forecast bars that have closed, against their range.",
    "result",
    ("inside", "outside"),
)
FORECAST_PROMISED = Counter("tercet_forecast_promised_total", "The sum of the stated coverage of those.")
FORECAST_ERROR = _counter(
    "tercet_forecast_error_total",
    "The sum of their absolute errors, each in its series' usual moves, up to 1,000.",
    "member",
    (ENSEMBLE, *MEMBERS),
)
MEASURES = {
    "promised": FORECAST_PROMISED,
    **{result: FORECAST_RESULTS.labels(result) for result in ("inside", "outside")},
    **{member: FORECAST_ERROR.labels(member) for member in (ENSEMBLE, *MEMBERS)},
}
"""By their names in `Said.measures`."""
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
