"""Merges a topic's partitions by tick time, so that reading one ahead of another makes no tick late.

Only whole messages leave, and only from the front of a partition. One offset therefore says what is done.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ...models.bars import FOREVER
from .translating import NOTHING, Reject, Relayed

LOOK_AHEAD = 15
"""A tick that is later than most of so many that follow it does not hold its partition back."""
_ENOUGH_TICKS = 2000
_MOST_REJECT_BYTES = 16 << 20


@dataclass
class Lane:
    """What has been fetched from one partition, and not yet passed on."""

    fetched_to: int
    ticks: Relayed = NOTHING
    rejects: list[Reject] = field(default_factory=list)
    is_at_end: bool = False
    """As of the latest round of fetching."""

    @property
    def done_to(self) -> int:
        return int(self.ticks.offsets[0]) if len(self.ticks) else self.fetched_to

    @property
    def wants_more(self) -> bool:
        return self.is_at_end or len(self.ticks) < _ENOUGH_TICKS

    def add(self, ticks: Relayed, rejects: list[Reject], fetched_to: int, is_at_end: bool) -> None:
        self.ticks = Relayed.join([self.ticks, ticks]) if len(ticks) else self.ticks
        self.rejects += rejects
        self.fetched_to, self.is_at_end = fetched_to, is_at_end

    def take_rejects(self) -> list[Reject]:
        done_to = self.done_to
        due = [reject for reject in self.rejects if reject.offset < done_to]
        del self.rejects[: len(due)]
        return due


def take_merged(lanes: Sequence[Lane]) -> Relayed:
    """Removes, and returns by time, the ticks that nothing still unread should precede."""
    clocks = [_clock(lane.ticks.time_us) for lane in lanes]
    settled = [clock if _is_complete(lane) else clock[:-LOOK_AHEAD] for lane, clock in zip(lanes, clocks, strict=True)]
    limits = [clock[-1:] for lane, clock in zip(lanes, settled, strict=True) if not _is_complete(lane)]
    if not all(map(len, limits)):
        return NOTHING
    frontier_us = min((limit[0] for limit in limits), default=FOREVER)
    parts, places_us = [NOTHING], [NOTHING.time_us]
    for lane, clock, sure in zip(lanes, clocks, settled, strict=True):
        if count := np.searchsorted(sure, frontier_us, side="right"):
            count = np.searchsorted(lane.ticks.offsets, lane.ticks.offsets[count - 1], side="right")
            parts.append(lane.ticks[:count])
            places_us.append(clock[:count])
            lane.ticks = lane.ticks[count:]
    return _by_time(Relayed.join(parts), np.concatenate(places_us), frontier_us)


def _is_complete(lane: Lane) -> bool:
    """A few ticks before endless rejects are not waited on, because the rejects would fill the memory."""
    return lane.is_at_end or sum(len(reject.message) + 200 for reject in lane.rejects) > _MOST_REJECT_BYTES


def _clock(times_us: np.ndarray) -> np.ndarray:
    """How far a partition has come at each tick. Times that are out of step with their followers do not count."""
    overtaken = np.zeros(len(times_us), np.int8)
    for distance in range(1, LOOK_AHEAD + 1):
        overtaken[:-distance] += times_us[distance:] < times_us[:-distance]
    followers = np.minimum(np.arange(len(times_us))[::-1], LOOK_AHEAD)
    return np.maximum.accumulate(np.where(2 * overtaken > followers, -FOREVER, times_us))


def _by_time(ticks: Relayed, places_us: np.ndarray, frontier_us: int) -> Relayed:
    """A time far ahead stays before its series' next tick, by which a worker knows that it is wrong.

    Sorted to the end, two of them would bear each other out, and make all that follows late.
    """
    order = np.lexsort((places_us, ticks.hashes))
    times_us, hashes = ticks.time_us[order], ticks.hashes[order]
    is_beyond = times_us > min(frontier_us, places_us.max(initial=-FOREVER))
    strays = np.flatnonzero(is_beyond[:-1] & ~is_beyond[1:] & (hashes[:-1] == hashes[1:]))
    times_us[strays] = times_us[strays + 1]
    return ticks[order[np.argsort(times_us, kind="stable")]]
