import random
from collections import defaultdict

import numpy as np
import pytest

from tercet.schemas.time import DAY_US, SECOND_US, YEAR_US
from tercet.streams.ingest import merge as merging
from tercet.streams.ingest.extract import RejectedMessage, RelayedTicks
from tercet.streams.ingest.merge import PartitionMerger

NOW_US = 50 * YEAR_US
ROGUE = 999_999
STAMPS = {
    "when sent": lambda sent_us, time_us, partition: sent_us,
    "by the sensor's clock": lambda sent_us, time_us, partition: time_us,
    "loaded later, a partition at a time": lambda sent_us, time_us, partition: NOW_US + 2 * YEAR_US - partition,
}


@pytest.fixture(autouse=True)
def small_buffers(monkeypatch):
    monkeypatch.setattr(merging, "_RESERVE_TICKS", 0)
    monkeypatch.setattr(merging, "_LEAST_RESERVE_TICKS", 300)


def relayed(messages, first=0, partition=0, stamp=STAMPS["when sent"]):
    """Each message is a list of (series, when it was sent, its time)."""
    rows = [
        (offset, time_us, stamp(sent_us, time_us, partition), series)
        for offset, ticks in enumerate(messages, first)
        for series, sent_us, time_us in ticks
    ]
    texts = np.full(len(rows), b"{}", object)
    return RelayedTicks(*np.array(rows, np.int64).reshape(-1, 4).T, texts, texts)


def merge(partitions, chance, stamp=STAMPS["when sent"], crash_share=0.0):
    """Each series' times as they leave. Fetches runs of random lengths. A crash loses all but the offsets."""
    merger = PartitionMerger([0] * len(partitions))
    out = defaultdict(list)
    while any(lane.done_to < len(log) for lane, log in zip(merger.lanes, partitions, strict=True)):
        if chance.random() < crash_share:
            merger = PartitionMerger([lane.done_to for lane in merger.lanes])
        for number, (lane, log) in enumerate(zip(merger.lanes, partitions, strict=True)):
            lane.is_at_end = False
            if merger.wants_more(lane):
                end = min(lane.fetched_to + chance.choice([0, 3, 40, 300]), len(log))
                lane.add(relayed(log[lane.fetched_to : end], lane.fetched_to, number, stamp), [], end, end == len(log))
        ticks = merger.take(chance.choice([1000, 10**6])).ticks
        for series, time_us in zip(ticks.series_ids.tolist(), ticks.time_us.tolist(), strict=True):
            out[series].append(time_us)
    return out


def scattered(messages, chance, streak=7):
    """Over uneven partitions, in streaks as a sticky partitioner writes them. One stays empty."""
    partitions = [[], [], [], []]
    for first in range(0, len(messages), streak):
        chance.choices(partitions, [6, 3, 1, 0])[0].extend(messages[first : first + streak])
    return partitions


def readings(count, series, chance):
    """One a second, from a random series."""
    times_us = range(NOW_US, NOW_US + count * SECOND_US, SECOND_US)
    return [[(chance.randrange(series), time_us, time_us)] for time_us in times_us]


def as_sent(messages):
    sent = defaultdict(list)
    for ticks in messages:
        for series, _, time_us in ticks:
            sent[series].append(time_us)
    return sent


def assert_others_in_order(out, messages):
    sent = as_sent(messages)
    assert sorted(out.pop(ROGUE)) == sorted(sent.pop(ROGUE))
    assert [series for series in sent if out[series] != sent[series]] == []


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("series", [1, 3, 500])
@pytest.mark.parametrize("size", [1, 4])
def test_every_tick_leaves_once_and_in_order_whatever_is_fetched_or_lost(seed, series, size):
    chance = random.Random(seed)
    ticks = [tick for (tick,) in readings(4000, series, chance)]
    messages = [ticks[first : first + size] for first in range(0, len(ticks), size)]
    newest_first = [message[::-1] for message in messages]
    assert merge(scattered(newest_first, chance), chance, crash_share=0.1) == as_sent(messages)


@pytest.mark.parametrize("stamp", STAMPS)
@pytest.mark.parametrize(
    "seed", [*range(40), *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(40, 1000))]
)
def test_no_series_clock_disturbs_another_series(seed, stamp):
    chance = random.Random(seed)
    error_us = chance.choice([-1, 1]) * chance.choice([DAY_US, 30 * DAY_US, 40 * YEAR_US])
    wrong_time = chance.choice(
        [
            lambda sent_us: sent_us + error_us,
            lambda sent_us: NOW_US + error_us,
            lambda sent_us: sent_us + round(error_us * chance.uniform(-1, 1)),
        ]
    )
    first = chance.choice([0, 700, 1500])
    wrong = range(first, first + chance.choice([1, 10, 200, 5000]))
    share = chance.choice([0.05, 0.5, 0.9])
    messages = readings(3000, chance.choice([1, 2, 20]), chance)
    for at, ((_, sent_us, _),) in enumerate(messages):
        if at == first or chance.random() < share:
            messages[at] = [(ROGUE, sent_us, wrong_time(sent_us) if at in wrong else sent_us)]
    out = merge(scattered(messages, chance, chance.choice([1, 7, 50])), chance, STAMPS[stamp])
    assert_others_in_order(out, messages)


@pytest.mark.parametrize("stamp", STAMPS)
@pytest.mark.parametrize("error_us", [DAY_US, -DAY_US])
@pytest.mark.parametrize("count", [10, 200, 3000])
def test_a_run_of_wrong_times_in_one_partition_holds_nobody_back_however_long(count, error_us, stamp):
    chance = random.Random(count)
    messages = readings(6000, 10, chance)
    for at in range(0, len(messages), 11):
        messages[at] = [(ROGUE, *messages[at][0][1:])]
    partitions = [messages[number::3] for number in range(3)]
    sent_us = partitions[1][500][0][1]
    burst = [[(ROGUE, sent_us, sent_us + error_us + number)] for number in range(count)]
    partitions[1][500:500] = burst
    assert_others_in_order(merge(partitions, chance, STAMPS[stamp]), messages + burst)


@pytest.mark.parametrize("stamp", STAMPS)
def test_series_keep_their_order_although_no_two_agree_on_the_time(stamp):
    chance = random.Random(0)
    skews_us = [chance.randrange(-YEAR_US, YEAR_US) for _ in range(30)]
    messages = [[(series, sent, sent + skews_us[series])] for ((series, sent, _),) in readings(5000, 30, chance)]
    assert merge(scattered(messages, chance), chance, STAMPS[stamp]) == as_sent(messages)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("error_us", [YEAR_US, -YEAR_US])
def test_single_wrong_times_leave_their_own_series_in_order(seed, error_us):
    chance = random.Random(seed)
    messages = readings(3000, 1, chance)
    for at in range(25, len(messages), 50):
        messages[at] = [(0, messages[at][0][1], messages[at][0][2] + error_us)]
    times_us = np.array(merge(scattered(messages, chance), chance)[0])
    is_right = abs(times_us - NOW_US) < YEAR_US // 2
    assert is_right.sum() == 2940
    assert (np.diff(times_us[is_right]) > 0).all()
    if error_us > 0:  # two in a row would bear each other out
        assert (is_right[1:] | is_right[:-1]).mean() > 0.99


def test_series_that_moved_when_partitions_were_added_keep_their_order():
    chance = random.Random(0)
    messages = readings(8000, 12, chance)
    partitions = [[], [], []]
    for at, message in enumerate(messages):
        partitions[message[0][0] % (2 if at < 5000 else 3)].append(message)
    assert merge(partitions, chance) == as_sent(messages)


def test_a_partition_that_has_more_holds_the_others_back_and_one_at_its_end_does_not():
    merger = PartitionMerger([0, 0])
    ahead, behind = merger.lanes
    ahead.add(relayed([[(0, 100, 100)]]), [], 1, True)
    assert not len(merger.take(1000).ticks)
    behind.is_at_end = True
    assert merger.take(1000).ticks.time_us.tolist() == [100]


def test_a_transaction_keeps_to_its_size_and_its_offset_covers_just_what_it_holds():
    merger = PartitionMerger([0])
    (lane,) = merger.lanes
    ticks = relayed([[(0, at, at)] if at % 100 < 50 else [] for at in range(1000)])
    lane.add(
        ticks,
        [RejectedMessage(at, b"", b"x" * 100, "malformed", "") for at in range(1000) if at % 100 >= 50],
        1000,
        True,
    )
    taken = []
    while lane.done_to < 1000:
        merged = merger.take(1000)
        assert 0 < merged.size < 2500
        taken += merged.ticks.offsets.tolist() + [reject.offset for reject in merged.rejects[0]]
        assert sorted(taken) == list(range(lane.done_to))
