"""The values of inputs that are known in advance, kept by series, each with the time at which it was issued."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

import msgspec
import numpy as np

from ...schemas.settings.layout import MAX_KNOWN_NAMES
from ...schemas.ticks import MAX_KNOWN_VALUES
from ..events import EVERY_SERIES

ALWAYS = -(2**62)
"""The time of issue of a value for which none was stated."""
SPACING_TIMES = 3
"""How many successive times show how far apart an input's values are."""

_TRIM_EVERY = 64  # values

_decode_series = msgspec.msgpack.Decoder(dict[str, tuple[bytes, bytes, bytes]]).decode


class KnownColumns(NamedTuple):
    """The values of one input, sorted by time and then by time of issue. NaN withdraws what was issued before."""

    times_us: np.ndarray
    issued_us: np.ndarray
    values: np.ndarray

    def take(self, rows: np.ndarray) -> "KnownColumns":
        return KnownColumns(self.times_us[rows], self.issued_us[rows], self.values[rows])


class _Input:
    """`KnownColumns` in arrays that can grow, as a live value arrives alone and nearly always belongs at the end."""

    __slots__ = ("issued_us", "times_us", "values")

    def __init__(self, times_us: bytes = b"", issued_us: bytes = b"", values: bytes = b"") -> None:
        self.times_us = array("q", times_us)
        self.issued_us = array("q", issued_us)
        self.values = array("d", values)

    @classmethod
    def of(cls, columns: KnownColumns) -> Self:
        return cls(*(column.tobytes() for column in columns))

    def __len__(self) -> int:
        return len(self.times_us)

    def columns(self) -> KnownColumns:
        return KnownColumns(
            np.frombuffer(self.times_us, np.int64), np.frombuffer(self.issued_us, np.int64), np.frombuffer(self.values)
        )

    def replaced_rows(self, time_us: int, issued_us: int) -> slice:
        """The rows whose place a new value takes. One with no time of issue replaces all of its time."""
        first = bisect_left(self.times_us, time_us)
        stop = bisect_right(self.times_us, time_us, first)
        if issued_us == ALWAYS:
            return slice(first, stop)
        first = bisect_left(self.issued_us, issued_us, first, stop)
        return slice(first, bisect_right(self.issued_us, issued_us, first, stop))

    def put(self, time_us: int, issued_us: int, value: float) -> bool:
        """Adds or replaces a value. Returns whether that changed anything."""
        rows = self.replaced_rows(time_us, issued_us)
        new_issued_us = array("q", [issued_us])
        new_values = array("d", [value])
        if self.issued_us[rows] == new_issued_us and self.values[rows] == new_values:
            return False
        self.times_us[rows] = array("q", [time_us])
        self.issued_us[rows] = new_issued_us
        self.values[rows] = new_values
        return True


class LiveWindow(NamedTuple):
    """Which values a live series can still use."""

    clock_us: int
    """Its closes up to this time have been decided."""
    past_us: int
    """How far back a task may look from a close."""


class KnownLog:
    """Each series' known inputs, by name. Those of the series `*` serve every series.

    A value moves no watermark. A close sees, for each time, the last value that had been issued by then.

    >>> log = KnownLog()
    >>> _ = log.add("north", "temperature", time_us=100, value=30.0)
    >>> _ = log.add("north", "temperature", time_us=100, value=31.5)
    >>> log.columns("north", "temperature").values.tolist()
    [31.5]
    """

    def __init__(self) -> None:
        self._inputs: dict[str, dict[str, _Input]] = {}
        self.changed: set[str] = set()
        """The series to save at the next checkpoint, which then clears it."""

    def __contains__(self, series: str) -> bool:
        return series in self._inputs

    def __iter__(self) -> Iterator[tuple[str, str, KnownColumns]]:
        """Yields each input of each series, in order of their names."""
        for series, by_name in sorted(self._inputs.items()):
            for name in sorted(by_name):
                yield series, name, by_name[name].columns()

    def __len__(self) -> int:
        """The number of values."""
        return sum(map(self._count, self._inputs))

    def columns(self, series: str, name: str) -> KnownColumns:
        """Returns one input of one series, without copying it. Nothing may be added while the result is held."""
        return (self._inputs.get(series, {}).get(name) or _Input()).columns()

    def add(self, series: str, name: str, time_us: int, value: float, issued_us: int = ALWAYS) -> bool:
        """Adds a value in place of any with the same times. Returns whether that changed anything."""
        by_name = self._inputs.setdefault(series, {})
        if name not in by_name:
            by_name[name] = _Input()
        is_new = by_name[name].put(time_us, issued_us, value)
        if is_new:
            self.changed.add(series)
        return is_new

    def add_many(
        self, series: str, name: str, times_us: np.ndarray, values: np.ndarray, issued_us: np.ndarray | None = None
    ) -> None:
        """Adds values in any order. Of those with the same time and time of issue, the last counts."""
        if not len(times_us):
            return
        added = (times_us, np.full(len(times_us), ALWAYS) if issued_us is None else issued_us, values)
        joined = KnownColumns(*map(np.concatenate, zip(self.columns(series, name), added, strict=True)))
        joined = joined.take(np.lexsort((joined.issued_us, joined.times_us)))
        is_replaced = (np.diff(joined.times_us) == 0) & (np.diff(joined.issued_us) == 0)
        self._inputs.setdefault(series, {})[name] = _Input.of(joined.take(np.r_[~is_replaced, True]))
        self.changed.add(series)

    def lacking_in(self, other: "KnownLog") -> "KnownLog":
        """Returns the values of the times for which the other log has none."""
        lacking = KnownLog()
        for series, name, columns in self:
            own = columns.take(~np.isin(columns.times_us, other.columns(series, name).times_us))
            lacking.add_many(series, name, own.times_us, own.values, own.issued_us)
        return lacking

    def continued_by(self, later: "KnownLog") -> "KnownLog":
        """Returns the two logs joined. Where both have a time, only the later one counts."""
        joined = self.lacking_in(later)
        for series, name, columns in later:
            joined.add_many(series, name, columns.times_us, columns.values, columns.issued_us)
        return joined

    # A live log, which must fit in a worker's state

    def add_within_limits(
        self, series: str, time_us: int, values: Mapping[str, float], issued_us: int, window: LiveWindow
    ) -> dict[str, float] | None:
        """Adds the values of one message, and returns those that are new. None, adding nothing, if they do not fit."""
        # The series that share `*` may be far behind its clock, so it keeps all that it has room for.
        if series != EVERY_SERIES and self._count(series) % _TRIM_EVERY >= _TRIM_EVERY - len(values):
            self._drop_unreachable(series, window)
        if not self._has_room(series, time_us, values, issued_us):
            self._make_room(series, window)
            if not self._has_room(series, time_us, values, issued_us):
                return None
        return {name: value for name, value in values.items() if self.add(series, name, time_us, value, issued_us)}

    def _count(self, series: str) -> int:
        return sum(map(len, self._inputs.get(series, {}).values()))

    def _has_room(self, series: str, time_us: int, values: Mapping[str, float], issued_us: int) -> bool:
        by_name = self._inputs.get(series, {})
        if len(by_name.keys() | values.keys()) > MAX_KNOWN_NAMES:
            return False
        excess = self._count(series) + len(values) - MAX_KNOWN_VALUES
        if excess <= 0:
            return True
        replaced = [by_name[name].replaced_rows(time_us, issued_us) for name in values if name in by_name]
        return excess <= sum(rows.stop - rows.start for rows in replaced)

    def _drop_unreachable(self, series: str, window: LiveWindow) -> None:
        """Drops the values that no later close can see: those that are too old, and those that were issued again."""
        for name, own in self._inputs.get(series, {}).items():
            times_us, issued_us, _ = own.columns()
            is_superseded = np.r_[(np.diff(times_us) == 0) & (issued_us[1:] <= window.clock_us), False]
            rows = np.flatnonzero(~is_superseded)
            too_old_us = np.unique(times_us[times_us < window.clock_us - window.past_us])
            if len(too_old_us) > SPACING_TIMES:
                rows = rows[times_us[rows] >= too_old_us[-SPACING_TIMES]]
            self._keep(series, name, rows)

    def _make_room(self, series: str, window: LiveWindow) -> None:
        """Frees up to an eighth of a full log: what is unreachable, and then the oldest of the past."""
        by_name = self._inputs.get(series, {})
        if all(own.times_us[0] >= window.clock_us for own in by_name.values()):
            return
        self._drop_unreachable(series, window)
        times_us = np.sort(np.concatenate([own.columns().times_us for own in by_name.values()]))
        excess = len(times_us) - MAX_KNOWN_VALUES * 7 // 8
        oldest_us = min(times_us[excess], window.clock_us) if excess > 0 else ALWAYS
        for name, own in list(by_name.items()):
            if own.times_us[-1] < max(oldest_us, window.clock_us - window.past_us):  # no longer sent
                del by_name[name]
                self.changed.add(series)
            else:
                self._keep(series, name, np.flatnonzero(own.columns().times_us >= oldest_us))

    def _keep(self, series: str, name: str, rows: np.ndarray) -> None:
        own = self._inputs[series][name]
        if len(rows) < len(own):
            self._inputs[series][name] = _Input.of(own.columns().take(rows))
            self.changed.add(series)

    def save(self, series: str) -> bytes:
        """Returns a MessagePack map that has, for each name, the bytes of the three `KnownColumns`."""
        by_name = self._inputs.get(series, {})
        return msgspec.msgpack.encode(
            {name: [column.tobytes() for column in own.columns()] for name, own in by_name.items()}
        )

    def load(self, series: str, saved: bytes) -> None:
        self._inputs[series] = {name: _Input(*columns) for name, columns in _decode_series(saved).items()}

    def forget(self, series: str) -> None:
        self._inputs.pop(series, None)
