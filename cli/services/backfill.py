"""Gives live series their history, or corrects it. It goes to the bars topic, so nothing is decided on it."""

import logging
import time
from collections.abc import Iterator
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...models.bars import FOREVER, NEVER, Bars
from ...models.events import EVERY_SERIES
from ...models.history import History, group_rows
from ...models.known.log import KnownLog
from ...readers import BarTable, EventRow, expand_sources, has_ticks, read_backfill, read_events, read_known
from ...schemas.control import series_hash
from ...schemas.errors import TercetError, list_names
from ...schemas.settings import Arrival, Columns, Extras, Kafka, Layout, Options
from ...schemas.time import iso
from ...streams.bars_topic import encode_bars, encode_event, encode_retractions, mark_backfilled
from ...streams.feed import check_names
from ...streams.kafka.admin import connect
from ...streams.kafka.produce import home_partition, produce
from ...streams.known_messages import messages_of
from ...streams.notices import rebuild_backfilled, unapplied_changes
from ...streams.recent_bars import Recent, RecentBarsReader
from ...streams.registry import LibraryRegistry, layout_differences, read_registry
from ...streams.state_topic import collected_layout, known_in_use
from ..console import can_ask, confirm, print_note, progress_if_slow
from .history import read_topic_history

log = logging.getLogger(__name__)

_BARS_PER_BATCH = 1 << 14
_MAX_SHOWN = 20

_Message = tuple[int, bytes, bytes]
"""A partition, a key and a value."""


class Correction(NamedTuple):
    """What a backfill may do to the bars that are stored."""

    replace: bool = False
    """Replace those that differ from the file's."""
    prune: bool = False
    """Remove those that the file lacks, between its first and last of each series."""
    yes: bool = False


class _Comparison(NamedTuple):
    """A file's bars against the stored ones. The first three are rows of the file's."""

    missing: np.ndarray
    differing: np.ndarray
    same: np.ndarray
    lacking: dict[str, Bars]
    """By series, the stored bars that lie in the file's gaps."""


def backfill(files: list[Path], options: Options, correction: Correction) -> None:
    """Writes the bars, events and known values that the bars topic lacks, and waits for the workers to take them in.

    It can be repeated. Raises TercetError if it could change nothing, unless that is because all is there already.
    """
    kafka = options.get(Kafka)
    layout = _workers_layout(kafka, options)
    layout = layout.model_copy(update={"known": known_in_use(kafka, options, layout)})
    columns = options.get(Columns)

    # 1. Read the files.
    events_file = options.get(Extras).events
    events = read_events(events_file, layout.timezone, columns) if events_file else []
    sources = list(expand_sources(files))
    known = read_known(sources, columns, layout, required="known" in options.explicit)
    table = BarTable([], Bars.none(len(layout.channels)), named=False)
    last_ticks_us = None
    if has_ticks(sources, columns, layout):
        table, last_ticks_us = read_backfill(sources, columns, layout)
    names = table.names
    bars = _without_future_bars(table.bars.without_marks(), options.get(Arrival).max_ahead_us(layout.layers))
    owners = {*names, *(series for series, _, _ in known)}
    check_names(owners, events)

    # 2. Compare them with what the topic has.
    owners.update(series for series, _, _ in events)
    registry = read_registry(kafka)
    if unapplied_changes(registry, owners):
        raise TercetError("a delete or a reset of one of these series is waiting for a worker: start one first")
    recent = Recent(limit=None, since_us=_first_time_us(bars, events, known))
    stored = read_topic_history(RecentBarsReader(kafka, layout, recent, owners))
    comparison = _compare(names, bars, stored)
    new_events = sorted(set(events) - set(stored.events))
    new_known = known.lacking_in(stored.known)
    replaced = _rows_to_replace(names, bars, comparison, registry) if correction.replace else comparison.same[:0]
    removed = comparison.lacking if correction.prune else {}
    if len(replaced) or removed:
        _ask(names, bars[replaced], removed, correction)

    # 3. Write each series' records to the partition that its worker reads.
    with connect(kafka) as cluster:
        topic_info = cluster.ensure_topics()
    tick_partitions = topic_info[cluster.topics.ticks].partitions
    bar_partitions = topic_info[cluster.topics.bars].partitions
    total = len(comparison.missing) + len(replaced)

    @cache
    def addresses(series: str) -> list[tuple[int, bytes]]:
        own = [home_partition(series.encode(), tick_partitions) % bar_partitions]
        return [(number, series.encode()) for number in (range(bar_partitions) if series == EVERY_SERIES else own)]

    def bar_messages(rows: np.ndarray, is_correction: bool) -> Iterator[_Message]:
        homes = [addresses(name)[0] for name in names]
        for first in range(0, len(rows), _BARS_PER_BATCH):
            advance(first + is_correction * len(comparison.missing), total)
            batch = bars[rows[first : first + _BARS_PER_BATCH]]
            values = encode_bars(batch, names, layout, last_ticks_us=_last_ticks_within(batch, last_ticks_us))
            for series, value in zip(batch.series.tolist(), values, strict=True):
                partition, key = homes[series]
                yield partition, key, mark_backfilled(value, is_correction)

    def other_messages() -> Iterator[_Message]:
        retractions = ((name, each) for name, own in removed.items() for each in encode_retractions(own, name, layout))
        yield from ((*addresses(name)[0], mark_backfilled(each, is_correction=True)) for name, each in retractions)
        inputs = chain(
            ((event[0], encode_event(*event)) for event in new_events),
            ((message.series, message.for_bars()) for message in messages_of(new_known)),
        )
        yield from ((*address, mark_backfilled(each)) for series, each in inputs for address in addresses(series))

    with progress_if_slow(f"writing {total:,} bars") as advance:
        messages = chain(bar_messages(comparison.missing, False), bar_messages(replaced, True), other_messages())
        produce(kafka, cluster.topics.bars, messages)

    # 4. Have the workers rebuild those series. Even if nothing was written: an earlier run may have stopped here.
    is_applied = rebuild_backfilled(registry)
    if not (total or removed or new_events or len(new_known)):
        _report_no_effect(len(bars), comparison, correction)
        return
    inputs = f" and {len(new_known):,} known values" if len(new_known) else ""
    sentences = [f"Backfilled {len(comparison.missing):,} bars{inputs}."]
    sentences += [f"Added {len(new_events):,} events."] if new_events else []
    sentences += [f"Replaced {len(replaced):,}."] if correction.replace else []
    sentences += [f"Removed {sum(map(len, removed.values())):,}."] if correction.prune else []
    print_note(" ".join(sentences) + f" Left out {len(bars) - total:,} that the live series have or will make.")
    _warn_of_bars_kept(comparison, correction)
    if not is_applied:
        print_note("No worker is running. The workers will take this in before their first tick.")


def _workers_layout(kafka: Kafka, options: Options) -> Layout:
    """The layout of the app's bars. Raises TercetError if it has none, or if the settings contradict it."""
    layout = collected_layout(kafka)
    if layout is None:
        raise TercetError(f"no worker has run for the app {kafka.app!r}, so its bars have no length yet: start one")
    asked = options.get(Layout, layout).model_copy(
        update={name: getattr(layout, name) for name in ("layers", "known", "holidays")}
    )
    if differences := layout_differences(asked, layout):
        raise TercetError(f"the settings ask for {differences}")
    return layout


def _without_future_bars(bars: Bars, max_ahead_us: int) -> Bars:
    """Drops bars from the future, each of which would make its series' live ticks late until then."""
    is_future = bars.start_us > time.time_ns() // 1000 + max_ahead_us
    if not is_future.any():
        return bars
    count = int(is_future.sum())
    noun = "bar" if count == 1 else "bars"
    first = iso(int(bars.start_us[is_future].min()))
    log.warning(f"Left out {count:,} {noun} in the future, from {first} on. Is --timezone right?")
    return bars[~is_future]


def _first_time_us(bars: Bars, events: list[EventRow], known: KnownLog) -> int:
    times_us = [bars.start_us, np.array([event[2] for event in events]), *(columns.times_us for _, _, columns in known)]
    return min((int(np.min(each)) for each in times_us if len(each)), default=FOREVER)


def _compare(names: list[str], bars: Bars, stored: History) -> _Comparison:
    """A file's bars after a series' last stored one are in none of the groups, as its ticks will make those."""
    is_missing = np.ones(len(bars), bool)
    is_stored = np.zeros(len(bars), bool)
    is_same = np.zeros(len(bars), bool)
    lacking = {}
    stored_rows = dict(zip(stored.series, stored.rows_by_series(), strict=False))
    for name, rows in zip(names, group_rows(bars.series, len(names)), strict=True):
        if name not in stored_rows or not len(rows) or not len(old := stored.bars[stored_rows[name]].without_marks()):
            continue
        new = bars[rows]
        places = np.minimum(np.searchsorted(old.start_us, new.start_us), len(old) - 1)
        is_stored[rows] = old.start_us[places] == new.start_us
        is_missing[rows] = ~is_stored[rows] & (new.start_us < old.start_us[-1])
        is_equal = np.isclose(old.values[places], new.values, rtol=1e-12, atol=0, equal_nan=True)
        is_same[rows] = is_stored[rows] & is_equal.all(axis=1)
        earlier = old[:-1]  # the last may still be open
        is_inside = (earlier.start_us > new.start_us.min()) & (earlier.start_us < new.start_us.max())
        if len(in_gaps := earlier[is_inside & ~np.isin(earlier.start_us, new.start_us)]):
            lacking[name] = in_gaps
    return _Comparison(
        np.flatnonzero(is_missing), np.flatnonzero(is_stored & ~is_same), np.flatnonzero(is_same), lacking
    )


def _rows_to_replace(names: list[str], bars: Bars, comparison: _Comparison, registry: LibraryRegistry) -> np.ndarray:
    """Windows take no bar from before a reset, so a series that has had one gets its equal bars again too."""
    reset = {each for change in registry.series_changes() if change.action == "reset" for each in change.series}
    was_reset = np.array([series_hash(name.encode()) in reset for name in names], bool)
    return np.union1d(comparison.differing, comparison.same[was_reset[bars.series[comparison.same]]])


def _ask(names: list[str], replaced: Bars, removed: dict[str, Bars], correction: Correction) -> None:
    """Shows what would change. In a script, `--replace` is consent enough, as the file has each bar's successor."""
    changes = [
        ("replace", name, replaced[rows])
        for name, rows in zip(names, group_rows(replaced.series, len(names)), strict=False)
    ]
    changes += [("remove", name, own) for name, own in removed.items()]
    lines = [
        f"{name}: {verb} {len(own):,} bars, from {iso(int(own.start_us.min()))} to {iso(int(own.end_us.max()))}"
        for verb, name, own in changes
        if len(own)
    ]
    print_note(*lines[:_MAX_SHOWN], *([f"and {len(lines) - _MAX_SHOWN:,} more"] if lines[_MAX_SHOWN:] else []))
    confirm("Go ahead?", correction.yes or not (removed or can_ask()))


def _report_no_effect(count: int, comparison: _Comparison, correction: Correction) -> None:
    if len(comparison.differing):
        raise TercetError(
            f"nothing was changed: {len(comparison.differing):,} of the file's bars differ from the stored ones, which "
            "a backfill keeps. To correct them, add --replace"
        )
    if count and not len(comparison.same):
        raise TercetError(
            "nothing was changed: the file's bars all lie after their series' last stored ones, where only ticks can "
            "make bars. Feed it without --backfill"
        )
    _warn_of_bars_kept(comparison, correction)
    if correction.replace:
        raise TercetError("nothing was changed: none of the file's bars differs from the stored one")
    print_note("Backfilled 0 bars, so nothing has changed: the app has this history already.")


def _warn_of_bars_kept(comparison: _Comparison, correction: Correction) -> None:
    if len(comparison.differing) and not correction.replace:
        log.warning(
            f"{len(comparison.differing):,} stored bars differ from the file's, and stay. --replace corrects them."
        )
    if comparison.lacking and correction.replace and not correction.prune:
        count = sum(map(len, comparison.lacking.values()))
        names = list_names(list(comparison.lacking))
        log.warning(f"{count:,} stored bars of {names} lie in the file's gaps, and stay. --prune removes them.")


def _last_ticks_within(bars: Bars, last_ticks_us: np.ndarray | None) -> np.ndarray | None:
    """For each bar, the time of its series' last tick if that falls inside it, so that live ticks can continue it."""
    if last_ticks_us is None:
        return None
    times_us = last_ticks_us[bars.series]
    return np.where((bars.start_us <= times_us) & (times_us < bars.end_us), times_us, NEVER)
