"""Which series of a partition are in memory, and how they move between the engine and the store."""

from collections.abc import Iterator
from itertools import repeat

import numpy as np

from ...models.bars import FOREVER
from ...models.bars.clock import TICKS
from ...models.bars.rings import B_AGE
from ...models.bars.tables import SeriesArrays
from ...models.engine import Engine
from ...models.engine_state import EngineState
from ...models.events import EVERY_SERIES, EventLog
from ...models.known.log import KnownLog
from ...models.task import KeyedState
from ...schemas.time import WEEK_US
from . import state_format
from .state_format import HeldTick, OpenRecordV1, PartitionProgress, StateRecord
from .store import StateStore

NOT_CACHED = -1
"""The row of a series that is not in memory."""

DORMANT_AFTER_US = WEEK_US

# The columns of the cache's own bookkeeping, which has one row for each of the engine's.
_IN_USE = 0
_LAST_ARRIVAL_US = 1  # when the series last had a tick that was not rejected
_OPEN_DIRTY = 2  # its `open` record must be written
_WINDOWS_DIRTY = 3  # its `recent` record must be written, and perhaps its `older` one
_SAVED_B_END_US = 4  # the end of the newest B bar in its `older` record, or FOREVER to have that written again
_STALE = 5  # its windows must be built from the bars topic before it takes a tick
_NEW_ROW = (True, 0, False, False, FOREVER, False)

_ENCODING_CHUNK_BYTES = 1 << 20
_MAX_HEARTBEAT_LOAD_BYTES = 64 << 20

# A series is young while it has had no more ticks than this, and no more B bars. Many names never get further.
_YOUNG_TICKS = 5
_YOUNG_BYTES = 4 << 20
_MIN_YOUNG_ROWS = 512

# An estimate of an entry's size in memory, from its size when saved. A test compares it with what Python allocates.
_ENTRY_OVERHEAD_BYTES = 600
_MEMORY_PER_SAVED_BYTE = 2


class SeriesCache:
    """A write-back cache of one partition's series, between the engine's arrays and the store.

    A series in memory has a row in the engine. The caller marks the rows that it changes. At a checkpoint, `changes`
    gives their records, and after `mark_saved` any series may be evicted. Series are known by their Kafka keys, which
    are their names in UTF-8.

    >>> from tempfile import TemporaryDirectory
    >>> from rocksdict import Options, Rdict
    >>> from tercet.schemas.settings import Layout
    >>> with TemporaryDirectory() as folder, Rdict(folder, Options(raw_mode=True)) as database:
    ...     store = StateStore(database)
    ...     cache = SeriesCache(Engine(Layout(layers="4m,2m,1m")), store, PartitionProgress(offset=0))
    ...     cache.mark_ticked(np.array([cache.add(b"a")]))
    ...     store.apply(cache.changes(), next_offset=1)
    ...     cache.mark_saved()
    ...     cache.evict(silent_since_us=0, keep=0)
    ...     b"a" in cache, cache.load(b"a"), cache.load(b"unknown")
    (False, 0, None)
    """

    def __init__(self, engine: Engine, store: StateStore, progress: PartitionProgress) -> None:
        """Saved windows are loaded only if they were saved under the count of holes that `progress` then has."""
        self.keys: list[bytes] = []
        """Each row's series."""
        self.held: dict[int, list[HeldTick]] = {}
        """By row, the ticks that the resampler is holding back, in order of arrival."""
        self._engine = engine
        self._store = store
        self._progress = progress
        self._young_since_eviction = 0
        self._rows: dict[bytes, int] = {}
        self._free_rows: list[int] = []
        self._bookkeeping = SeriesArrays(np.array(_NEW_ROW), np.empty(0))
        self._evicted_due_us = {key: due_us for key, (due_us, _) in self._scan_store() if due_us != FOREVER}
        """When a heartbeat falls due, for each series that is out of memory with a bar still open."""
        self._keyed_states = _KeyedStates(engine.state, store)
        self._keyed_states.load(EVERY_SERIES)

    def __len__(self) -> int:
        return len(self._rows)

    def __contains__(self, key: bytes) -> bool:
        return key in self._rows

    @property
    def row_bytes(self) -> int:
        """The size of one series in the engine's arrays."""
        return self._engine.resampler.state.row_bytes + self._engine.windows.state.row_bytes

    @property
    def memory_bytes(self) -> int:
        """The size of the series in memory, as --series-memory-mb counts it."""
        return len(self) * self.row_bytes + self._keyed_states.memory_bytes

    @property
    def max_young(self) -> int:
        """How many young series stay in memory at a checkpoint. As many more may come in before the next is due."""
        return max(_MIN_YOUNG_ROWS, _YOUNG_BYTES // self.row_bytes)

    @property
    def has_many_young(self) -> bool:
        """Whether it is time to save and evict young series."""
        return self._young_since_eviction >= self.max_young

    # Finding and loading series

    def rows_of(self, keys: list[bytes]) -> np.ndarray:
        """Returns each series' row, or NOT_CACHED."""
        return np.fromiter(map(self._rows.get, keys, repeat(NOT_CACHED)), np.int64, len(keys))

    def add(self, key: bytes) -> int:
        """Gives a row to a new series, and returns it."""
        if self._free_rows:
            row = self._free_rows.pop()
            self._engine.replace_series(row, key.decode())
            self.keys[row] = key
        else:
            row = self._engine.add_series(key.decode())
            self.keys.append(key)
        self._rows[key] = row
        self._bookkeeping.reset(row)
        self._young_since_eviction += 1
        return row

    def load(self, key: bytes) -> int | None:
        """Brings a series in from the store and returns its row, or None if the store does not have it."""
        saved = self._store.get(state_format.OPEN_PREFIX + key)
        if saved is None:
            return None
        row = self.add(key)
        self._young_since_eviction -= not state_format.is_packed(saved)
        self._evicted_due_us.pop(key, None)
        self._load_open(row, saved)
        self._load_windows(row, key)
        self._keyed_states.load(self._engine.names[row])
        return row

    def last_arrival_us(self, key: bytes) -> int:
        """Returns when a series last had a tick that was not rejected, or 0 if it is not in memory."""
        row = self._rows.get(key)
        return 0 if row is None else int(self._bookkeeping.integers[row, _LAST_ARRIVAL_US])

    def count_active(self, since_us: int) -> int:
        """Counts the series that are in memory or have had a tick since then. It scans the whole store."""
        evicted = (arrival_us for key, (_, arrival_us) in self._scan_store() if key not in self._rows)
        return len(self) + sum(arrival_us >= since_us for arrival_us in evicted)

    def keys_in_use(self, now_us: int) -> set[bytes]:
        """Returns the series that are neither young nor dormant. It scans the whole store."""
        rows = self._rows_where(_IN_USE)
        keys = set(self._keys_of(rows[~self._is_young(rows)]))
        for key, saved in self._store.scan(state_format.OPEN_PREFIX):
            if not state_format.is_packed(saved):
                _, arrival_us = state_format.decode_open_times(saved)
                if not 0 < arrival_us < now_us - DORMANT_AFTER_US:  # 0 for a backfilled series that awaits its ticks
                    keys.add(key)
        return keys

    def stale_keys(self, rows: np.ndarray) -> list[bytes]:
        """Returns those of these series whose windows must be rebuilt."""
        if not self._progress.rebuilds_on_load:
            return []
        return self._keys_of(np.unique(rows[self._bookkeeping.integers[rows, _STALE] > 0]))

    def _load_open(self, row: int, saved: bytes) -> None:
        resampler = self._engine.resampler
        record = state_format.decode_open(saved)
        self._bookkeeping.integers[row, _LAST_ARRIVAL_US] = record.last_arrival_us
        if isinstance(record, OpenRecordV1):
            time_us, values = resampler.load_version_1(row, record.resampler_row)
            if record.held_original:
                self.held[row] = [HeldTick(time_us, values.tolist(), record.last_arrival_us, record.held_original)]
        else:
            resampler.state.load(row, record.resampler_row)
            if record.held:
                self.held[row] = record.held

    def _load_windows(self, row: int, key: bytes) -> None:
        recent = self._store.get(state_format.RECENT_PREFIX + key)
        older = self._store.get(state_format.OLDER_PREFIX + key)
        if not (recent and older):
            return
        if words := state_format.decode_recent(recent, self._progress.holes):
            self._engine.windows.load(row, state_format.unpack(older), words)
        else:
            self._bookkeeping.integers[row, _STALE] = self._progress.rebuilds_on_load

    def _scan_store(self) -> Iterator[tuple[bytes, tuple[int, int]]]:
        """Yields each stored series, with when its heartbeat falls due and when its last tick arrived."""
        for key, saved in self._store.scan(state_format.OPEN_PREFIX):
            yield key, state_format.decode_open_times(saved)

    # Tracking changes

    def record_arrivals(self, rows: np.ndarray, now_us: int) -> None:
        """Notes that these series have just had a tick that was not rejected."""
        self._bookkeeping.integers[rows, _LAST_ARRIVAL_US] = now_us

    def mark_ticked(self, rows: np.ndarray) -> None:
        """Marks series whose clocks or open bars may have changed."""
        self._bookkeeping.integers[rows, _OPEN_DIRTY] = True

    def mark_bar_closed(self, rows: np.ndarray) -> None:
        """Marks series whose windows have gained a bar."""
        self._bookkeeping.integers[rows, _WINDOWS_DIRTY] = True

    def mark_rebuilt(self, rows: np.ndarray) -> None:
        """Marks series whose windows have changed throughout."""
        self._bookkeeping.integers[rows, _OPEN_DIRTY] = True
        self._bookkeeping.integers[rows, _WINDOWS_DIRTY] = True
        self._bookkeeping.integers[rows, _SAVED_B_END_US] = FOREVER
        self._bookkeeping.integers[rows, _STALE] = False

    def reset_windows(self) -> None:
        """Empties the windows of the series in memory, after a new hole. The others' are emptied as they are loaded.

        There must be no unsaved windows if they are to be rebuilt, as they would be saved empty.
        """
        for row in self._rows.values():
            self._engine.windows.state.reset(row)
        self._bookkeeping.integers[:, _SAVED_B_END_US] = FOREVER
        self._bookkeeping.integers[:, _STALE] = self._progress.rebuilds_on_load

    # Saving

    def changes(self) -> Iterator[StateRecord]:
        """Yields the records that differ from the store. They are the same on each call, until `mark_saved`.

        They are encoded a chunk at a time, so that a checkpoint never holds a second copy of all the state.
        """
        for rows in _chunks(self._rows_where(_OPEN_DIRTY), self._engine.resampler.state.row_bytes):
            yield from self._open_records(rows)
        for rows in _chunks(self._rows_where(_WINDOWS_DIRTY), self.row_bytes):
            yield from self._window_records(rows)
        yield from self._keyed_states.changes()

    def mark_saved(self) -> None:
        """Notes that the store now has all of `changes`."""
        rows = self._rows_where(_WINDOWS_DIRTY)
        self._bookkeeping.integers[rows, _SAVED_B_END_US] = self._engine.windows.newest_b_ends(rows)
        self._bookkeeping.integers[: len(self.keys), [_OPEN_DIRTY, _WINDOWS_DIRTY]] = False
        self._keyed_states.mark_saved()

    def _open_records(self, rows: np.ndarray) -> Iterator[StateRecord]:
        resampler = self._engine.resampler
        due_us, _ = self._next_heartbeats(rows)
        arrival_us = self._bookkeeping.integers[rows, _LAST_ARRIVAL_US]
        holding = np.flatnonzero(resampler.has_held_ticks(rows)).tolist()
        held = {index: self.held[int(rows[index])] for index in holding}
        records = state_format.encode_open(self._keys_of(rows), due_us, arrival_us, resampler.state.save(rows), held)
        return _packed_where(self._is_young(rows), records)

    def _window_records(self, rows: np.ndarray) -> Iterator[StateRecord]:
        windows = self._engine.windows
        recent = state_format.encode_recent(self._keys_of(rows), self._progress.holes, windows.save_recent(rows))
        yield from _packed_where(self._is_young(rows), recent)
        with_new_b_bar = rows[windows.newest_b_ends(rows) != self._bookkeeping.integers[rows, _SAVED_B_END_US]]
        older = state_format.encode_older(self._keys_of(with_new_b_bar), windows.save_older(with_new_b_bar))
        yield from _packed_where(windows.state.integers[with_new_b_bar, B_AGE] <= _YOUNG_TICKS, older)

    def _is_young(self, rows: np.ndarray) -> np.ndarray:
        has_few_ticks = self._engine.resampler.state.integers[rows, TICKS] <= _YOUNG_TICKS
        return has_few_ticks & (self._engine.windows.state.integers[rows, B_AGE] <= _YOUNG_TICKS)

    # Silent series

    def due_heartbeats(self, cutoff_us: int) -> list[tuple[bytes, int]]:
        """Returns series whose heartbeat fell due by the cutoff, each with the time that the heartbeat must carry.

        Evicted series are loaded for this, a limited number in each call. The rest come in later calls.
        """
        evicted = [key for key, due_us in self._evicted_due_us.items() if due_us <= cutoff_us]
        most_young = self._young_since_eviction + self.max_young
        for key in evicted[: _MAX_HEARTBEAT_LOAD_BYTES // self.row_bytes]:
            self.load(key)
            if self._young_since_eviction >= most_young:
                break
        rows = self._rows_where(_IN_USE)
        rows = rows[self._bookkeeping.integers[rows, _LAST_ARRIVAL_US] <= cutoff_us]
        due_us, times_us = self._next_heartbeats(rows)
        is_due = due_us <= cutoff_us
        return list(zip(self._keys_of(rows[is_due]), times_us[is_due].tolist(), strict=True))

    def evict(self, silent_since_us: int, keep: int) -> None:
        """Frees the series that have been silent since then, and then the longest silent until at most `keep` remain.

        Of the young ones, at most `max_young` remain. All changes must have been saved.
        """
        self._young_since_eviction = 0
        rows = self._rows_where(_IN_USE)
        if len(rows) > self.max_young and len(young := rows[self._is_young(rows)]) > self.max_young:
            self._free(young[np.argsort(self._bookkeeping.integers[young, _LAST_ARRIVAL_US])[: -self.max_young]])
            rows = self._rows_where(_IN_USE)
        arrival_us = self._bookkeeping.integers[rows, _LAST_ARRIVAL_US]
        if count := max(np.count_nonzero(arrival_us < silent_since_us), len(rows) - keep):
            self._free(rows[np.argsort(arrival_us)[:count]])

    def drop(self, keys: list[bytes]) -> None:
        """Forgets series whose stored state is about to be replaced. All changes must have been saved."""
        rows = self.rows_of(keys)
        self._free(rows[rows != NOT_CACHED])
        for key in keys:
            self._evicted_due_us.pop(key, None)

    def _free(self, rows: np.ndarray) -> None:
        heartbeats_due_us, _ = self._next_heartbeats(rows)
        for row, due_us in zip(rows.tolist(), heartbeats_due_us.tolist(), strict=True):
            del self._rows[self.keys[row]]
            self.held.pop(row, None)
            self._keyed_states.forget(self._engine.names[row])
            self._free_rows.append(row)
            if due_us != FOREVER:
                self._evicted_due_us[self.keys[row]] = due_us
        self._bookkeeping.integers[rows, _IN_USE] = False

    def _next_heartbeats(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._engine.resampler.next_heartbeats(rows, self._bookkeeping.integers[rows, _LAST_ARRIVAL_US])

    def _rows_where(self, column: int) -> np.ndarray:
        return np.flatnonzero(self._bookkeeping.integers[: len(self.keys), column])

    def _keys_of(self, rows: np.ndarray) -> list[bytes]:
        return list(map(self.keys.__getitem__, rows.tolist()))


class _KeyedStates:
    """Loads and saves the state that the engine keeps by a series' name and not by its row, such as events."""

    def __init__(self, state: EngineState, store: StateStore) -> None:
        self._store = store
        self._by_prefix: dict[bytes, EventLog | KnownLog | KeyedState] = {
            state_format.EVENTS_PREFIX: state.events,
            state_format.KNOWN_PREFIX: state.known,
            state_format.EARLY_CLOSE_PREFIX: state.early_closes,
            state_format.EARLY_RECORDS_PREFIX: state.early_records,
            state_format.SNAPSHOTS_PREFIX: state.snapshots,
            **{prefix: state.by_task[task] for task, prefix in state_format.TASK_PREFIXES.items()},
        }
        self._saved_sizes: dict[bytes, dict[str, int]] = {prefix: {} for prefix in self._by_prefix}
        self._saved_bytes = 0
        self._stored: dict[bytes, dict[str, bytes]] = {prefix: {} for prefix in state_format.PAGE_BYTES}
        """For the tasks with pages, each series' value as the store has it."""

    @property
    def memory_bytes(self) -> int:
        """An estimate that errs high, from each entry as it was last saved or loaded."""
        entries = sum(map(len, self._saved_sizes.values()))
        return _MEMORY_PER_SAVED_BYTE * self._saved_bytes + _ENTRY_OVERHEAD_BYTES * entries

    def load(self, series: str) -> None:
        for prefix, state in self._by_prefix.items():
            key = prefix + series.encode()
            if saved := self._store.get(key):
                if prefix in self._stored:
                    saved = state_format.decode_pages(saved, self._store.scan(key + state_format.PAGE_SEPARATOR))
                    self._stored[prefix][series] = saved
                state.load(series, saved)
                self._saved_sizes[prefix][series] = len(saved)
                self._saved_bytes += len(saved)

    def forget(self, series: str) -> None:
        for prefix, state in self._by_prefix.items():
            state.forget(series)
            self._saved_bytes -= self._saved_sizes[prefix].pop(series, 0)
        for stored in self._stored.values():
            stored.pop(series, None)

    def changes(self) -> Iterator[StateRecord]:
        for prefix in self._by_prefix:
            changed = self._save_changed(prefix)
            if prefix in self._stored:
                stored = self._stored[prefix]
                values = ((prefix + series.encode(), saved, stored.get(series, b"")) for series, saved in changed)
                yield from state_format.encode_pages(values, state_format.PAGE_BYTES[prefix])
            else:
                yield from ((prefix + series.encode(), saved) for series, saved in changed)

    def _save_changed(self, prefix: bytes) -> Iterator[tuple[str, bytes]]:
        """Yields each changed series and its value, and notes its size."""
        state = self._by_prefix[prefix]
        sizes = self._saved_sizes[prefix]
        for series in state.changed:
            saved = state.save(series)
            self._saved_bytes += len(saved) - sizes.get(series, 0)
            sizes[series] = len(saved)
            yield series, saved

    def mark_saved(self) -> None:
        for prefix, stored in self._stored.items():
            paged = self._by_prefix[prefix]
            stored.update((series, paged.save(series)) for series in paged.changed)
        for state in self._by_prefix.values():
            state.changed.clear()


def _packed_where(is_packed: np.ndarray, records: Iterator[StateRecord]) -> Iterator[StateRecord]:
    if not is_packed.any():
        return records
    pairs = zip(is_packed.tolist(), records, strict=True)
    return ((key, state_format.pack(value) if packs else value) for packs, (key, value) in pairs)


def _chunks(rows: np.ndarray, row_bytes: int) -> Iterator[np.ndarray]:
    size = max(1, _ENCODING_CHUNK_BYTES // row_bytes)
    return (rows[first : first + size] for first in range(0, len(rows), size))
