"""An app's libraries and series as text, for `status` and `library list`. It reads topics, and needs no worker."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ...models.decisions.monitor import MonitorState, Scorecard
from ...models.task_set import most_specific
from ...reports.library import describe_question
from ...schemas.errors import TercetError, list_names
from ...schemas.library import Library
from ...schemas.records import REASONS
from ...schemas.settings import Kafka
from ...schemas.settings.mining import DEFAULT_QUESTION, question_order
from ...schemas.time import SECOND_US, iso, to_us
from ...streams.kafka.admin import Cluster, connect
from ...streams.registry import LibraryRegistry, LibrarySelection, read_registry, select_libraries
from ...streams.state_topic import collected_layout, read_series_status
from ...streams.worker.state_format import Rejections
from ..console import progress_if_slow

LibraryEntry = dict[str, Any]
"""One line of `library list --json`."""

_LAG_POLL_S = 0.2
_REJECTED_SERIES_SHOWN = 20


def list_libraries(kafka: Kafka, question: str | None = None) -> list[LibraryEntry]:
    """Returns an entry for each published library, or each of one question, newest first."""
    registry = read_registry(kafka)
    selection = select_libraries(registry, collected_layout(kafka))
    return [_library_entry(library_id, registry, selection) for library_id in _library_ids(registry, question)]


def _library_ids(registry: LibraryRegistry, question: str | None) -> list[str]:
    if question is None:
        return registry.newest_first()
    return [manifest.id for manifest in registry.manifests() if manifest.question == question]


def _library_entry(library_id: str, registry: LibraryRegistry, selection: LibrarySelection) -> LibraryEntry:
    active = {library.id: library for library in selection.active.values()}
    entry: LibraryEntry = {
        "id": library_id,
        "active": library_id in active,
        "refused": selection.refused.get(library_id),
    }
    with suppress(TercetError):  # a damaged one is listed with what is known of it
        manifest = registry.manifest(library_id)
        entry |= {"held": manifest.held, "serves": manifest.serves, "published": iso(to_us(manifest.published))}
        entry["question_name"] = manifest.question
        library = active.get(library_id) or registry.get(library_id)
        validation = library.validation
        entry |= {
            "question": describe_question(library),
            "mined_until": iso(library.mined_until_us),
            "proven": library.has_proven_skill,
            "check": (
                validation.by_outcome[0] if library.question.outcome.is_warning else validation.check
            ).model_dump(),
            "companions": list(library.companions.present),
        }
    return entry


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


def describe_status(kafka: Kafka, series: str | None, wait: bool, question: str | None = None) -> Iterator[str]:
    """Yields the lines of `tercet status`, about one series or else all, and one question or else all.

    With `wait`, the lag must first reach 0.
    """
    with connect(kafka) as cluster:
        if cluster.topics.ticks not in cluster.describe():
            raise TercetError(
                f"there is no app {kafka.app!r} at {kafka.broker}: check --app, or see `tercet topics plan`"
            )
        if wait:
            _wait_for_workers(cluster)
        lag = 0 if wait else cluster.lag()
    yield f"Lag       {lag:,} messages"

    with progress_if_slow(f"reading {cluster.topics.state}") as advance:
        registry = read_registry(kafka)
        states, rejections = read_series_status(kafka, advance)
    selection = select_libraries(registry, collected_layout(kafka))
    asked = sorted({scope.question for scope in selection.active}, key=question_order) or [DEFAULT_QUESTION]
    if question is not None and question not in asked:
        raise TercetError(f"--question: no active library is for {question!r}. The questions are {list_names(asked)}")
    yield from _describe_libraries(registry, selection, question)
    if report := registry.miner_report:
        last_success = f"{report.last_success:%Y-%m-%dT%H:%M:%SZ}" if report.last_success else "never"
        yield f"Miner     last success {last_success}. {report.result}"

    if series is not None and series not in states:
        yield f"Series    {series!r} has not closed a B bar."
    else:
        for name in [question] if question else asked:
            if asked != [DEFAULT_QUESTION]:
                yield f"Question  {name}"
            yield from _describe_question(name, states, series, selection.by_glob(name))
    yield from _describe_rejections({name: counts for name, counts in rejections.items() if series in (None, name)})


def _wait_for_workers(cluster: Cluster) -> None:
    lag = cluster.lag()
    peak_lag = lag
    with progress_if_slow(f"waiting for the workers, {lag:,} messages behind") as advance:
        while lag:
            advance(peak_lag - lag, peak_lag)
            time.sleep(_LAG_POLL_S)
            lag = cluster.lag()
            peak_lag = max(peak_lag, lag)


def _describe_libraries(registry: LibraryRegistry, selection: LibrarySelection, question: str | None) -> Iterator[str]:
    """The active libraries, and those that the workers refuse."""
    shown = {*selection.refused, *(library.id for library in selection.active.values())}
    ids = [library_id for library_id in _library_ids(registry, question) if library_id in shown]
    if not ids:
        yield "Library   none is published"
    for library_id in ids:
        yield f"Library   {describe_entry(_library_entry(library_id, registry, selection))}"


def _describe_question(
    question: str, all_states: dict[str, MonitorState], series: str | None, by_glob: dict[str, Library]
) -> Iterator[str]:
    """One question's latest decisions and record, for one series or else all."""
    states = {}
    for name, state in all_states.items():
        # If the question is newer than the series' latest close, it had no library then.
        states[name] = state.by_question().get(question) or MonitorState(state.time_us, state.age, "no_library")
    if series is None:
        return _describe_all_series(states)
    return _describe_series(series, states[series], by_glob.get(most_specific(list(by_glob), series)))


def _describe_all_series(states: dict[str, MonitorState]) -> Iterator[str]:
    yield f"Series    {len(states):,}, by their latest B close:"
    for reason, count in Counter(state.reason for state in states.values()).most_common():
        names = sorted(name for name, state in states.items() if state.reason == reason)
        yield f"          {count:,} {reason or 'called'}: {list_names(names)}"
    total = Scorecard()
    for state in states.values():
        calls, stated, hit_rate = state.scores
        if calls:
            total.add(stated, hit_rate, calls)
    yield _describe_scores(*total.state)


def _describe_series(name: str, state: MonitorState, library: Library | None) -> Iterator[str]:
    decision = f"no call ({state.reason}), because {REASONS[state.reason]}" if state.reason else "a call"
    yield f"Series    {name!r} last closed a B bar at {iso(state.time_us)}: {decision}."
    if library:
        needed = library.layout.warm_up_bars(library.model.window)
        yield f"Warm-up   {min(state.age, needed):,} of {needed:,} B bars"
    yield _describe_scores(*state.scores)


def _describe_scores(calls: float, stated: float, hit_rate: float) -> str:
    if not calls:
        return "Record    no call has been scored yet"
    return f"Record    {calls:,.0f} calls scored, stated {stated:.1%}, came true {hit_rate:.1%}"


def _describe_rejections(by_series: dict[str, Rejections]) -> Iterator[str]:
    """The series that had ticks rejected, those with the longest unbroken run of rejections first."""
    if not by_series:
        return
    yield f"Rejects   {len(by_series):,} series had ticks rejected lately. `tercet tail rejects` has them and says why."
    names = sorted(by_series, key=lambda name: (-by_series[name].in_a_row, -by_series[name].total, name))
    for name in names[:_REJECTED_SERIES_SHOWN]:
        rejections = by_series[name]
        latest = iso(rejections.latest_us // SECOND_US * SECOND_US)
        line = f"          {name!r}: {rejections.total:,}, the latest as {rejections.reason} at {latest}."
        if rejections.in_a_row:
            line += f" No tick has been counted since the last {rejections.in_a_row:,}."
        yield line
    if others := names[_REJECTED_SERIES_SHOWN:]:
        yield f"          And {list_names(others)}."
