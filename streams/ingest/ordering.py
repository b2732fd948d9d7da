"""Chooses the order in which buffered ticks leave their partitions.

A worker needs each series in order of time, and nothing more. So a tick's time is only ever compared with others of
its own series: a message leaves when no other partition holds an earlier tick of its series. Series therefore need not
agree on the time, and one whose clock jumps gives way to the others.

The merge goes round the partitions, and takes the message at the front of one for as long as it is *proven* that no
earlier tick of its series can still come. Where no front is proven, it waits for more to be read, and guesses only once
the buffers are full. A partition that has shown ticks of a series *carries* that series, and one that has more to read
is *open*.
"""

from typing import Any, NamedTuple

import numpy as np

from ...models.bars import FOREVER
from ...models.jit import compiled, inlined, kernel
from ...schemas.time import MINUTE_US

_PROOF_TICKS = 15  # so many later ticks prove that a series has no earlier one to come. Fewer might all be wrong
_MAX_AHEAD_US = 5 * MINUTE_US  # a tick that is further ahead of its record's timestamp proves nothing
_MESSAGES_PER_GUESS = 64
_LONG_QUEUE_TICKS = 100
_DOMINANT_SHARE = 0.9
_NONE = -1

# What is known of the message at the front of a partition, from best to worst.
_PROVEN = 0  # every open partition has shown later ticks of its series
_LIKELY = 1  # those that have not were never seen to carry the series
_AT_RISK = 2  # one that carries the series may have an earlier tick, not yet read
_BLOCKED = 3  # another partition's buffer has an earlier tick
_EMPTY = 4


class BufferedTicks(NamedTuple):
    """The buffered ticks of all partitions, one partition after another."""

    series_ids: np.ndarray
    time_us: np.ndarray
    written_us: np.ndarray
    """The Kafka timestamps of the ticks' messages."""
    offsets: np.ndarray
    starts: np.ndarray
    """Where each partition's ticks start, and where the last one's end."""
    stops: np.ndarray
    """For each partition, the first tick that may not leave this time."""
    has_more: np.ndarray
    """For each partition, whether it has ticks that are not yet read."""


class _Queues(NamedTuple):
    """The buffered ticks, grouped into a queue for each series and partition. A series' queues are consecutive."""

    ticks: np.ndarray
    """Indexes of all ticks, queue by queue."""
    bounds: np.ndarray
    """Where each queue starts in `ticks`, and where the last one ends."""
    partition: np.ndarray
    """Each queue's partition."""
    first_of_series: np.ndarray
    """The first queue of each series, and then the number of queues."""
    series: np.ndarray
    """Each tick's series, numbered from 0."""
    queue: np.ndarray
    """Each tick's queue."""
    monotone_us: np.ndarray
    """Each tick's time, clipped between its neighbours' if it is out of order in its queue."""


class _MergeState(NamedTuple):
    """How far one merge has come."""

    fronts: np.ndarray
    """For each partition, its first tick that has not left."""
    cursors: np.ndarray
    """For each queue, the place in `_Queues.ticks` of its first tick that has not left."""
    proven_us: np.ndarray
    """For each queue, the time before which its partition has no unread tick of the series."""
    carriers: np.ndarray
    """See `merge_order`."""
    open_partitions: int
    """How many partitions are open."""
    open_bits: int
    """The `_bit` of each of those."""


class _Front(NamedTuple):
    """What is known of the message at the front of a partition."""

    state: int
    end: int
    """The tick after the message's last."""
    tick: int = _NONE
    """If the state is _BLOCKED, the tick that must wait."""
    blocker: int = _NONE
    """The earlier tick that it waits for."""
    risk_bits: int = 0
    """The partitions that may have an earlier tick."""


def merge_order(
    buffered: BufferedTicks, carriers: np.ndarray, read_ahead: int, max_ticks: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the ticks that leave, each series in order of time, and each partition's first tick that stays.

    Where the buffers do not prove which message is next, one leaves only if every open partition has `read_ahead`
    ticks buffered. It stops at the end of a message once `max_ticks` have left. `carriers` is kept between calls: a
    hash table of series, with a bit for each partition that was seen to carry one.
    """
    queues = _make_queues(buffered.series_ids, buffered.time_us, buffered.starts)
    order, fronts = _merge_fronts(buffered, queues, carriers, read_ahead, max_ticks)
    if _is_in_order(queues, buffered.time_us, order):
        return order, fronts
    # Times that are far ahead stay before their series' next tick. Sorted to the end, they would follow each other,
    # which a worker takes as proof that the series' clock has jumped.
    time_us = buffered.time_us[order]
    merged = _make_queues(buffered.series_ids[order], time_us, np.array([0, len(order)]))
    last_ticks = merged.ticks[merged.bounds[1:] - 1]
    is_far_ahead = time_us > merged.monotone_us[last_ticks][merged.queue]
    sort_keys_us = np.where(is_far_ahead, merged.monotone_us, time_us)
    return order[np.argsort(sort_keys_us, kind="stable")], fronts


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
    """Groups ticks by series and partition. `starts` is as in `BufferedTicks`."""
    count = len(series_ids)
    series, series_count = _number_series(series_ids)
    ticks = _sort_by_series(series, series_count)

    bounds = np.empty(count + 1, np.int32)
    partition = np.empty(count, np.int32)
    first_of_series = np.empty(series_count + 1, np.int32)
    queue = np.empty(count, np.int32)
    queue_count = 0
    current_partition = 0
    for place in range(count):
        tick = ticks[place]
        is_new_series = place == 0 or series[tick] != series[ticks[place - 1]]
        if is_new_series:
            first_of_series[series[tick]] = queue_count
            current_partition = 0
        if is_new_series or tick >= starts[current_partition + 1]:
            while tick >= starts[current_partition + 1]:
                current_partition += 1
            bounds[queue_count] = place
            partition[queue_count] = current_partition
            queue_count += 1
        queue[tick] = queue_count - 1
    bounds[queue_count] = count
    first_of_series[series_count] = queue_count

    monotone_us = time_us.copy()
    scratch = np.empty((2, count), np.int32)
    for number in range(queue_count):
        _make_monotone(ticks[bounds[number] : bounds[number + 1]], monotone_us, scratch[0], scratch[1])
    return _Queues(
        ticks, bounds[: queue_count + 1], partition[:queue_count], first_of_series, series, queue, monotone_us
    )


@compiled
def _sort_by_series(series: np.ndarray, series_count: int) -> np.ndarray:
    """Returns the ticks' indexes by series. A counting sort, which keeps the order of partitions and of offsets."""
    places = np.zeros(series_count + 1, np.int32)
    for tick in range(len(series)):
        places[series[tick] + 1] += 1
    for number in range(series_count):
        places[number + 1] += places[number]
    ticks = np.empty(len(series), np.int32)
    for tick in range(len(series)):
        ticks[places[series[tick]]] = tick
        places[series[tick]] += 1
    return ticks


@compiled
def _number_series(series_ids: np.ndarray) -> tuple[np.ndarray, int]:
    """Returns each tick's series, numbered from 0, and the number of series. It hashes each one's first tick."""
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
def _make_monotone(ticks: np.ndarray, time_us: np.ndarray, tails: np.ndarray, previous: np.ndarray) -> None:
    """Keeps the longest subsequence whose times never fall, and clips each other time between its kept neighbours.

    The subsequence is found by patience sorting, for which `tails` and `previous` are scratch space.
    """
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
def _start_merge(buffered: BufferedTicks, queues: _Queues, carriers: np.ndarray) -> _MergeState:
    """Returns the state before any tick has left, and adds the buffered series to `carriers`."""
    open_partitions = 0
    open_bits = 0
    for partition in range(len(buffered.has_more)):
        if buffered.has_more[partition]:
            open_partitions += 1
            open_bits |= _bit(partition)
    proven_us = np.full(len(queues.partition), -FOREVER)
    for queue in range(len(queues.partition)):
        first = queues.bounds[queue]
        carriers[buffered.series_ids[queues.ticks[first]] % len(carriers)] |= _bit(queues.partition[queue])
        for place in range(queues.bounds[queue + 1] - _PROOF_TICKS, first - 1, -1):
            tick = queues.ticks[place]
            if queues.monotone_us[tick] <= buffered.written_us[tick] + _MAX_AHEAD_US:
                proven_us[queue] = queues.monotone_us[tick]
                break
    fronts = buffered.starts[:-1].copy()
    return _MergeState(fronts, queues.bounds.copy(), proven_us, carriers, open_partitions, open_bits)


@compiled
def _merge_fronts(
    buffered: BufferedTicks, queues: _Queues, carriers: np.ndarray, read_ahead: int, max_ticks: int
) -> tuple[np.ndarray, np.ndarray]:
    """Takes messages from the partitions' fronts. Returns their ticks in that order, and the new fronts."""
    merge = _start_merge(buffered, queues, carriers)
    order = np.empty(len(buffered.time_us), np.int64)
    count = 0
    partitions = len(buffered.has_more)
    partition = 0
    waiting = 0  # partitions in a row whose front is not proven
    guessed_state = _PROVEN
    guesses = 0  # messages that may still leave this partition in that state
    while count < min(max_ticks, len(order)):
        front = _inspect_front(buffered, queues, merge, partition)
        if front.state != _EMPTY and merge.fronts[partition] >= buffered.stops[partition]:
            break
        if front.state == _PROVEN or (guesses and front.state <= guessed_state):
            for tick in range(merge.fronts[partition], front.end):
                order[count] = tick
                count += 1
                merge.cursors[queues.queue[tick]] += 1
            merge.fronts[partition] = front.end
            guesses = max(guesses - 1, 0)
            waiting = 0
        elif waiting < partitions - 1:
            guesses = 0
            waiting += 1
            partition = partition + 1 if partition + 1 < partitions else 0
        elif _should_read_more(buffered, merge, read_ahead):
            break
        else:
            partition, guessed_state, guesses = _guess_next(buffered, queues, merge)
    return order[:count], merge.fronts


@inlined
def _bit(partition: int) -> int:
    """Returns a partition's bit in a set of partitions. Beyond 63 they share bits."""
    return 1 << (partition % 63)


@inlined
def _should_read_more(buffered: BufferedTicks, merge: _MergeState, read_ahead: int) -> bool:
    """Whether an open partition has fewer than `read_ahead` ticks left in its buffer."""
    is_short = False
    for partition in range(len(buffered.has_more)):
        remaining = buffered.starts[partition + 1] - merge.fronts[partition]
        is_short |= buffered.has_more[partition] and remaining < read_ahead
    return is_short


@kernel
def _inspect_front(buffered: BufferedTicks, queues: _Queues, merge: _MergeState, partition: int) -> _Front:
    """Classifies the message at the front of a partition by the worst state of its ticks."""
    start = merge.fronts[partition]
    end = start
    while end < buffered.starts[partition + 1] and buffered.offsets[end] == buffered.offsets[start]:
        end += 1
    state = _PROVEN if end > start else _EMPTY
    risk_bits = 0
    for tick in range(start, end):
        time_us = queues.monotone_us[tick]
        series = queues.series[tick]
        proofs = 0
        passed_bits = _bit(partition)
        for queue in range(queues.first_of_series[series], queues.first_of_series[series + 1]):
            other = queues.partition[queue]
            proofs += buffered.has_more[other] and merge.proven_us[queue] >= time_us
            if other != partition and merge.cursors[queue] < queues.bounds[queue + 1]:
                earliest: Any = np.int64(queues.ticks[merge.cursors[queue]])
                if queues.monotone_us[earliest] < time_us:
                    return _Front(_BLOCKED, end, tick, earliest, 0)
                passed_bits |= _bit(other)
        if proofs < merge.open_partitions:
            carrier_bits = merge.carriers[buffered.series_ids[tick] % len(merge.carriers)]
            risk_bits |= carrier_bits & merge.open_bits & ~passed_bits
            state = _AT_RISK if risk_bits else _LIKELY
    return _Front(state, end, _NONE, _NONE, risk_bits)


@kernel
def _guess_next(buffered: BufferedTicks, queues: _Queues, merge: _MergeState) -> tuple[int, int, int]:
    """Returns the partition to take from when no front is proven, the worst state to accept, and how many messages."""
    best = _NONE
    best_state = _EMPTY
    risk_bits = 0
    for partition in range(len(buffered.has_more)):
        front = _inspect_front(buffered, queues, merge, partition)
        risk_bits |= front.risk_bits
        is_tied = front.state == best_state != _EMPTY
        written_us = buffered.written_us[merge.fronts[partition]] if is_tied else 0
        if front.state < best_state or (is_tied and written_us < buffered.written_us[merge.fronts[best]]):
            best = partition
            best_state = front.state
    if best_state == _BLOCKED:
        return _break_cycle(buffered, queues, merge, best), _BLOCKED, 1
    if best_state == _AT_RISK:
        for partition in range(len(buffered.has_more)):
            if risk_bits & _bit(partition) and _is_in_burst(buffered, queues, merge, partition):
                return partition, _BLOCKED, 1
    return best, best_state, _MESSAGES_PER_GUESS


@kernel
def _is_in_burst(buffered: BufferedTicks, queues: _Queues, merge: _MergeState, partition: int) -> bool:
    """Whether other series' ticks may lie behind a buffer that is full of ticks that need not wait."""
    front = _inspect_front(buffered, queues, merge, partition)
    if front.state == _EMPTY:
        return False
    if front.state != _BLOCKED:
        return _dominates_buffer(buffered, queues, merge, queues.queue[merge.fronts[partition]])
    own = queues.queue[front.tick]
    if _dominates_buffer(buffered, queues, merge, queues.queue[front.blocker]):
        return False
    was_written_first = buffered.written_us[front.tick] < buffered.written_us[front.blocker]
    is_long = queues.bounds[own + 1] - merge.cursors[own] >= _LONG_QUEUE_TICKS
    return _dominates_buffer(buffered, queues, merge, own) or (was_written_first and is_long)


@kernel
def _dominates_buffer(buffered: BufferedTicks, queues: _Queues, merge: _MergeState, queue: int) -> bool:
    """Whether this queue has nearly all the ticks that are left in its partition's buffer."""
    partition = queues.partition[queue]
    remaining = buffered.starts[partition + 1] - merge.fronts[partition]
    return queues.bounds[queue + 1] - merge.cursors[queue] >= _DOMINANT_SHARE * remaining


@kernel
def _break_cycle(buffered: BufferedTicks, queues: _Queues, merge: _MergeState, partition: int) -> int:
    """Returns the partition to release, of those that wait for each other in a cycle.

    A cycle arises only if some series' time went back, and the partition to release is the one that waits for that
    series. The signs are a wait for a tick far before the front, a wait for one that was written after it, and times
    nearby that are out of order.
    """
    partitions = len(buffered.has_more)
    best = partition
    best_score = -np.inf
    for step in range(2 * partitions):
        front = _inspect_front(buffered, queues, merge, partition)
        wait_us = float(queues.monotone_us[front.tick] - queues.monotone_us[front.blocker])
        wait_us += _disorder_us(buffered, queues, merge, front.tick)
        wait_us += _disorder_us(buffered, queues, merge, front.blocker)
        score = 2 * wait_us + (buffered.written_us[front.blocker] - buffered.written_us[front.tick])
        if step >= partitions and score > best_score:  # the first steps may only lead into the cycle
            best = partition
            best_score = score
        partition = queues.partition[queues.queue[front.blocker]]
    return best


@kernel
def _disorder_us(buffered: BufferedTicks, queues: _Queues, merge: _MergeState, tick: int) -> int:
    """Returns the most by which any of the next few ticks of this tick's queue is out of order."""
    queue = queues.queue[tick]
    max_us = 0
    for place in range(merge.cursors[queue], min(merge.cursors[queue] + _PROOF_TICKS, queues.bounds[queue + 1])):
        max_us = max(max_us, abs(buffered.time_us[queues.ticks[place]] - queues.monotone_us[queues.ticks[place]]))
    return max_us
