"""An app's status as a plain result. It reads Kafka, and needs no worker."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime

from ...models.decisions.monitor import MonitorState, Scorecard
from ...models.task_set import most_specific
from ...schemas.errors import TercetError, list_names
from ...schemas.library import Library
from ...schemas.settings import Kafka
from ...schemas.settings.mining import DEFAULT_QUESTION, question_order
from ...schemas.status import (
    Activity,
    AppStatus,
    CallRecord,
    OpenAlarm,
    PartitionStatus,
    QuestionStatus,
    RejectedTicks,
    RelayStatus,
    SeriesQuestion,
    SeriesStatus,
    WorkerStatus,
)
from ...schemas.time import SECOND_US, from_us
from ...streams.activity import RecentRejects, SeriesClock, StateSummary
from ...streams.kafka.admin import Cluster, connect
from ...streams.kafka.consume import ProgressCallback, first_written_us
from ...streams.registry import KafkaRegistry, LibrarySelection, select_libraries
from ...streams.relay_positions import read_relay_positions
from ...streams.worker.open_alarms import has_lapsed
from ...streams.worker.state_format import Rejections
from .library_list import libraries_in_force
from .problems import find_problems

# A series has stopped once it has been silent for the longest of these.
_MIN_SILENCE_US = 30 * SECOND_US
_SILENT_C_BARS = 2
_SILENT_GAPS = 3

_NO_CLOCK = SeriesClock(partition=0, arrival_us=0, latest_us=None, usual_gap_us=0, delay_us=0)


def read_status(kafka: Kafka, series: str | None = None, question: str | None = None) -> AppStatus:
    """Returns an app's status, narrowed to one series or one question if those are given. Blocks."""
    return StatusReader(kafka, series, question).read()


class StatusReader:
    """Reads an app's status again and again. Each time it fetches only what is new, and it prints nothing."""

    def __init__(self, kafka: Kafka, series: str | None = None, question: str | None = None) -> None:
        self.kafka = kafka
        self.registry = KafkaRegistry(kafka)
        self.selection = LibrarySelection(active={}, refused={})
        self.state = StateSummary(kafka)
        """With `registry` and `selection`, it is as of the last `read`."""
        self._series = series
        self._question = question
        self._rejects = RecentRejects(kafka, series)
        self._selected_from: object = None

    def read(self, advance: ProgressCallback | None = None) -> AppStatus:
        """Blocks. Raises TercetError if there is no such app, or no such question."""
        with connect(self.kafka) as cluster:
            count = cluster.count_tick_partitions()
            self.state.catch_up(advance)
            self._select_libraries()
            self.state.catch_up()  # the first read may have been long, and every series would look silent
            now_us = time.time_ns() // 1000
            workers = _read_workers(cluster)
            partitions = self._read_partitions(cluster, count, workers or [], now_us)
            relays = _read_relays(cluster, now_us)
            rejects, rejects_are_partial = self._rejects.count(cluster, now_us)
        questions = self._questions()
        alarms: list[OpenAlarm] = []
        series = list(self._read_series(questions, partitions, now_us, alarms))
        status = AppStatus(
            app=self.kafka.app,
            time=from_us(now_us),
            ok=True,
            problems=[],
            importing=self.registry.is_importing,
            lag=sum(each.lag for each in partitions) + sum(relay.lag or 0 for relay in relays),
            workers=workers,
            partitions=partitions,
            relays=relays,
            libraries=libraries_in_force(self.registry, self.selection, self._question),
            miner=self.registry.miner_report,
            questions=[_summarise_question(name, series) for name in questions],
            series=series,
            rejects=rejects,
            rejects_are_partial=rejects_are_partial,
            alarms=alarms,
        )
        status.problems = find_problems(status)
        status.ok = all(problem.severity != "critical" for problem in status.problems)
        return status

    def _select_libraries(self) -> None:
        """Parses the libraries again only if they have changed."""
        source = (list(self.registry.catch_up().records.items()), self.state.layout)
        if source != self._selected_from:
            self.selection = select_libraries(self.registry, self.state.layout)
            self._selected_from = source

    def _questions(self) -> list[str]:
        asked = sorted({scope.question for scope in self.selection.active}, key=question_order) or [DEFAULT_QUESTION]
        if self._question is None:
            return asked
        if self._question not in asked:
            raise TercetError(
                f"--question: no active library is for {self._question!r}. The questions are {list_names(asked)}"
            )
        return [self._question]

    def _read_partitions(
        self, cluster: Cluster, count: int, workers: list[WorkerStatus], now_us: int
    ) -> list[PartitionStatus]:
        ticks = cluster.topics.ticks
        firsts = list(map(max, cluster.committed_offsets(count), cluster.start_offsets(ticks, count)))
        lags = [max(0, end - first) for first, end in zip(firsts, cluster.end_offsets(ticks, count), strict=True)]
        oldest_us = first_written_us(self.kafka, ticks, {n: first for n, first in enumerate(firsts) if lags[n]})
        owners = {number: worker.id for worker in workers for number in worker.partitions}
        return [
            PartitionStatus(
                number=number,
                lag=lag,
                behind_s=max(0, now_us - oldest_us[number]) / SECOND_US if number in oldest_us else None,
                last_checkpoint=_moment(self.state.checkpoints_us.get(number)),
                worker=owners.get(number),
            )
            for number, lag in enumerate(lags)
        ]

    def _read_series(
        self, questions: list[str], partitions: list[PartitionStatus], now_us: int, alarms: list[OpenAlarm]
    ) -> Iterator[SeriesStatus]:
        """Yields each series, by name, and adds its open alarms to `alarms`."""
        clocks = self.state.clocks
        rejections = self.state.rejections(now_us)
        libraries = {question: self.selection.by_glob(question) for question in questions}
        behind_us = {each.number: int((each.behind_s or 0) * SECOND_US) for each in partitions}
        leading_us = max((clock.latest_us or 0 for clock in clocks.values() if clock.arrival_us), default=0)
        for name in sorted(name for name in {*clocks, *rejections} if self._series in (None, name)):
            partition, rejected = rejections.get(name, (0, None))
            clock = clocks.get(name) or _NO_CLOCK._replace(partition=partition)
            state = self.state.monitor_state(name)
            alarms += self._open_alarms(name, state, questions, now_us - clock.arrival_us) if state else ()
            yield SeriesStatus(
                name=name,
                partition=clock.partition,
                activity=self._activity(clock, now_us, behind_us.get(clock.partition, 0), leading_us),
                last_tick=_moment(clock.arrival_us or None),
                last_tick_time=_moment(clock.latest_us),
                last_close=_moment(state.time_us if state else None),
                questions={each: _series_question(name, each, state, libraries[each]) for each in questions},
                rejected=_rejected_ticks(rejected) if rejected else None,
            )

    def _activity(self, clock: SeriesClock, now_us: int, behind_us: int, leading_us: int) -> Activity:
        """Silence is measured by the wall clock, and against the series that is furthest on, as in a fed file.

        `behind_us` is the age of the partition's backlog, which may hold the series' ticks.
        """
        layout = self.state.layout
        if not (clock.arrival_us and layout):
            return "no_ticks" if clock.latest_us is None else "backfilled"
        limit_us = max(
            _MIN_SILENCE_US,
            _SILENT_C_BARS * layout.layers.finest.us,
            _SILENT_GAPS * (clock.usual_gap_us + clock.delay_us),
        )
        is_silent = now_us - behind_us - clock.arrival_us > limit_us and not layout.market  # a market closes
        latest_us = leading_us if clock.latest_us is None else clock.latest_us  # as when its first tick is held
        is_left_behind = leading_us - latest_us > limit_us and behind_us < _MIN_SILENCE_US
        return "stopped" if is_silent or is_left_behind else "ticking"

    def _open_alarms(
        self, series: str, state: MonitorState, questions: list[str], silent_us: int
    ) -> Iterator[OpenAlarm]:
        layout = next((library.layout for library in self.selection.active.values()), None)
        for question, own in state.by_question().items():
            alarm = own.alarm if question in questions else None
            if alarm and layout and not has_lapsed(silent_us, alarm.until_us - own.time_us, layout.layers.step.us):
                yield OpenAlarm(series=series, question=question, id=alarm.id, until=from_us(alarm.until_us))


def _read_workers(cluster: Cluster) -> list[WorkerStatus] | None:
    members = cluster.group_members(cluster.kafka.app)
    if members is None:
        return None
    workers = []
    for member in members:
        active = member.partitions.get(cluster.topics.ticks, [])
        # A standby is assigned only the changelog.
        standbys = sorted(set(member.partitions.get(cluster.topics.state, [])).difference(active))
        workers.append(WorkerStatus(id=member.id, host=member.host, partitions=active, standbys=standbys))
    return workers


def _read_relays(cluster: Cluster, now_us: int) -> list[RelayStatus]:
    return [
        RelayStatus(
            name=each.name, topic=each.topic, lag=each.lag, alive=each.is_alive(now_us), last_seen=_moment(each.seen_us)
        )
        for each in read_relay_positions(cluster)
    ]


def _series_question(
    series: str, question: str, state: MonitorState | None, by_glob: dict[str, Library]
) -> SeriesQuestion:
    library = by_glob.get("*") if by_glob.keys() <= {"*"} else by_glob[most_specific(list(by_glob), series)]
    needed = library.layout.warm_up_bars(library.model.window) if library else None
    if state:
        # If the question is newer than the series' latest close, it had no library then.
        own = state.by_question().get(question) or MonitorState(state.time_us, state.age, "no_library")
    else:
        own = MonitorState(reason="warming_up" if library else "no_library")
    return SeriesQuestion(
        reason=own.reason,
        warm_up_bars=min(own.age, needed) if state and needed else None,
        warm_up_needed=needed,
        record=_call_record(*own.scores),
        open_calls=sum(bool(call.id) for call in own.calls),
        drifted=own.drift.overall.has_drifted or any(each.has_drifted for each in own.drift.by_outcome.values()),
    )


def _summarise_question(name: str, series: Iterable[SeriesStatus]) -> QuestionStatus:
    reasons = Counter[str]()
    total = Scorecard()
    for each in series:
        if each.activity != "no_ticks":
            reasons[each.standing(name)] += 1
        record = each.questions[name].record
        total.add(record.stated or 0.0, record.hit_rate or 0.0, record.calls)
    return QuestionStatus(name=name, reasons=dict(reasons.most_common()), record=_call_record(*total.state))


def _call_record(calls: float, stated: float, hit_rate: float) -> CallRecord:
    return CallRecord(calls=round(calls), stated=stated if calls else None, hit_rate=hit_rate if calls else None)


def _rejected_ticks(rejections: Rejections) -> RejectedTicks:
    latest = from_us(rejections.latest_us)
    return RejectedTicks(reason=rejections.reason, total=rejections.total, in_a_row=rejections.in_a_row, latest=latest)


def _moment(time_us: int | None) -> datetime | None:
    return None if time_us is None else from_us(time_us)
