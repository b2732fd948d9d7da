"""What is kept of a series by name and not by row: its calls, its events, and what the companions have learnt."""

import struct
from collections.abc import Iterator
from itertools import repeat

import msgspec
import numpy as np

from ...models.bars import FOREVER
from ...models.bars.tables import SeriesArrays
from ...models.decisions.monitor import OutcomeTracker
from ...models.engine import Engine
from ...models.events import EVERY_SERIES, EventLog
from ...models.task import KeyedState
from ...schemas.tasks import TASKS
from ...schemas.ticks import MAX_REJECT_BYTES
from .state_format import EARLY_CLOSE_PREFIX, STATE_VERSION
from .store import StateStore

# An entry's size in memory, from its size when saved. A test holds these against what Python allocates.
_BYTES_AN_ENTRY = 600
_GROWTH = 2


class Ledgers:
    def __init__(self, engine: Engine, store: StateStore) -> None:
        self._store = store
        self._ledgers: dict[bytes, OutcomeTracker | EventLog | KeyedState] = {
            EARLY_CLOSE_PREFIX: engine.state.early_closes,
            b"snapshots/": engine.state.snapshots,
            b"events/": engine.state.events,
            **{f"{spec.state_prefix}/".encode(): engine.state.by_task[name] for name, spec in TASKS.items()},
        }
        self._sizes: dict[bytes, dict[str, int]] = {prefix: {} for prefix in self._ledgers}
        self._saved_bytes = 0

    @property
    def memory_bytes(self) -> int:
        """An estimate that errs high, from each entry as it was last saved or loaded."""
        return _GROWTH * self._saved_bytes + _BYTES_AN_ENTRY * sum(map(len, self._sizes.values()))

    def load(self, series: str) -> None:
        for prefix, ledger in self._ledgers.items():
            if saved := self._store.get(prefix + series.encode()):
                ledger.load(series, saved)
                self._sizes[prefix][series] = len(saved)
                self._saved_bytes += len(saved)

    def forget(self, series: str) -> None:
        for prefix, ledger in self._ledgers.items():
            ledger.forget(series)
            self._saved_bytes -= self._sizes[prefix].pop(series, 0)

    def changes(self) -> Iterator[tuple[bytes, bytes]]:
        for prefix, ledger in self._ledgers.items():
            sizes = self._sizes[prefix]
            for series in ledger.changed:
                saved = ledger.save(series)
                self._saved_bytes += len(saved) - sizes.get(series, 0)
                sizes[series] = len(saved)
                yield prefix + series.encode(), saved

    def note_saved(self) -> None:
        for ledger in self._ledgers.values():
            ledger.changed.clear()


# MERGED streams/worker/roster.py: Which series of a partition are in memory, and their passage between the engine's arrays and the store.

# A series is stored in parts that change at different rates: on each tick, each C bar and each B bar.
_OPEN = b"open/"
_RECENT = b"recent/"
_OLDER = b"older/"
# The first part has a head of four numbers: when a heartbeat falls due, when the last tick came, the state's version
# as a negative number, and the size of the held ticks that end the part. In version 1 the third is the offset of its
# one held tick, which is never negative.
_OPEN_HEAD = struct.Struct("<4q")
_HOLES = struct.Struct("<q")

# What is noted of each row, beside the engine's state.
_IN_USE, _HEARD_US, _TICKED, _CLOSED_A_BAR, _SAVED_B_END = range(5)
_FRESH_NOTES = (True, 0, False, False, FOREVER)
_BYTES_A_STEP = 1 << 20


class HeldTick(msgspec.Struct, array_like=True, gc=False):
    """A tick that waits for later ones to show whether its time is right."""

    time_us: int
    values: list[float]
    written_us: int
    original: tuple[bytes, int]
    """Its bytes and its offset, in case it is rejected."""


_decode_held = msgspec.msgpack.Decoder(list[HeldTick]).decode


def _encode_held(ticks: list[HeldTick]) -> bytes:
    """Long ones are cut short, so that all fit in one record."""
    most = MAX_REJECT_BYTES // len(ticks)
    for tick in ticks:
        tick.original = tick.original[0][:most], tick.original[1]
    return msgspec.msgpack.encode(ticks)


class SeriesCache:
    def __init__(self, engine: Engine, store: StateStore, holes: int) -> None:
        self._engine = engine
        self._store = store
        self._holes = holes
        self._ledgers = Ledgers(engine, store)
        self._notes = SeriesArrays(np.array(_FRESH_NOTES), np.empty(0))
        self._rows: dict[bytes, int] = {}
        self._free: list[int] = []
        self.keys: list[bytes] = []
        self.held: dict[int, list[HeldTick]] = {}
        """By row, in order of arrival."""
        self._wake_us = {key: due_us for key, due_us, _ in self._stored() if due_us != FOREVER}
        """When each series that is out of memory, with a bar still open, needs its heartbeat."""
        self._ledgers.load(EVERY_SERIES)

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def row_bytes(self) -> int:
        return self._engine.resampler.state.row_bytes + self._engine.windows.state.row_bytes

    @property
    def memory_bytes(self) -> int:
        return len(self) * self.row_bytes + self._ledgers.memory_bytes

    def count_awake(self, since_us: int) -> int:
        """Those in memory, and those in the store whose last tick has come since then."""
        return len(self) + sum(heard_us >= since_us and key not in self._rows for key, _, heard_us in self._stored())

    def rows_of(self, keys: list[bytes]) -> np.ndarray:
        """-1 for a series that is not in memory."""
        return np.fromiter(map(self._rows.get, keys, repeat(-1)), np.int64, len(keys))

    def add(self, key: bytes) -> int:
        """The row of a series that has seen nothing."""
        if self._free:
            row = self._free.pop()
            self._engine.replace_series(row, key.decode())
            self.keys[row] = key
        else:
            row = self._engine.add_series(key.decode())
            self.keys.append(key)
        self._rows[key] = row
        self._notes.reset(row)
        return row

    def load(self, key: bytes) -> int | None:
        """Brings a series back from the store. None if it was never there."""
        saved = self._store.get(_OPEN + key)
        if saved is None:
            return None
        engine = self._engine
        row = self.add(key)
        self._wake_us.pop(key, None)
        _, heard_us, version_or_offset, held_size = _OPEN_HEAD.unpack_from(saved)
        self._notes.integers[row, _HEARD_US] = heard_us
        bars = saved[_OPEN_HEAD.size : len(saved) - held_size]
        held = saved[len(saved) - held_size :]
        if version_or_offset >= 0:
            time_us, values = engine.resampler.load_version_1(row, bars)
            if held:
                self.held[row] = [HeldTick(time_us, values.tolist(), heard_us, (held, version_or_offset))]
        else:
            engine.resampler.state.load(row, bars)
            if held:
                self.held[row] = _decode_held(held)
        recent = self._store.get(_RECENT + key)
        older = self._store.get(_OLDER + key)
        if recent and older and _HOLES.unpack_from(recent) == (self._holes,):
            engine.windows.load(row, older, recent[_HOLES.size :])
        self._ledgers.load(engine.names[row])
        return row

    def note_ticks(self, rows: np.ndarray) -> None:
        self._notes.integers[rows, _TICKED] = True

    def note_heard(self, rows: np.ndarray, now_us: int) -> None:
        self._notes.integers[rows, _HEARD_US] = now_us

    def heard_us(self, key: bytes) -> int:
        """When a series last had a tick that was not rejected. 0 if it is not in memory."""
        return int(self._notes.integers[self._rows[key], _HEARD_US]) if key in self._rows else 0

    def note_rebuilt(self, row: int) -> None:
        """All of a series' windows have changed."""
        self._notes.integers[row, _CLOSED_A_BAR] = True
        self._notes.integers[row, _SAVED_B_END] = FOREVER

    def note_bars(self, rows: np.ndarray) -> None:
        self._notes.integers[rows, _CLOSED_A_BAR] = True

    def restart_windows(self, holes: int) -> None:
        """Those in the store start afresh as they are loaded."""
        self._holes = holes
        for row in self._rows.values():
            self._engine.windows.state.reset(row)
        self._notes.integers[:, _SAVED_B_END] = FOREVER

    def changes(self) -> Iterator[tuple[bytes, bytes]]:
        """The records that differ from the store, a few at a time. The same on each call, until `note_saved`."""
        windows = self._engine.windows
        for rows in self._in_steps(self._noted(_TICKED), self._engine.resampler.state.row_bytes):
            yield from self._open_records(rows)
        for rows in self._in_steps(self._noted(_CLOSED_A_BAR), self.row_bytes):
            yield from self._records(_RECENT, rows, np.insert(windows.save_recent(rows), 0, self._holes, axis=1))
            moved_on = rows[windows.newest_b_ends(rows) != self._notes.integers[rows, _SAVED_B_END]]
            yield from self._records(_OLDER, moved_on, windows.save_older(moved_on))
        yield from self._ledgers.changes()

    def note_saved(self) -> None:
        rows = self._noted(_CLOSED_A_BAR)
        self._notes.integers[rows, _SAVED_B_END] = self._engine.windows.newest_b_ends(rows)
        self._notes.integers[: len(self.keys), [_TICKED, _CLOSED_A_BAR]] = False
        self._ledgers.note_saved()

    def overdue(self, by_us: int) -> list[tuple[bytes, int]]:
        """Some series whose heartbeat fell due by then, each with the heartbeat's time."""
        for key in [key for key, due_us in self._wake_us.items() if due_us <= by_us][: (64 << 20) // self.row_bytes]:
            self.load(key)
        rows = self._noted(_IN_USE)
        rows = rows[self._notes.integers[rows, _HEARD_US] <= by_us]
        due_us, times_us = self._next_heartbeats(rows)
        is_due = due_us <= by_us
        return list(zip(map(self.keys.__getitem__, rows[is_due].tolist()), times_us[is_due].tolist(), strict=True))

    def evict(self, heard_before_us: int, keep: int) -> None:
        """Frees the rows of silent series, and then the longest silent, down to `keep`. All must have been saved."""
        rows = self._noted(_IN_USE)
        heard_us = self._notes.integers[rows, _HEARD_US]
        count = max(np.count_nonzero(heard_us < heard_before_us), len(rows) - keep)
        rows = rows[np.argsort(heard_us)[:count]] if count else rows[:0]
        for row, due_us in zip(rows.tolist(), self._next_heartbeats(rows)[0].tolist(), strict=True):
            del self._rows[self.keys[row]]
            self.held.pop(row, None)
            self._ledgers.forget(self._engine.names[row])
            self._free.append(row)
            if due_us != FOREVER:
                self._wake_us[self.keys[row]] = due_us
        self._notes.integers[rows, _IN_USE] = False

    def _open_records(self, rows: np.ndarray) -> Iterator[tuple[bytes, bytes]]:
        head = np.zeros((len(rows), 4), np.int64)
        head[:, 0] = self._next_heartbeats(rows)[0]
        head[:, 1] = self._notes.integers[rows, _HEARD_US]
        head[:, 2] = -STATE_VERSION
        words = np.hstack([head, self._engine.resampler.state.save(rows)])
        holding = self._engine.resampler.has_held_ticks(rows)
        yield from self._records(_OPEN, rows[~holding], words[~holding])
        for row, saved in zip(rows[holding].tolist(), words[holding], strict=True):
            held = _encode_held(self.held[row])
            saved[3] = len(held)
            yield _OPEN + self.keys[row], saved.tobytes() + held

    def _records(self, prefix: bytes, rows: np.ndarray, words: np.ndarray) -> Iterator[tuple[bytes, bytes]]:
        values = np.ascontiguousarray(words).view(f"V{words.shape[1] * words.itemsize}").ravel().tolist()
        return zip(map(prefix.__add__, map(self.keys.__getitem__, rows.tolist())), values, strict=True)

    def _next_heartbeats(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._engine.resampler.next_heartbeats(rows, self._notes.integers[rows, _HEARD_US])

    def _stored(self) -> Iterator[tuple[bytes, int, int]]:
        """Each series in the store, when its heartbeat falls due, and when its last tick came."""
        for key, saved in self._store.scan(_OPEN):
            due_us, heard_us, _, _ = _OPEN_HEAD.unpack_from(saved)
            yield key, due_us, heard_us

    def _noted(self, note: int) -> np.ndarray:
        return np.flatnonzero(self._notes.integers[: len(self.keys), note])

    @staticmethod
    def _in_steps(rows: np.ndarray, row_bytes: int) -> Iterator[np.ndarray]:
        step = max(1, _BYTES_A_STEP // row_bytes)
        return (rows[first : first + step] for first in range(0, len(rows), step))
