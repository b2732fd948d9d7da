"""What `tercet status --json` prints: an app's workers, lag, libraries and series, and what is wrong with them."""

from typing import Any, Literal

from pydantic import AwareDatetime

from .control import MinerReport
from .records import Record

Activity = Literal["ticking", "stopped", "backfilled", "no_ticks"]

ProblemKind = Literal[
    "importing",
    "no_workers",
    "unassigned",
    "stalled",
    "relay_stopped",
    "lagging",
    "relay_lagging",
    "rejecting",
    "series_rejected",
    "series_stopped",
    "drifted",
    "library_refused",
    "miner_failing",
]

CRITICAL: tuple[ProblemKind, ...] = ("importing", "no_workers", "stalled", "relay_stopped")
"""The kinds of problem under which ticks are not being processed. The others are warnings."""

LibraryEntry = dict[str, Any]
"""One line of `library list --json`."""


class Problem(Record):
    """Something that is wrong."""

    kind: ProblemKind
    severity: Literal["critical", "warning"]
    message: str
    series: list[str]
    """The series that it is about, if it is about some and not all."""


class WorkerStatus(Record):
    """A member of the app's consumer group. One that has died stays a member for its `--session-timeout`."""

    id: str
    host: str
    """Its address, as Kafka sees it."""
    partitions: list[int]
    standbys: list[int]


class PartitionStatus(Record):
    """One partition of the ticks."""

    number: int
    lag: int
    """How many of its offsets the workers have yet to commit."""
    behind_s: float | None
    """The age of its oldest unread message, by that message's Kafka timestamp."""
    last_checkpoint: AwareDatetime | None
    worker: str | None


class RelayStatus(Record):
    """A `tercet ingest` that has committed, whether or not it still runs."""

    name: str
    topic: str
    lag: int | None
    """How many offsets of its source it has yet to commit. If that cannot be seen, what the relay last reported."""
    alive: bool | None
    """Null for a relay of release 0.2.0, which does not say."""
    last_seen: AwareDatetime | None


class CallRecord(Record):
    """How published calls have turned out."""

    calls: int
    """How many have been scored."""
    stated: float | None
    """Their mean confidence."""
    hit_rate: float | None


class QuestionStatus(Record):
    """One question, over all the series that are shown."""

    name: str
    reasons: dict[str, int]
    """How many series are `stopped`, `backfilled`, or else were `called` or abstained on for each reason."""
    record: CallRecord


class SeriesQuestion(Record):
    """One question, for one series."""

    reason: str
    """Why its latest B close got no call. Empty if it got one."""
    warm_up_bars: int | None
    """How many B bars it had at that close, up to those that are needed. Null with no close or no library."""
    warm_up_needed: int | None
    record: CallRecord
    open_calls: int
    drifted: bool


class RejectedTicks(Record):
    """A series' ticks that workers have rejected lately."""

    reason: str
    """That of the latest."""
    total: int
    in_a_row: int
    """How many came after its last tick that counted."""
    latest: AwareDatetime


class SeriesStatus(Record):
    """One series."""

    name: str
    partition: int
    activity: Activity
    """`backfilled` has history and no live tick yet. `no_ticks` has only rejects, events or known values."""
    last_tick: AwareDatetime | None
    """When a worker last counted a tick of it."""
    last_tick_time: AwareDatetime | None
    """The latest time that its ticks or its history have carried."""
    last_close: AwareDatetime | None
    questions: dict[str, SeriesQuestion]
    rejected: RejectedTicks | None

    def standing(self, question: str) -> str:
        """Returns the key of `QuestionStatus.reasons` that it counts under."""
        return (self.questions[question].reason or "called") if self.activity == "ticking" else self.activity


class OpenAlarm(Record):
    """An unbroken run of warnings that has not ended."""

    series: str
    question: str
    id: str
    until: AwareDatetime
    """The end of its latest warning's horizon."""


class AppStatus(Record):
    """An app at one moment."""

    version: Literal[1] = 1
    app: str
    time: AwareDatetime
    ok: bool
    """Whether no problem is critical."""
    problems: list[Problem]
    """Critical ones first."""
    importing: bool
    """Whether an import into it is under way, or was interrupted."""
    lag: int
    """That of the partitions and of the relays, together."""
    workers: list[WorkerStatus] | None
    """Null if this login may not see the group."""
    partitions: list[PartitionStatus]
    relays: list[RelayStatus]
    libraries: list[LibraryEntry]
    """Those that are active or refused."""
    miner: MinerReport | None
    questions: list[QuestionStatus]
    series: list[SeriesStatus]
    rejects: dict[str, int]
    """By reason, the records that workers and relays wrote to the rejects topic in the last hour."""
    rejects_are_partial: bool
    """Whether there were so many that only the latest were counted."""
    alarms: list[OpenAlarm]
