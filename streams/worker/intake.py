"""One fetch's ticks on their way to the engine: where each came from, when it was written, and where it goes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...models.bars.tables import ArrayTable
from ...models.events import EVERY_SERIES
from ...models.standalone import StandaloneTask
from ...models.task_set import LibraryRouter
from ...schemas.ticks import MAX_NAME_BYTES, RejectReason
from ...schemas.time import WEEK_US
from ..bars_topic import BarArchive
from ..decode import DecodedTicks
from ..kafka.batches import END, KEY_END, KEY_START, OFFSET, START, Messages
from .series_cache import NOT_CACHED

# A tick's destination is its series' row in this partition, or one of these.
ELSEWHERE = NOT_CACHED  # another partition
EVERYWHERE = -2  # every partition, for an event or known values of every series
REJECTED = -3  # or, for a heartbeat of an unknown series, ignored
# These two occur only inside `route`.
_BAD_NAME = -4
_NO_ROOM = -5

_EVERY_SERIES = EVERY_SERIES.encode()
_UNKEYED = "on several partitions, ticks with no key lose their order: key them, or relay them with `tercet ingest`"
_REJECTS_BY_DESTINATION = {
    _BAD_NAME: (RejectReason.BAD_NAME, f"a series' name is 1 to {MAX_NAME_BYTES} bytes of UTF-8"),
    _NO_ROOM: (RejectReason.TOO_MANY_SERIES, "this partition already has --max-series series that ticked this week"),
    EVERYWHERE: (RejectReason.BAD_NAME, f"only an event or known values may name the series {EVERY_SERIES}"),
}


class RawTick(NamedTuple):
    """A tick as it was in the ticks topic."""

    key: bytes
    text: bytes
    offset: int


@dataclass
class Intake:
    """One fetch from a partition, decoded, with all that is needed only while it is processed."""

    messages: Messages
    decoded: DecodedTicks
    router: LibraryRouter
    now_us: int
    read_at: float
    """When decoding began, on the monotonic clock."""
    standalone: Mapping[str, StandaloneTask]
    stored_bars: dict[bytes, tuple[int, BarArchive]] = field(default_factory=dict)
    """By series, the time that its committed bars were read for in a rewind, and an archive that has them."""

    def has_bars_of(self, key: bytes, from_us: int) -> bool:
        """Whether `stored_bars` will do for a rewind to this time, as a series' clock may jump often in one fetch."""
        if key not in self.stored_bars:
            return False
        read_from_us, archive = self.stored_bars[key]
        return read_from_us <= from_us or key.decode() not in archive.cuts_us

    @cached_property
    def written_us(self) -> np.ndarray:
        """When each tick was written: its record's timestamp or, if that is in the future or over a week old, now."""
        message_spans = self.messages.spans
        tick_spans = self.decoded.raw.spans
        if self.messages.timestamps_ms is None:
            return np.full(len(tick_spans), self.now_us)
        timestamps_ms = self.messages.timestamps_ms[: len(message_spans)]
        if not np.array_equal(message_spans[:, OFFSET], tick_spans[:, OFFSET]):  # some messages were arrays of ticks
            timestamps_ms = timestamps_ms[np.searchsorted(message_spans[:, OFFSET], tick_spans[:, OFFSET])]
        is_credible = (timestamps_ms <= self.now_us // 1000) & (timestamps_ms > (self.now_us - WEEK_US) // 1000)
        return np.where(is_credible, timestamps_ms * 1000, self.now_us)

    @cached_property
    def is_known(self) -> np.ndarray:
        """Whether each row holds known values."""
        return np.isin(np.arange(len(self.decoded.series)), list(self.decoded.known))

    def raw(self, index: int) -> RawTick:
        """Returns the key, bytes and offset of the decoded tick at this index."""
        data = self.decoded.raw.data
        span = self.decoded.raw.spans[index].tolist()
        return RawTick(data[span[KEY_START] : span[KEY_END]], data[span[START] : span[END]], span[OFFSET])


@dataclass(frozen=True)
class PendingTicks(ArrayTable):
    """Ticks that are about to enter the resampler: those that it had held back, and then new ones."""

    series: np.ndarray
    time_us: np.ndarray
    values: np.ndarray
    written_us: np.ndarray
    source: np.ndarray
    """For a new tick, its index in the fetch. For a held one, `~index` with its index among the held."""

    def tuples(self) -> Iterator[tuple[int, int, list[float], int, int]]:
        """Returns each tick's fields, as Python values."""
        columns = (self.series, self.time_us, self.values, self.written_us, self.source)
        return zip(*(column.tolist() for column in columns), strict=True)


def route(
    decoded: DecodedTicks,
    number: int,
    partitions: int,
    admit: Callable[[bytes, bool], int | None],
    cached_rows: np.ndarray,
) -> np.ndarray:
    """Returns the destination of each tick that partition `number` has fetched, and adds its rejects to `decoded`.

    `cached_rows` has the row of each of `decoded.names`, or NOT_CACHED, and is changed in place. `admit` gives a row
    to a series of this partition that is not in memory, or returns None if there is no room. It is told whether the
    series may be new. One that has only heartbeats may not: they would bring back a series that has just been deleted.
    """
    is_tick = np.ones(len(decoded.series), bool)
    is_tick[[*decoded.events, *decoded.known]] = False
    if partitions > 1:
        # Some clients spread empty keys over the partitions as they do null ones.
        is_unkeyed = decoded.raw.spans[:, KEY_END] == decoded.raw.spans[:, KEY_START]
        for index in np.flatnonzero(is_tick & is_unkeyed).tolist():
            decoded.rejected.setdefault(index, (RejectReason.UNKEYED, _UNKEYED))
    rejected = list(decoded.rejected)

    # Names are resolved in the order of their first usable tick, which decides who gets the last room.
    is_foreign = decoded.hashes % partitions != number
    needs_resolving = _unresolved_names(decoded.names, cached_rows, is_foreign)[decoded.series]
    needs_resolving[rejected] = False
    unresolved = np.flatnonzero(needs_resolving)
    is_heartbeat = is_tick[unresolved] & np.isnan(decoded.values[unresolved]).all(axis=1)
    may_be_new = set(decoded.series[unresolved[~is_heartbeat]].tolist())
    for name in dict.fromkeys(decoded.series[unresolved].tolist()):
        cached_rows[name] = _resolve(decoded.names[name], is_foreign[name], name in may_be_new, admit)

    destinations = cached_rows[decoded.series]
    destinations[rejected] = REJECTED
    is_unroutable = (destinations < REJECTED) | ((destinations == EVERYWHERE) & is_tick)
    for index in np.flatnonzero(is_unroutable).tolist():
        decoded.rejected[index] = _REJECTS_BY_DESTINATION[destinations[index]]
        destinations[index] = REJECTED
    return destinations


def _unresolved_names(names: list[bytes], cached_rows: np.ndarray, is_foreign: np.ndarray) -> np.ndarray:
    """Whether each name needs `_resolve`. Another partition's does not if it can be a key: that partition checks it."""
    uncached = np.flatnonzero(cached_rows < 0)
    lengths = np.fromiter(map(len, map(names.__getitem__, uncached.tolist())), np.int64)
    can_be_key = (lengths > len(_EVERY_SERIES)) & (lengths <= MAX_NAME_BYTES)
    is_unresolved = np.zeros(len(cached_rows), bool)
    is_unresolved[uncached] = ~(is_foreign[uncached] & can_be_key)
    return is_unresolved


def _resolve(name: bytes, is_foreign: bool, may_be_new: bool, admit: Callable[[bytes, bool], int | None]) -> int:
    """Returns the destination of a series that is not in memory."""
    if name == _EVERY_SERIES:
        return EVERYWHERE
    if not 0 < len(name) <= MAX_NAME_BYTES or name.decode(errors="replace").encode() != name:
        return _BAD_NAME
    if is_foreign:
        return ELSEWHERE
    row = admit(name, may_be_new)
    if row is None:
        return _NO_ROOM if may_be_new else REJECTED
    return row
