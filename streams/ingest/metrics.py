"""The relay's Prometheus metrics. Each has the label `relay`: its `--relay` name, or else its topic."""

from collections.abc import Mapping
from itertools import chain

from prometheus_client import Counter, Gauge

from ...schemas.ticks import RejectReason
from .extract import DELETED, FILTERED, FORWARDED, VALUELESS
from .merge import MergedBatch

_SKIP_REASONS = {DELETED: "deleted", FILTERED: "filtered", VALUELESS: "valueless", FORWARDED: "forwarded"}

TICKS = Counter("tercet_relay_ticks_total", "Ticks written to the ticks topic.", ["relay"])
COVARIATE_ONLY = Counter(
    "tercet_relay_covariate_only_ticks_total", "Those of the ticks that have a covariate and no value.", ["relay"]
)
REJECTS = Counter(
    "tercet_relay_rejects_total",
    "Messages sent to the rejects topic. A worker's tercet_rejects_total does not count them.",
    ["relay", "reason"],
)
SKIPPED = Counter(
    "tercet_relay_skipped_total",
    f"Rows that are no tick, as they are {', '.join(_SKIP_REASONS.values())}.",
    ["relay", "reason"],
)
LOST = Counter(
    "tercet_relay_lost_messages_total", "Offsets of the source that were deleted before they were read.", ["relay"]
)
LAG = Gauge("tercet_relay_lag_messages", "Offsets of the source that have yet to be committed.", ["relay"])
LAST_COMMIT = Gauge(
    "tercet_relay_last_commit_timestamp_seconds", "When this relay last committed, or else started.", ["relay"]
)
WAITING_FOR_REGISTRY = Gauge(
    "tercet_relay_waiting_for_registry", "1 while the schema registry does not give a message's schema.", ["relay"]
)
WAITING_FOR_TICKS = Gauge(
    "tercet_relay_waiting_for_ticks",
    "1 while a new relay has found no tick in its messages, or their schema has lost the value's field.",
    ["relay"],
)


class RelayMetrics:
    """One relay's samples, and whether it is ready. Ticks, rejects and skipped rows count once they are committed."""

    def __init__(self, relay: str) -> None:
        self._relay = relay
        self._skipped = dict.fromkeys(_SKIP_REASONS, 0)
        self._covariate_only = 0
        self.can_fetch = False
        self._is_waiting_for_registry = False
        # Each sample starts at 0, so that a rate sees its first increment.
        for metric in (TICKS, COVARIATE_ONLY, LOST, LAG, WAITING_FOR_REGISTRY, WAITING_FOR_TICKS):
            metric.labels(relay)
        for counter, reasons in ((REJECTS, list(RejectReason)), (SKIPPED, _SKIP_REASONS.values())):
            for reason in reasons:
                counter.labels(relay, reason)
        LAST_COMMIT.labels(relay).set_to_current_time()

    @property
    def is_ready(self) -> bool:
        """Whether it can read its source, and decode what it reads."""
        return self.can_fetch and not self._is_waiting_for_registry

    def count_commit(self, batch: MergedBatch, skipped: Mapping[str, int], covariate_only: int) -> None:
        """Counts a committed batch. The other two are the totals of this run."""
        TICKS.labels(self._relay).inc(len(batch.ticks))
        COVARIATE_ONLY.labels(self._relay).inc(covariate_only - self._covariate_only)
        self._covariate_only = covariate_only
        for reject in chain.from_iterable(batch.rejects):
            REJECTS.labels(self._relay, reject.reason).inc()
        for reason, total in skipped.items():
            SKIPPED.labels(self._relay, _SKIP_REASONS[reason]).inc(total - self._skipped[reason])
            self._skipped[reason] = total
        LAST_COMMIT.labels(self._relay).set_to_current_time()

    def count_lost(self, offsets: int) -> None:
        LOST.labels(self._relay).inc(offsets)

    def set_lag(self, offsets: int) -> None:
        LAG.labels(self._relay).set(offsets)

    def set_waiting_for_ticks(self, is_waiting: bool) -> None:
        WAITING_FOR_TICKS.labels(self._relay).set(is_waiting)

    def set_waiting_for_registry(self, is_waiting: bool) -> None:
        WAITING_FOR_REGISTRY.labels(self._relay).set(is_waiting)
        self._is_waiting_for_registry = is_waiting
