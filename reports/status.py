"""An app's status and its published libraries as text, for `tercet status` and `tercet library list`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime

from ..schemas.errors import list_names
from ..schemas.records import DEFAULT_QUESTION, REASONS
from ..schemas.status import AppStatus, CallRecord, LibraryEntry, QuestionStatus, RelayStatus, SeriesStatus
from ..schemas.time import iso, to_us

_HEADING_WIDTH = 10
_LINES_SHOWN = 20
"""The limit on each list of partitions, alarms or series."""


def describe_status(status: AppStatus, series: str | None = None) -> Iterator[str]:
    """Yields the lines of `tercet status`. `series` is the one that the status was narrowed to, if any."""
    yield from _section("Lag", _describe_lag(status))
    yield from _section("Workers", _describe_workers(status))
    yield from _section("Relays", (_describe_relay(relay, status.time) for relay in status.relays))
    for line in list(map(describe_entry, status.libraries)) or ["none is published"]:
        yield from _section("Library", [line])
    if report := status.miner:
        last_success = _to_the_second(report.last_success) if report.last_success else "never"
        yield from _section("Miner", [f"last success {last_success}. {report.result}"])
    if series is None:
        for question in status.questions:
            yield from _question_heading(question, status)
            yield from _section("Series", _describe_all_series(question, status.series))
            yield from _section("Record", [_describe_record(question.record)])
    else:
        yield from _describe_series(series, status)
    alarms = (
        f"{alarm.series!r}, question {alarm.question}, until {_exactly(alarm.until)}: {alarm.id}"
        for alarm in status.alarms
    )
    yield from _section("Alarms", _first_lines(alarms))
    yield from _section("Rejects", _describe_rejects(status))
    for problem in status.problems:
        yield from _section(problem.severity.capitalize(), [problem.message])


def describe_entry(entry: LibraryEntry) -> str:
    """Returns a published library as one line of text."""
    state = next((state for state in ("refused", "held", "active") if entry.get(state)), "")
    heading = f"{entry['id']}  {state:7}"
    if entry["refused"] or "check" not in entry:
        return f"{heading} {entry['refused'] or 'damaged'}"
    published = entry["published"][: len("2000-01-01T00:00:00")]
    hit_rate = entry["check"]["hit_rate"]
    skill = "proven out of fold" if hit_rate is None else f"came true {hit_rate:.1%} in its check"
    skill = skill if entry["proven"] else "no proven skill"
    other_tasks = f"; with {', '.join(entry['companions'])}" if entry["companions"] else ""
    return (
        f"{heading} for {entry['serves']!r}, published {published}Z, mined to {entry['mined_until']}; "
        f"{entry['question']}; {skill}{other_tasks}"
    )


def describe_age(seconds: float) -> str:
    """Returns a length of time in a unit that suits it.

    >>> describe_age(45.2), describe_age(600), describe_age(3e5)
    ('45 s', '10 min', '3 days')
    """
    for unit, length_s in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length_s:
            return f"{seconds // length_s:,.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def _section(heading: str, lines: Iterable[str]) -> Iterator[str]:
    for number, line in enumerate(lines):
        yield ("" if number else heading).ljust(_HEADING_WIDTH) + line


def _first_lines(lines: Iterable[str]) -> list[str]:
    lines = list(lines)
    hidden = len(lines) - _LINES_SHOWN
    return [*lines[:_LINES_SHOWN], f"And {hidden:,} more, which --json lists."] if hidden > 0 else lines


def _describe_lag(status: AppStatus) -> Iterator[str]:
    relayed = sum(relay.lag or 0 for relay in status.relays)
    yield f"{status.lag:,} messages" + (f", {relayed:,} of them waiting for relays" if relayed else "")
    lagging = sorted((each for each in status.partitions if each.lag), key=lambda each: -each.lag)
    yield from _first_lines(
        f"partition {each.number}: {each.lag:,}"
        + ("" if each.behind_s is None else f", the oldest written {describe_age(each.behind_s)} ago")
        for each in lagging
    )


def _describe_workers(status: AppStatus) -> Iterator[str]:
    if status.workers is None:
        yield "unknown: this login may not describe the app's group"
        return
    yield f"{len(status.workers):,} alive"
    for worker in status.workers:
        partitions = ", ".join(map(str, worker.partitions))
        standbys = ", ".join(map(str, worker.standbys))
        holds = f"partitions {partitions}" if partitions else "no partition"
        yield f"{worker.id} at {worker.host}: {holds}" + (f"; standby for {standbys}" if standbys else "")


def _describe_relay(relay: RelayStatus, now: datetime) -> str:
    lag = "an unknown number of" if relay.lag is None else f"{relay.lag:,}"
    line = f"{relay.name}: {lag} messages of {relay.topic} to go"
    if relay.last_seen is None:
        return line
    age = describe_age((now - relay.last_seen).total_seconds())
    return f"{line}; {'alive' if relay.alive else 'stopped'}, last seen {age} ago"


def _question_heading(question: QuestionStatus, status: AppStatus) -> Iterator[str]:
    if [each.name for each in status.questions] != [DEFAULT_QUESTION]:
        yield from _section("Question", [question.name])


def _describe_all_series(question: QuestionStatus, series: list[SeriesStatus]) -> Iterator[str]:
    names = defaultdict(list)
    for each in series:
        if each.activity != "no_ticks":
            names[each.standing(question.name)].append(each.name)
    yield f"{sum(question.reasons.values()):,}, by their latest B close:"
    for reason, count in question.reasons.items():
        yield f"{count:,} {reason}: {list_names(names[reason])}"


def _describe_series(name: str, status: AppStatus) -> Iterator[str]:
    series = next(iter(status.series), None)
    if series:
        yield from _section("Ticks", [_describe_activity(series, status.time)])
    if not (series and series.last_close):
        yield from _section("Series", [f"{name!r} has not closed a B bar."])
        return
    for question in status.questions:
        own = series.questions[question.name]
        decision = f"no call ({own.reason}), because {REASONS[own.reason]}" if own.reason else "a call"
        yield from _question_heading(question, status)
        yield from _section("Series", [f"{name!r} last closed a B bar at {_exactly(series.last_close)}: {decision}."])
        if own.warm_up_bars is not None:
            yield from _section("Warm-up", [f"{own.warm_up_bars:,} of {own.warm_up_needed:,} B bars"])
        yield from _section("Record", [_describe_record(own.record)])


def _describe_activity(series: SeriesStatus, now: datetime) -> str:
    dated = f", dated {_exactly(series.last_tick_time)}" if series.last_tick_time else ""
    if not series.last_tick:
        return f"backfilled up to {_exactly(series.last_tick_time)}" if series.last_tick_time else "none has counted"
    age = describe_age((now - series.last_tick).total_seconds())
    return f"{series.activity}, on partition {series.partition}. The latest came {age} ago{dated}."


def _describe_record(record: CallRecord) -> str:
    if not record.calls:
        return "no call has been scored yet"
    return f"{record.calls:,} calls scored, stated {record.stated:.1%}, came true {record.hit_rate:.1%}"


def _describe_rejects(status: AppStatus) -> Iterator[str]:
    """The count of each reason, and then the series, those with the longest unbroken run of rejections first."""
    if status.rejects:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in status.rejects.items())
        total = f"{'at least ' * status.rejects_are_partial}{sum(status.rejects.values()):,}"
        yield f"{total} in the last hour: {reasons}. `tercet tail rejects --since 1h` has them and says why."
    by_series = {series.name: series.rejected for series in status.series if series.rejected}
    if by_series:
        yield f"{len(by_series):,} series had ticks rejected lately:"
    worst_first = sorted(by_series.items(), key=lambda item: (-item[1].in_a_row, -item[1].total))
    yield from _first_lines(
        f"{name!r}: {ticks.total:,}, the latest as {ticks.reason} at {_to_the_second(ticks.latest)}."
        + (f" No tick has been counted since the last {ticks.in_a_row:,}." if ticks.in_a_row else "")
        for name, ticks in worst_first
    )


def _exactly(moment: datetime) -> str:
    return iso(to_us(moment))


def _to_the_second(moment: datetime) -> str:
    return _exactly(moment.replace(microsecond=0))
