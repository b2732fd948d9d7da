"""Chooses the order in which buffered ticks leave their partitions.

A worker needs each series in order of time, and nothing more. So a tick's time is only ever compared with others of
its own series: a message leaves when no other partition holds an earlier tick of its series. Series therefore need not
agree on the time, and one whose clock jumps gives way to the others.
"""

from typing import Any, NamedTuple

import numpy as np

from ...models.bars import FOREVER
from ...models.jit import compiled, inlined, kernel
from ...schemas.time import MINUTE_US

_PROOF_TICKS = 15  # so many later ticks show that a series has no earlier one to come. Fewer might all be wrong
_MOST_AHEAD_US = 5 * MINUTE_US  # a tick that is further ahead of its record's timestamp shows nothing
_GUESSED_RUN = 64
_LONG_QUEUE = 100
_NONE = -1

# What is known of the message at the front of a partition, from best to worst.
_PROVEN = 0  # every partition that has more to read has shown later ticks of its series
_LIKELY = 1  # those that have not were never seen to carry the series
_AT_RISK = 2  # one that carries the series may have an earlier tick, not yet read
_BLOCKED = 3  # another partition's buffer has an earlier tick
_EMPTY = 4


class Buffers(NamedTuple):
    """The buffered ticks of all partitions, one partition after another."""

    series_ids: np.ndarray
    time_us: np.ndarray
    written_us: np.ndarray
    """The Kafka timestamps of their records."""
    offsets: np.ndarray
    starts: np.ndarray
    """Where each partition's ticks start, and where the last one's end."""
    stops: np.ndarray
    """For each partition, the first tick that may not leave this time."""
    has_more: np.ndarray
    """For each partition, whether it has ticks that are not yet read."""


class _Queues(NamedTuple):
    """A queue is the ticks of one series in one partition. The queues of a series are numbered consecutively."""

    ticks: np.ndarray
    """Indexes of all ticks, queue by queue."""
    bounds: np.ndarray
    """Where each queue starts in `ticks`, and where the last one ends."""
    partition: np.ndarray
    """Of each queue."""
    first_of_series: np.ndarray
    """The first queue of each series, and then the number of queues."""
    series: np.ndarray
    """Of each tick."""
    queue: np.ndarray
    """Of each tick."""
    steady_us: np.ndarray
    """Each tick's time, brought between its neighbours' if it is out of step with its queue."""


class _Progress(NamedTuple):
    fronts: np.ndarray
    """For each partition, its first tick that has not left."""
    cursors: np.ndarray
    """For each queue, the place in `_Queues.ticks` of its first tick that has not left."""
    proven_us: np.ndarray
    """For each queue, the time before which its partition has no unread tick of the series."""
    carriers: np.ndarray
    open_partitions: int
    open_bits: int


class _Front(NamedTuple):
    state: int
    end: int
    """Of the message's ticks."""
    tick: int = _NONE
    """The one that is blocked."""
    blocker: int = _NONE
    risk_bits: int = 0
    """The partitions that may have an earlier tick."""


def leaving_order(buffers: Buffers, carriers: np.ndarray, reserve: int, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the ticks that leave, each series in order of time, and each partition's first tick that stays.

    Where the buffers do not prove which message is next, one leaves only if every partition that has more to read
    has `reserve` ticks buffered. It stops at the end of a message once `most` ticks have left. `carriers` is kept
    between calls: a hash table of series, with a bit for each partition that was seen to carry one.
    """
    queues = _make_queues(buffers.series_ids, buffers.time_us, buffers.starts)
    order, fronts = _merge(buffers, queues, carriers, reserve, most)
    if _is_in_order(queues, buffers.time_us, order):
        return order, fronts
    # Sorted to the end, times that are far ahead would bear each other out. They stay before their series' next tick.
    time_us = buffers.time_us[order]
    merged = _make_queues(buffers.series_ids[order], time_us, np.array([0, len(order)]))
    last_us = merged.steady_us[merged.ticks[merged.bounds[1:] - 1]][merged.queue]
    return order[np.argsort(np.where(time_us > last_us, merged.steady_us, time_us), kind="stable")], fronts


@compiled
def _is_in_order(queues: _Queues, time_us: np.ndarray, order: np.ndarray) -> bool:
    latest_us = np.full(len(queues.first_of_series), -FOREVER)
    for tick in order:
        if time_us[tick] < latest_us[queues.series[tick]]:
            return False
        latest_us[queues.series[tick]] = time_us[tick]
    return True


@compiled
def _make_queues(series_ids: np.ndarray, time_us: np.ndarray, starts: np.ndarray) -> _Queues:
    count = len(series_ids)
    series, series_count = _number_series(series_ids)
    # A counting sort by series, which keeps the order of partitions and of offsets.
    places = np.zeros(series_count + 1, np.int32)
    for tick in range(count):
        places[series[tick] + 1] += 1
    for number in range(series_count):
        places[number + 1] += places[number]
    ticks = np.empty(count, np.int32)
    for tick in range(count):
        ticks[places[series[tick]]] = tick
        places[series[tick]] += 1

    bounds = np.empty(count + 1, np.int32)
    partition = np.empty(count, np.int32)
    first_of_series = np.empty(series_count + 1, np.int32)
    queue = np.empty(count, np.int32)
    queues = 0
    current = 0
    for place in range(count):
        tick = ticks[place]
        is_new_series = place == 0 or series[tick] != series[ticks[place - 1]]
        if is_new_series:
            first_of_series[series[tick]] = queues
            current = 0
        if is_new_series or tick >= starts[current + 1]:
            while tick >= starts[current + 1]:
                current += 1
            bounds[queues] = place
            partition[queues] = current
            queues += 1
        queue[tick] = queues - 1
    bounds[queues] = count
    first_of_series[series_count] = queues

    steady_us = time_us.copy()
    scratch = np.empty((2, count), np.int32)
    for number in range(queues):
        _steady(ticks[bounds[number] : bounds[number + 1]], steady_us, scratch[0], scratch[1])
    return _Queues(ticks, bounds[: queues + 1], partition[:queues], first_of_series, series, queue, steady_us)


@compiled
def _number_series(series_ids: np.ndarray) -> tuple[np.ndarray, int]:
    """Numbers the series from 0, through a hash table of each one's first tick."""
    size = 16
    while size < 2 * len(series_ids):
        size *= 2
    first_ticks = np.full(size, _NONE, np.int32)
    series = np.empty(len(series_ids), np.int32)
    count = 0
    for tick in range(len(series_ids)):
        slot = series_ids[tick] & (size - 1)
        while first_ticks[slot] != _NONE and series_ids[first_ticks[slot]] != series_ids[tick]:
            slot = (slot + 1) & (size - 1)
        if first_ticks[slot] == _NONE:
            first_ticks[slot] = tick
            series[tick] = count
            count += 1
        else:
            series[tick] = series[first_ticks[slot]]
    return series, count


@inlined
def _steady(ticks: np.ndarray, time_us: np.ndarray, tails: np.ndarray, previous: np.ndarray) -> None:
    """Keeps the longest subsequence whose times never fall, and clips each other time between its kept neighbours."""
    length = 0
    for at in range(len(ticks)):
        low = length
        if length and time_us[ticks[at]] < time_us[ticks[tails[length - 1]]]:
            low = 0
            high = length - 1
            while low < high:
                middle = (low + high) // 2
                if time_us[ticks[tails[middle]]] <= time_us[ticks[at]]:
                    low = middle + 1
                else:
                    high = middle
        tails[low] = at
        previous[at] = tails[low - 1] if low else _NONE
        length = max(length, low + 1)
    if length == len(ticks):
        return
    kept = tails[length - 1]
    ceiling_us = time_us[ticks[kept]]
    for at in range(len(ticks) - 1, -1, -1):
        floor_us = time_us[ticks[kept]] if kept != _NONE else -FOREVER
        ceiling_us = max(min(time_us[ticks[at]], ceiling_us), floor_us)
        time_us[ticks[at]] = ceiling_us
        if at == kept:
            kept = previous[at]


@compiled
def _merge(
    buffers: Buffers, queues: _Queues, carriers: np.ndarray, reserve: int, most: int
) -> tuple[np.ndarray, np.ndarray]:
    open_partitions = 0
    open_bits = 0
    for partition in range(len(buffers.has_more)):
        if buffers.has_more[partition]:
            open_partitions += 1
            open_bits |= _bit(partition)
    proven_us = np.full(len(queues.partition), -FOREVER)
    for queue in range(len(queues.partition)):
        first = queues.bounds[queue]
        carriers[buffers.series_ids[queues.ticks[first]] % len(carriers)] |= _bit(queues.partition[queue])
        for place in range(queues.bounds[queue + 1] - _PROOF_TICKS, first - 1, -1):
            tick = queues.ticks[place]
            if queues.steady_us[tick] <= buffers.written_us[tick] + _MOST_AHEAD_US:
                proven_us[queue] = queues.steady_us[tick]
                break
    progress = _Progress(
        buffers.starts[:-1].copy(), queues.bounds.copy(), proven_us, carriers, open_partitions, open_bits
    )

    order = np.empty(len(buffers.time_us), np.int64)
    count = 0
    partitions = len(buffers.has_more)
    partition = 0
    waiting = 0  # partitions in a row whose front is not proven
    guessed_state = _PROVEN
    guesses = 0  # messages that may still leave this partition in that state
    while count < min(most, len(order)):
        front = _look(buffers, queues, progress, partition)
        if front.state != _EMPTY and progress.fronts[partition] >= buffers.stops[partition]:
            break
        if front.state == _PROVEN or (guesses and front.state <= guessed_state):
            for tick in range(progress.fronts[partition], front.end):
                order[count] = tick
                count += 1
                progress.cursors[queues.queue[tick]] += 1
            progress.fronts[partition] = front.end
            guesses = max(guesses - 1, 0)
            waiting = 0
        elif waiting < partitions - 1:
            guesses = 0
            waiting += 1
            partition = partition + 1 if partition + 1 < partitions else 0
        elif _should_read_on(buffers, progress, reserve):
            break
        else:
            partition, guessed_state, guesses = _guess(buffers, queues, progress)
    return order[:count], progress.fronts


@inlined
def _bit(partition: int) -> int:
    return 1 << partition % 63


@inlined
def _should_read_on(buffers: Buffers, progress: _Progress, reserve: int) -> bool:
    is_short = False
    for partition in range(len(buffers.has_more)):
        is_short |= buffers.has_more[partition] and buffers.starts[partition + 1] - progress.fronts[partition] < reserve
    return is_short


@kernel
def _look(buffers: Buffers, queues: _Queues, progress: _Progress, partition: int) -> _Front:
    """Judges the message at the front of a partition by the worst of its ticks."""
    start = progress.fronts[partition]
    end = start
    while end < buffers.starts[partition + 1] and buffers.offsets[end] == buffers.offsets[start]:
        end += 1
    state = _PROVEN if end > start else _EMPTY
    risk_bits = 0
    for tick in range(start, end):
        time_us = queues.steady_us[tick]
        series = queues.series[tick]
        proofs = 0
        passed_bits = _bit(partition)
        for queue in range(queues.first_of_series[series], queues.first_of_series[series + 1]):
            other = queues.partition[queue]
            proofs += buffers.has_more[other] and progress.proven_us[queue] >= time_us
            if other != partition and progress.cursors[queue] < queues.bounds[queue + 1]:
                earliest: Any = np.int64(queues.ticks[progress.cursors[queue]])
                if queues.steady_us[earliest] < time_us:
                    return _Front(_BLOCKED, end, tick, earliest, 0)
                passed_bits |= _bit(other)
        if proofs < progress.open_partitions:
            carrier_bits = progress.carriers[buffers.series_ids[tick] % len(progress.carriers)]
            risk_bits |= carrier_bits & progress.open_bits & ~passed_bits
            state = _AT_RISK if risk_bits else _LIKELY
    return _Front(state, end, _NONE, _NONE, risk_bits)


@kernel
def _guess(buffers: Buffers, queues: _Queues, progress: _Progress) -> tuple[int, int, int]:
    """Where no front is proven: the partition to go on, the worst state to accept there, and for how many messages."""
    best = _NONE
    best_state = _EMPTY
    risk_bits = 0
    for partition in range(len(buffers.has_more)):
        front = _look(buffers, queues, progress, partition)
        risk_bits |= front.risk_bits
        is_tied = front.state == best_state != _EMPTY
        written_us = buffers.written_us[progress.fronts[partition]] if is_tied else 0
        if front.state < best_state or (is_tied and written_us < buffers.written_us[progress.fronts[best]]):
            best = partition
            best_state = front.state
    if best_state == _BLOCKED:
        return _break_cycle(buffers, queues, progress, best), _BLOCKED, 1
    if best_state == _AT_RISK:
        for partition in range(len(buffers.has_more)):
            if risk_bits & _bit(partition) and _is_in_burst(buffers, queues, progress, partition):
                return partition, _BLOCKED, 1
    return best, best_state, _GUESSED_RUN


@kernel
def _is_in_burst(buffers: Buffers, queues: _Queues, progress: _Progress, partition: int) -> bool:
    """Whether other series' ticks may lie behind a buffer that is full of ticks that need not wait."""
    front = _look(buffers, queues, progress, partition)
    if front.state == _EMPTY:
        return False
    if front.state != _BLOCKED:
        return _fills_its_buffer(buffers, queues, progress, queues.queue[progress.fronts[partition]])
    own = queues.queue[front.tick]
    if _fills_its_buffer(buffers, queues, progress, queues.queue[front.blocker]):
        return False
    was_written_first = buffers.written_us[front.tick] < buffers.written_us[front.blocker]
    is_long = queues.bounds[own + 1] - progress.cursors[own] >= _LONG_QUEUE
    return _fills_its_buffer(buffers, queues, progress, own) or (was_written_first and is_long)


@kernel
def _fills_its_buffer(buffers: Buffers, queues: _Queues, progress: _Progress, queue: int) -> bool:
    partition = queues.partition[queue]
    buffered = buffers.starts[partition + 1] - progress.fronts[partition]
    return queues.bounds[queue + 1] - progress.cursors[queue] >= 0.9 * buffered


@kernel
def _break_cycle(buffers: Buffers, queues: _Queues, progress: _Progress, partition: int) -> int:
    """Partitions wait for each other only if some series' time went back. Returns the one that waits for that series.

    The signs are a wait for a tick far before the front, one for a tick that was written after it, and times nearby
    that are out of step.
    """
    partitions = len(buffers.has_more)
    best = partition
    best_score = -np.inf
    for step in range(2 * partitions):
        front = _look(buffers, queues, progress, partition)
        wait_us = float(queues.steady_us[front.tick] - queues.steady_us[front.blocker])
        wait_us += _disorder_us(buffers, queues, progress, front.tick)
        wait_us += _disorder_us(buffers, queues, progress, front.blocker)
        score = 2 * wait_us + (buffers.written_us[front.blocker] - buffers.written_us[front.tick])
        if step >= partitions and score > best_score:  # the first steps may only lead into the cycle
            best = partition
            best_score = score
        partition = queues.partition[queues.queue[front.blocker]]
    return best


@kernel
def _disorder_us(buffers: Buffers, queues: _Queues, progress: _Progress, tick: int) -> int:
    """How far out of step the next few ticks of this tick's queue are, at most."""
    queue = queues.queue[tick]
    most_us = 0
    for place in range(progress.cursors[queue], min(progress.cursors[queue] + _PROOF_TICKS, queues.bounds[queue + 1])):
        most_us = max(most_us, abs(buffers.time_us[queues.ticks[place]] - queues.steady_us[queues.ticks[place]]))
    return most_us
