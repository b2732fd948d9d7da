"""The relay's merge of partitions keeps each series in order of time, whatever the other series' clocks do."""

import random
from collections import defaultdict

import numpy as np
import pytest

from tercet.schemas.time import DAY_US, SECOND_US, YEAR_US
from tercet.streams.ingest import merge
from tercet.streams.ingest.merge import PartitionMerger
from tercet.streams.ingest.translate import RejectedMessage, RelayedTicks

NOW_US = 50 * YEAR_US
FAULTY_SERIES = 999_999
"""The series whose clock is wrong."""
# The ways in which a message gets its Kafka timestamp.
TIMESTAMPS = {
    "when sent": lambda sent_us, time_us, partition: sent_us,
    "by the sensor's clock": lambda sent_us, time_us, partition: time_us,
    "loaded later, a partition at a time": lambda sent_us, time_us, partition: NOW_US + 2 * YEAR_US - partition,
}


@pytest.fixture(autouse=True)
def small_buffers(monkeypatch):
    monkeypatch.setattr(merge, "_READ_AHEAD_TICKS", 0)
    monkeypatch.setattr(merge, "_MIN_READ_AHEAD_TICKS", 300)


def ticks_of(messages, first=0, partition=0, stamp=TIMESTAMPS["when sent"]):
    """Returns the ticks of these messages. Each is a list of (series, when it was sent, its own time)."""
    rows = [
        (offset, time_us, stamp(sent_us, time_us, partition), series)
        for offset, ticks in enumerate(messages, first)
        for series, sent_us, time_us in ticks
    ]
    texts = np.full(len(rows), b"{}", object)
    return RelayedTicks(*np.array(rows, np.int64).reshape(-1, 4).T, texts, texts)


def run_merger(partitions, rng, stamp=TIMESTAMPS["when sent"], crash_share=0.0):
    """Returns each series' times as they leave. Fetches have random sizes, and a crash loses all but the offsets."""
    merger = PartitionMerger([0] * len(partitions))
    merged = defaultdict(list)
    while any(buffer.commit_offset < len(log) for buffer, log in zip(merger.buffers, partitions, strict=True)):
        if rng.random() < crash_share:
            merger = PartitionMerger([buffer.commit_offset for buffer in merger.buffers])
        for number, (buffer, log) in enumerate(zip(merger.buffers, partitions, strict=True)):
            buffer.is_at_end = False
            if merger.has_room(buffer):
                end = min(buffer.fetch_offset + rng.choice([0, 3, 40, 300]), len(log))
                buffer.add(
                    ticks_of(log[buffer.fetch_offset : end], buffer.fetch_offset, number, stamp),
                    [],
                    end,
                    end == len(log),
                )
        ticks = merger.take(rng.choice([1000, 10**6])).ticks
        for series, time_us in zip(ticks.series_ids.tolist(), ticks.time_us.tolist(), strict=True):
            merged[series].append(time_us)
    return merged


def scatter(messages, rng, streak=7):
    """Spreads messages unevenly over four partitions, in streaks as a sticky partitioner does. One stays empty."""
    partitions = [[], [], [], []]
    for first in range(0, len(messages), streak):
        rng.choices(partitions, [6, 3, 1, 0])[0].extend(messages[first : first + streak])
    return partitions


def readings(count, series, rng):
    """Returns a message for each second, each from a random series."""
    times_us = range(NOW_US, NOW_US + count * SECOND_US, SECOND_US)
    return [[(rng.randrange(series), time_us, time_us)] for time_us in times_us]


def as_sent(messages):
    sent = defaultdict(list)
    for ticks in messages:
        for series, _, time_us in ticks:
            sent[series].append(time_us)
    return sent


def assert_others_in_order(merged, messages):
    sent = as_sent(messages)
    assert sorted(merged.pop(FAULTY_SERIES)) == sorted(sent.pop(FAULTY_SERIES))
    assert [series for series in sent if merged[series] != sent[series]] == []


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("series", [1, 3, 500])
@pytest.mark.parametrize("size", [1, 4])
def test_every_tick_leaves_once_and_in_order_whatever_is_fetched_or_lost(seed, series, size):
    rng = random.Random(seed)
    ticks = [tick for (tick,) in readings(4000, series, rng)]
    messages = [ticks[first : first + size] for first in range(0, len(ticks), size)]
    newest_first = [message[::-1] for message in messages]
    assert run_merger(scatter(newest_first, rng), rng, crash_share=0.1) == as_sent(messages)


@pytest.mark.parametrize("stamp", TIMESTAMPS)
@pytest.mark.parametrize(
    "seed", [*range(40), *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(40, 1000))]
)
def test_no_series_clock_disturbs_another_series(seed, stamp):
    rng = random.Random(seed)
    error_us = rng.choice([-1, 1]) * rng.choice([DAY_US, 30 * DAY_US, 40 * YEAR_US])
    wrong_time = rng.choice(
        [
            lambda sent_us: sent_us + error_us,
            lambda sent_us: NOW_US + error_us,
            lambda sent_us: sent_us + round(error_us * rng.uniform(-1, 1)),
        ]
    )
    first = rng.choice([0, 700, 1500])
    wrong = range(first, first + rng.choice([1, 10, 200, 5000]))
    share = rng.choice([0.05, 0.5, 0.9])
    messages = readings(3000, rng.choice([1, 2, 20]), rng)
    for at, ((_, sent_us, _),) in enumerate(messages):
        if at == first or rng.random() < share:
            messages[at] = [(FAULTY_SERIES, sent_us, wrong_time(sent_us) if at in wrong else sent_us)]
    merged = run_merger(scatter(messages, rng, rng.choice([1, 7, 50])), rng, TIMESTAMPS[stamp])
    assert_others_in_order(merged, messages)


@pytest.mark.parametrize("stamp", TIMESTAMPS)
@pytest.mark.parametrize("error_us", [DAY_US, -DAY_US])
@pytest.mark.parametrize("count", [10, 200, 3000])
def test_a_run_of_wrong_times_in_one_partition_holds_no_other_series_back_however_long(count, error_us, stamp):
    rng = random.Random(count)
    messages = readings(6000, 10, rng)
    for at in range(0, len(messages), 11):
        messages[at] = [(FAULTY_SERIES, *messages[at][0][1:])]
    partitions = [messages[number::3] for number in range(3)]
    sent_us = partitions[1][500][0][1]
    burst = [[(FAULTY_SERIES, sent_us, sent_us + error_us + number)] for number in range(count)]
    partitions[1][500:500] = burst
    assert_others_in_order(run_merger(partitions, rng, TIMESTAMPS[stamp]), messages + burst)


@pytest.mark.parametrize("stamp", TIMESTAMPS)
def test_series_keep_their_order_although_no_two_agree_on_the_time(stamp):
    rng = random.Random(0)
    skews_us = [rng.randrange(-YEAR_US, YEAR_US) for _ in range(30)]
    messages = [[(series, sent, sent + skews_us[series])] for ((series, sent, _),) in readings(5000, 30, rng)]
    assert run_merger(scatter(messages, rng), rng, TIMESTAMPS[stamp]) == as_sent(messages)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("error_us", [YEAR_US, -YEAR_US])
def test_single_wrong_times_leave_their_own_series_in_order(seed, error_us):
    rng = random.Random(seed)
    messages = readings(3000, 1, rng)
    for at in range(25, len(messages), 50):
        messages[at] = [(0, messages[at][0][1], messages[at][0][2] + error_us)]
    times_us = np.array(run_merger(scatter(messages, rng), rng)[0])
    is_right = abs(times_us - NOW_US) < YEAR_US // 2
    assert is_right.sum() == 2940
    assert (np.diff(times_us[is_right]) > 0).all()
    if error_us > 0:  # two in a row would look to a worker like a jump of the clock
        assert (is_right[1:] | is_right[:-1]).mean() > 0.99


def test_series_that_moved_when_partitions_were_added_keep_their_order():
    rng = random.Random(0)
    messages = readings(8000, 12, rng)
    partitions = [[], [], []]
    for at, message in enumerate(messages):
        partitions[message[0][0] % (2 if at < 5000 else 3)].append(message)
    assert run_merger(partitions, rng) == as_sent(messages)


def test_a_partition_that_has_more_holds_the_others_back_and_one_at_its_end_does_not():
    merger = PartitionMerger([0, 0])
    ahead, behind = merger.buffers
    ahead.add(ticks_of([[(0, 100, 100)]]), [], fetch_offset=1, is_at_end=True)
    assert not len(merger.take(1000).ticks)
    behind.is_at_end = True
    assert merger.take(1000).ticks.time_us.tolist() == [100]


def test_a_transaction_keeps_to_its_size_and_its_offset_covers_just_what_it_holds():
    merger = PartitionMerger([0])
    (buffer,) = merger.buffers
    ticks = ticks_of([[(0, at, at)] if at % 100 < 50 else [] for at in range(1000)])
    rejects = [RejectedMessage(at, b"", b"x" * 100, "malformed", "") for at in range(1000) if at % 100 >= 50]
    buffer.add(ticks, rejects, fetch_offset=1000, is_at_end=True)
    taken = []
    while buffer.commit_offset < 1000:
        merged = merger.take(1000)
        assert 0 < merged.size_bytes < 2500
        taken += merged.ticks.offsets.tolist() + [reject.offset for reject in merged.rejects[0]]
        assert sorted(taken) == list(range(buffer.commit_offset))
