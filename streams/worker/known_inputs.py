"""One partition's known values: keeping them within their limits, and dating them for the bars topic."""

import logging

import numpy as np

from ...models.bars import Bars
from ...models.engine import Engine
from ...models.events import EVERY_SERIES
from ...models.known.log import ALWAYS, KnownLog, LiveWindow
from ...schemas.settings.layout import MAX_KNOWN_NAMES
from ...schemas.ticks import MAX_KNOWN_VALUES
from ..known_messages import KnownMessage, messages_of
from .state_format import PartitionProgress

log = logging.getLogger(__name__)

NO_ROOM = f"a series may have {MAX_KNOWN_NAMES} known inputs, and {MAX_KNOWN_VALUES:,} values that lie ahead of it"


class KnownInputs:
    """Adds known values to a partition's engine. A series' `row` is its row there, and means nothing for `*`."""

    def __init__(self, engine: Engine, progress: PartitionProgress) -> None:
        self._engine = engine
        self._progress = progress
        self._has_warned = False

    def advance_clock(self, bars: Bars) -> None:
        """Notes that these bars have closed. The latest of all the partition's is the clock of `*`."""
        if EVERY_SERIES in self._engine.state.known and len(ends_us := bars.end_us[bars.end_us > bars.start_us]):
            self._progress.clock_us = max(int(ends_us.max()), self._progress.clock_us or ALWAYS)

    def add(self, message: KnownMessage, row: int, written_us: int) -> list[bytes] | None:
        """Adds a message, and returns the bars topic's record of what is new in it, if any. None if there is no room.

        Mining must not see a value before a decision could. A value for the future is dated when it was written. One
        for the past may belong to a history that is being fed, so it is dated by the clock of its series.
        """
        clock_us = self._clock_us(message.series, row, written_us)
        new_values = self._add(message, clock_us)
        if new_values is None and message.series == EVERY_SERIES:
            # A partition whose series have stopped, or that has none, must not stay full.
            new_values = self._add(message, min(message.time_us, written_us))
            if new_values is not None and self._progress.series and not self._has_warned:
                self._has_warned = True
                log.warning(
                    f"the oldest known values of {EVERY_SERIES} are dropped before any tick reached them: {NO_ROOM}"
                )
        if not new_values:
            return None if new_values is None else []
        received_us = written_us if message.time_us >= written_us else clock_us + (clock_us != ALWAYS)
        return [message._replace(values=new_values).for_bars(received_us)]

    def add_stored(self, stored: KnownLog, rows: dict[str, int], now_us: int) -> None:
        """Adds what the bars topic has and the engine lacks, as after a backfill, for `*` and the series in `rows`."""
        owners = rows | {EVERY_SERIES: 0}
        clocks_us = {series: self._clock_us(series, row, now_us) for series, row in owners.items() if series in stored}
        recent = KnownLog()
        for series, name, columns in stored.lacking_in(self._engine.state.known):
            if series in clocks_us:
                # Those before the reach of a close show the spacing of an input that is slower than the bars.
                own = columns.take(columns.times_us >= clocks_us[series] - 8 * self._engine.layout.known_past_us)
                recent.add_many(series, name, own.times_us, own.values, own.issued_us)
        for message in messages_of(recent):
            self._add(message, clocks_us[message.series])

    def _add(self, message: KnownMessage, clock_us: int) -> dict[str, float] | None:
        window = LiveWindow(clock_us, self._engine.layout.known_past_us)
        known = self._engine.state.known
        return known.add_within_limits(message.series, message.time_us, message.values, message.issued_us, window)

    def _clock_us(self, series: str, row: int, now_us: int) -> int:
        """The series' latest close, or ALWAYS if it has had none. A clock that is ahead of the present is wrong."""
        if series != EVERY_SERIES:
            return min(self._latest_close_us(np.array([row])) or ALWAYS, now_us)
        if series not in self._engine.state.known:  # its clock has not been kept so far
            self._progress.clock_us = self._latest_close_us(np.arange(len(self._engine.names)))
        return min(self._progress.clock_us or ALWAYS, now_us)

    def _latest_close_us(self, rows: np.ndarray) -> int | None:
        return max(filter(None, self._engine.windows.newest_b_ends(rows).tolist()), default=None) if len(rows) else None
