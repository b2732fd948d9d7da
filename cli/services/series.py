"""Finds an app's series by name, and deletes or resets them after showing what that removes."""

import fnmatch
import time
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from ...schemas.errors import TercetError, list_names
from ...schemas.settings import Kafka
from ...schemas.time import Span, iso
from ...streams.activity import StateSummary
from ...streams.kafka.admin import connect
from ...streams.notices import change_series, wait_for_earlier_ticks, warn_of_stopped_relays
from ...streams.registry import read_registry
from ..console import confirm, print_note, progress_if_slow
from .watches import app_watches

_MAX_SHOWN = 20
_EFFECTS = {
    "delete": "Their state, bars, events and known values go for good, and their open calls get no outcome.",
    "reset": "Their clocks, windows, open bars and all that they have learnt go, and their open calls become void.",
}


class SeriesEntry(NamedTuple):
    """A line of `tercet series list`."""

    series: str
    partition: int
    latest: str | None
    """The latest time of its ticks, or of its backfilled history."""
    last_arrival: str | None
    """When a worker last counted a tick of it."""
    open_calls: int


def find_series(kafka: Kafka, patterns: Sequence[str], silent_for: Span | None) -> list[SeriesEntry]:
    """Returns the series that match any name or glob, or all. Raises TercetError if one of those matches none."""
    state = _read_state(kafka)
    if state.layout is None:
        raise TercetError(f"no worker has run for the app {kafka.app!r}, so it has no series")
    names = set() if patterns else set(state.clocks)
    for pattern in patterns:
        matches = [pattern] if pattern in state.clocks else fnmatch.filter(state.clocks, pattern)
        if not matches:
            raise TercetError(f"the app {kafka.app!r} has no series {pattern!r}: see `tercet series list`")
        names.update(matches)
    if silent_for:  # a backfilled series that awaits its first tick has not fallen silent
        since_us = time.time_ns() // 1000 - silent_for.us
        names = {name for name in names if 0 < state.clocks[name].arrival_us <= since_us}
    return [_entry(state, name) for name in sorted(names)]


def describe_series(entries: Sequence[SeriesEntry]) -> Iterator[str]:
    """Yields a table of series."""
    width = max(len("SERIES"), *(len(entry.series) for entry in entries))
    yield f"{'SERIES':{width}}  PARTITION  {'LATEST':20}  {'LAST ARRIVAL':20}  OPEN CALLS"
    for name, partition, latest, arrival, calls in entries:
        yield f"{name:{width}}  {partition:9}  {latest or '-':20}  {arrival or '-':20}  {calls:10}"


def change_after_asking(
    kafka: Kafka, action: Literal["delete", "reset"], patterns: Sequence[str], silent_for: Span | None, yes: bool
) -> None:
    """Shows the series that match, asks, and has the workers delete or reset them."""
    with connect(kafka) as cluster:
        warn_of_stopped_relays(cluster)
        wait_for_earlier_ticks(cluster)  # or a series whose ticks are unread would be missed, or taken for silent
    entries = find_series(kafka, patterns, silent_for)
    if not entries:
        raise TercetError(f"nothing was changed, as none of those series has been silent for {silent_for}")
    print_note(*describe_series(entries[:_MAX_SHOWN]))
    if len(entries) > _MAX_SHOWN:
        print_note(f"and {len(entries) - _MAX_SHOWN:,} more, which `tercet series list` shows.")
    print_note(_EFFECTS[action])
    names = [entry.series for entry in entries]
    confirm(f"{action.capitalize()} {len(names):,} series of the app {kafka.app!r}?", yes)

    if change_series(read_registry(kafka), action, names):
        print_note(f"{'Deleted' if action == 'delete' else 'Reset'} {list_names(names)}.")
    else:
        print_note(f"No worker is running, so nothing has changed yet. The workers will {action} them as they start.")
    if action == "delete":
        _note_watches(kafka, set(names))


def gone_series(kafka: Kafka, deleted: Sequence[str]) -> list[str]:
    """Returns those of some deleted series that have not come back."""
    alive = _read_state(kafka).clocks if deleted else {}
    return [name for name in deleted if name not in alive]


def _read_state(kafka: Kafka) -> StateSummary:
    state = StateSummary(kafka)
    with progress_if_slow(f"reading {kafka.app}.state") as advance:
        state.catch_up(advance)
    return state


def _entry(state: StateSummary, name: str) -> SeriesEntry:
    clock = state.clocks[name]
    monitor = state.monitor_state(name)
    questions = monitor.by_question().values() if monitor else []
    return SeriesEntry(
        series=name,
        partition=clock.partition,
        latest=None if clock.latest_us is None else _to_the_second(clock.latest_us),
        last_arrival=_to_the_second(clock.arrival_us) if clock.arrival_us else None,
        open_calls=sum(bool(call.id) for question in questions for call in question.calls),
    )


def _to_the_second(time_us: int) -> str:
    return iso(time_us - time_us % 1_000_000)


def _note_watches(kafka: Kafka, names: set[str]) -> None:
    """A watch is the user's own, and other series may need it, so it is not removed."""
    for watch in app_watches(kafka).values():
        if watch.origin.rpartition("@")[0] in names:
            print_note(f"The watch {watch.name} has its example from one of them: see `tercet watch remove`.")
