"""An app's published libraries, as entries and in words."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from ...models.decisions.monitor import MonitorState, Scorecard
from ...models.task_set import most_specific
from ...reports.library import describe_question
from ...schemas.errors import TercetError, list_names
from ...schemas.library import Library
from ...schemas.records import REASONS
from ...schemas.settings import Kafka
from ...schemas.time import SECOND_US, iso, to_us
from ...streams.kafka.admin import connect
from ...streams.registry import LibraryRegistry, LibrarySelection, companions_of, read_registry, select_libraries
from ...streams.state_topic import collected_layout, read_series_status
from ...streams.worker.state_format import Rejections
from ..progress import shown_if_slow


def list_libraries(kafka: Kafka) -> list[dict[str, Any]]:
    shelf = read_registry(kafka)
    return list(library_entries(shelf, select_libraries(shelf, collected_layout(kafka)), shelf.newest_first()))


def library_entries(shelf: LibraryRegistry, choice: LibrarySelection, ids: Iterable[str]) -> Iterator[dict[str, Any]]:
    active = {library.id: library for library in choice.active.values()}
    for library_id in ids:
        entry = {"id": library_id, "active": library_id in active, "refused": choice.refused.get(library_id)}
        with suppress(TercetError):  # a damaged one is listed with what is known of it
            manifest = shelf.manifest(library_id)
            entry |= {"held": manifest.held, "serves": manifest.serves, "published": iso(to_us(manifest.published))}
            library = active.get(library_id) or shelf.get(library_id)
            entry |= {
                "question": describe_question(library),
                "mined_until": iso(library.mined_until_us),
                "proven": any(library.policy.proven),
                "check": library.validation.check.model_dump(),
                "companions": companions_of(library),
            }
        yield entry


def library_lines(entries: list[dict[str, Any]]) -> Iterator[str]:
    for entry in entries:
        state = "refused" if entry["refused"] else "held" if entry.get("held") else "active" if entry["active"] else ""
        if entry["refused"] or "check" not in entry:
            yield f"{entry['id']}  {state:7} {entry['refused'] or 'damaged'}"
        else:
            skill = f"came true {entry['check']['hit_rate']:.1%} in its check" if entry["proven"] else "no proven skill"
            also = f"; with {', '.join(entry['companions'])}" if entry["companions"] else ""
            yield (
                f"{entry['id']}  {state:7} for {entry['serves']!r}, published {entry['published'][:19]}Z, "
                f"mined to {entry['mined_until']}; {entry['question']}; {skill}{also}"
            )


# MERGED cli/overview.py: An app's libraries and series in words, from its topics alone. It needs no worker to be running.

_MOST_REJECTED_SHOWN = 20


def status_lines(kafka: Kafka, series: str | None, wait: bool) -> Iterator[str]:
    with connect(kafka) as cluster:
        if cluster.topics.ticks not in cluster.describe():
            raise TercetError(
                f"there is no app {kafka.app!r} at {kafka.broker}: check --app, or see `tercet topics plan`"
            )
        lag = most = cluster.lag()
        with shown_if_slow(f"waiting for the workers, {lag:,} messages behind") as advance:
            while lag and wait:
                advance(most - lag, most)
                time.sleep(0.2)
                lag = cluster.lag()
                most = max(most, lag)
    yield f"Lag       {lag:,} messages"
    with shown_if_slow(f"reading {cluster.topics.state}") as advance:
        shelf = read_registry(kafka)
        standings, rejected = read_series_status(kafka, advance)
    choice = select_libraries(shelf, collected_layout(kafka))
    ids = {*choice.refused, *(library.id for library in choice.active.values())}
    notable = list(library_entries(shelf, choice, filter(ids.__contains__, shelf.newest_first())))
    yield from (f"Library   {line}" for line in list(library_lines(notable)) or ["none is published"])
    if report := shelf.miner:
        last_success = f"{report.last_success:%Y-%m-%dT%H:%M:%SZ}" if report.last_success else "never"
        yield f"Miner     last success {last_success}. {report.result}"
    if series is None:
        yield from _all_series(standings)
    elif series in standings:
        glob = most_specific(list(choice.active), series)
        yield from _one_series(series, standings[series], choice.active.get(glob))
    else:
        yield f"Series    {series!r} has not closed a B bar."
    yield from _rejected_series({name: each for name, each in rejected.items() if series in (None, name)})


def _rejected_series(rejected: dict[str, Rejections]) -> Iterator[str]:
    if not rejected:
        return
    yield f"Rejects   {len(rejected):,} series had ticks rejected lately. `tercet tail rejects` has them and says why."
    worst = sorted(rejected.items(), key=lambda item: (-item[1].in_a_row, -item[1].total, item[0]))
    for name, each in worst[:_MOST_REJECTED_SHOWN]:
        since = f" No tick has been counted since the last {each.in_a_row:,}." if each.in_a_row else ""
        latest = iso(each.latest_us // SECOND_US * SECOND_US)
        yield f"          {name!r}: {each.total:,}, the latest as {each.reason} at {latest}.{since}"
    if others := [name for name, _ in worst[_MOST_REJECTED_SHOWN:]]:
        yield f"          And {list_names(others)}."


def _all_series(standings: dict[str, MonitorState]) -> Iterator[str]:
    yield f"Series    {len(standings):,}, by their latest B close:"
    for reason, count in Counter(standing.reason for standing in standings.values()).most_common():
        names = sorted(name for name, standing in standings.items() if standing.reason == reason)
        yield f"          {count:,} {reason or 'called'}: {list_names(names)}"
    card = Scorecard()
    for calls, stated, hit_rate in (standing.scores for standing in standings.values()):
        if calls:
            card.add(stated, hit_rate, calls)
    yield _record(*card.state)


def _one_series(name: str, standing: MonitorState, library: Library | None) -> Iterator[str]:
    said = f"no call ({standing.reason}), because {REASONS[standing.reason]}" if standing.reason else "a call"
    yield f"Series    {name!r} last closed a B bar at {iso(standing.time_us)}: {said}."
    if library:
        needed = library.layout.warm_up_bars(library.model.window)
        yield f"Warm-up   {min(standing.age, needed):,} of {needed:,} B bars"
    yield _record(*standing.scores)


def _record(calls: float, stated: float, hit_rate: float) -> str:
    scored = f"{calls:,.0f} calls scored, stated {stated:.1%}, came true {hit_rate:.1%}"
    return f"Record    {scored if calls else 'no call has been scored yet'}"
