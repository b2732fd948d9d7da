import random

import numpy as np
import pytest

from tercet.models.bars import LATE, Resampler, Ticks
from tercet.schemas.settings import Layout
from tercet.streams.ingest.merging import Lane, take_merged
from tercet.streams.ingest.translating import Relayed

SECOND_US, YEAR_US = 10**6, 365 * 86_400 * 10**6


def relayed(partition, messages, first):
    """Each message is a list of (series, time). A tick's key says where it came from."""
    rows = [(offset, time, series) for offset, ticks in enumerate(messages, first) for series, time in ticks]
    offsets, times, series = np.array(rows, np.int64).reshape(-1, 3).T
    return Relayed(offsets, times, series, np.full(len(rows), partition, object), np.zeros(len(rows), object))


def merge(partitions, chance, crash_share=0.0):
    """Fetches runs of random lengths. A crash loses all but the offsets."""
    lanes, out = [Lane(0) for _ in partitions], []
    while any(lane.done_to < len(log) for lane, log in zip(lanes, partitions, strict=True)):
        if chance.random() < crash_share:
            lanes = [Lane(lane.done_to) for lane in lanes]
        for number, (lane, log) in enumerate(zip(lanes, partitions, strict=True)):
            end = min(lane.fetched_to + chance.choice([0, 3, 40, 300]), len(log))
            lane.add(relayed(number, log[lane.fetched_to : end], lane.fetched_to), [], end, end == len(log))
        out.append(take_merged(lanes))
    return Relayed.join(out)


def scattered(messages, chance):
    """Over uneven partitions, in streaks as a sticky partitioner writes them. One stays empty."""
    partitions = [[], [], [], []]
    for first in range(0, len(messages), 7):
        chance.choices(partitions, [6, 3, 1, 0])[0].extend(messages[first : first + 7])
    return partitions


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("size", [1, 4])
def test_every_tick_leaves_once_and_in_order_whatever_is_fetched_or_lost(seed, size):
    chance = random.Random(seed)
    messages = [[(time % 3, time) for time in range(first, first + size)] for first in range(0, 2000, size)]
    assert merge(scattered(messages, chance), chance, crash_share=0.3).time_us.tolist() == list(range(2000))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("error_us", [YEAR_US, -YEAR_US])
def test_wrong_times_make_no_other_tick_late(seed, error_us):
    chance = random.Random(seed)
    is_wrong = [second % 50 == 25 for second in range(3000)]
    messages = [[(0, second * SECOND_US + wrong * error_us)] for second, wrong in enumerate(is_wrong)]
    merged = merge(scattered(messages, chance), chance)
    resampler = Resampler(Layout(layers="1s,1s,1s"), 0)
    resampler.state.reset(0)
    _, verdicts = resampler.fold(Ticks(merged.hashes, merged.time_us, np.ones((len(merged), 1))))
    is_right = abs(merged.time_us) < YEAR_US // 2
    assert (is_right.sum(), (verdicts[is_right] & LATE).sum()) == (is_wrong.count(False), 0)


def test_a_series_whose_clock_is_ahead_keeps_its_order():
    messages = [[(number % 5, number + 100 * (number % 5 == 0))] for number in range(2000)]
    merged = merge([messages, [[(9, number)] for number in range(2000)]], random.Random(0))
    assert merged.time_us[merged.hashes == 0].tolist() == list(range(100, 2100, 5))


def test_a_partition_that_has_more_holds_the_others_back_and_one_at_its_end_does_not():
    ahead, behind = Lane(0), Lane(0)
    ahead.add(relayed(0, [[(0, 100)]], 0), [], 1, True)
    assert not len(take_merged([ahead, behind]))
    behind.is_at_end = True
    assert take_merged([ahead, behind]).time_us.tolist() == [100]
