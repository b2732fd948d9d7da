"""What deleting or resetting series does to one partition's stored state."""

from collections.abc import Iterator

import msgspec
import numpy as np

from ...models.bars import FOREVER, Resampler
from ...models.decisions.monitor import MonitorState, decode_monitor_state
from ...models.events import EVERY_SERIES
from ...schemas.control import SeriesChange, series_hash
from ...schemas.settings import Layout
from ..bars_index import decode_index, encode_index
from . import state_format
from .state_format import (
    EARLY_CLOSE_PREFIX,
    EVENTS_PREFIX,
    INDEX_PREFIX,
    KNOWN_PREFIX,
    MONITOR_PREFIX,
    OPEN_PREFIX,
    StateRecord,
)
from .store import StateStore

_KEPT_BY_RESET = (EVENTS_PREFIX, KNOWN_PREFIX, INDEX_PREFIX)


def series_named_by(change: SeriesChange, store: StateStore) -> list[bytes]:
    """Returns those of a change's series that this partition has state or bars of."""
    hashes = set(change.series)
    keys = {key for prefix in (OPEN_PREFIX, INDEX_PREFIX) for key, _ in store.scan(prefix)}
    return sorted(key for key in keys - {EVERY_SERIES.encode()} if series_hash(key) in hashes)


def deletion_records(store: StateStore, key: bytes, kept: tuple[bytes, ...] = ()) -> Iterator[StateRecord]:
    """Yields a tombstone for each of a series' keys, but for those with the `kept` prefixes."""
    for prefix in state_format.SERIES_PREFIXES:
        if prefix not in kept and store.get(prefix + key):
            yield prefix + key, b""
            if prefix in state_format.PAGE_BYTES:
                pages = prefix + key + state_format.PAGE_SEPARATOR
                yield from ((pages + page, b"") for page, _ in store.scan(pages))


def reset_records(store: StateStore, keys: list[bytes], layout: Layout, bars_end: int) -> Iterator[StateRecord]:
    """Yields the records, to be applied in order, that leave these series only their inputs and their stored bars.

    `bars_end` is where the bars topic ends. No later rebuild takes a bar from before it.
    """
    resampler = Resampler(layout, lateness_us=0)
    resampler.state.reset(0)
    new_row = resampler.state.save(np.zeros(1, np.int64))
    for key in keys:
        yield from deletion_records(store, key, _KEPT_BY_RESET)
        if saved := store.get(OPEN_PREFIX + key):
            _, arrival_us = state_format.decode_open_times(saved)
            yield from state_format.encode_open([key], np.array([FOREVER]), np.array([arrival_us]), new_row, {})
        if saved := store.get(EARLY_CLOSE_PREFIX + key) or store.get(MONITOR_PREFIX + key):
            yield MONITOR_PREFIX + key, msgspec.msgpack.encode(_with_only_open_calls(decode_monitor_state(saved)))
        if saved := store.get(INDEX_PREFIX + key):
            index = decode_index(saved)
            index.reset_offset = bars_end
            yield INDEX_PREFIX + key, encode_index(index)


def _with_only_open_calls(old: MonitorState) -> MonitorState:
    """Published calls are kept, so that each still gets its outcome: `void`, at the series' next close."""
    new = MonitorState(old.time_us)
    for question, state in old.by_question().items():
        new.of(question).calls = [call for call in state.calls if call.id]
        new.of(question).reason = "warming_up" if state.reason or state.calls else ""
    return new
