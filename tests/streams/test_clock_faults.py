"""Wrong times of many shapes, and right ticks that only look like them. On a real RocksDB, with no broker."""

import random

import pytest
from streams.harness import NOW_US
from streams.producers import (
    C_BAR,
    DAY,
    HOUR,
    MINUTE,
    PAST_US,
    QUICK,
    SECOND,
    WRONG,
    YEAR,
    assert_bars,
    deliver,
    ending,
    harness_of,
    live_ticks,
    message,
    rejected_values,
    right_ticks,
    send_heartbeats,
)

from tercet.schemas.settings import Layout

HOURLY = Layout(layers="1d,1h,1h")


def right(first, end, step_us=SECOND, start_us=PAST_US):
    """The times and values of the ticks with these numbers."""
    return [(start_us + number * step_us, float(number % 7)) for number in range(first, end)]


def wrong(first, end, off_us, step_us=SECOND, start_us=PAST_US):
    """The same ticks from a clock that is `off_us` ahead."""
    return [(time_us + off_us, WRONG) for time_us, _ in right(first, end, step_us, start_us)]


def messages(ticks):
    return [message("a", *tick) for tick in ticks]


def assert_only_right_ticks(harness, ticks, step_us=C_BAR):
    expected = [(time_us, [value]) for time_us, value in ticks if value < WRONG]
    assert_bars(harness.records("bars"), "a", expected, step_us)


def in_bursts(size, off_us):
    """A history whose middle alternates between `size` wrong ticks and `size` right ones."""
    starts = range(100, 200, 2 * size)
    bursts = (wrong(at, at + size, off_us) + right(at + size, at + 2 * size) for at in starts)
    return right(0, 100) + [tick for burst in bursts for tick in burst] + right(200, 300)


HISTORIES = {
    "in pairs": in_bursts(2, HOUR),
    "in fives": in_bursts(5, DAY),
    "stuck at one time": right(0, 900) + wrong(900, 901, HOUR) * 600 + right(1500, 1700),
    "more wrong ticks than right ones": right(0, 100) + wrong(100, 400, YEAR) + right(100, 300),
    "wrong twice over": (
        right(0, 100) + wrong(100, 130, HOUR) + wrong(130, 160, DAY) + wrong(160, 190, HOUR) + right(190, 300)
    ),
    "further off each time": (
        right(0, 100) + [wrong(100, 101, hours * HOUR)[0] for hours in range(1, 30)] + right(130, 300)
    ),
    "before a silence": right(0, 100) + wrong(100, 120, DAY) + right(30_000, 30_100),
    "the second is ahead": right(0, 1) + wrong(1, 2, 2 * YEAR) + right(2, 100),
    "the second is behind": right(0, 1) + wrong(1, 2, -DAY) + right(2, 100),
    "out of order after a gap": right(0, 100) + [right(9000, 9100)[at] for at in (7, 1, 8, 9, 0, 10, 11, 12, 13)],
}


@pytest.mark.parametrize("batch", [3, 10_000])
@pytest.mark.parametrize("name", HISTORIES)
def test_a_history_keeps_its_right_ticks_and_no_others(tmp_path, name, batch):
    harness = harness_of(tmp_path, QUICK)
    ticks = HISTORIES[name]
    for first in range(0, len(ticks), batch):
        harness.take(*messages(ticks[first : first + batch]))
        harness.restart()
    harness.take(ending("a"))
    assert_only_right_ticks(harness, ticks)


def test_right_ticks_that_run_into_the_wrong_bars_still_undo_them(tmp_path):
    harness = harness_of(tmp_path, HOURLY)
    ticks = right(0, 50, HOUR) + wrong(50, 55, 9 * HOUR, HOUR) + right(55, 90, HOUR)
    harness.take(*messages(ticks), ending("a"))
    assert_only_right_ticks(harness, ticks, HOUR)


def test_the_bars_topic_is_read_once_for_all_of_a_series_rewinds_in_a_fetch(tmp_path):
    harness = harness_of(tmp_path, QUICK)
    ticks = right(0, 1000)
    for at in range(50, 1000, 50):
        ticks[at] = wrong(at, at + 1, MINUTE)[0]
    harness.take(*messages(ticks[:120]))
    harness.take(*messages(ticks[120:]), ending("a"))
    assert_only_right_ticks(harness, ticks)
    assert harness.bar_reads == 2


@pytest.mark.parametrize("first", [0, 100])
def test_timestamps_copied_from_the_ticks_do_not_confirm_a_jump(tmp_path, first):
    harness = harness_of(tmp_path, QUICK)
    start_us = NOW_US - 5 * DAY
    ticks = right(0, 600, start_us=start_us)
    end = 2 * first + 1
    ticks[first:end] = wrong(first, end, DAY, start_us=start_us)
    harness.take(*messages(ticks), ending("a"), written_us=[*(time_us for time_us, _ in ticks), NOW_US])
    assert_only_right_ticks(harness, ticks)


def test_a_gateway_whose_clock_falls_behind_loses_no_tick(tmp_path):
    harness = harness_of(tmp_path, QUICK)
    sent = live_ticks(lambda time_us: time_us - HOUR * (time_us > NOW_US + 50 * SECOND), seconds=500)
    for first in range(0, len(sent), 10):
        batch = sent[first : first + 10]
        written_us = [tick.written_us for tick in batch]
        harness.take(*(message(*tick[1:]) for tick in batch), now_us=batch[-1].time_us, written_us=written_us)
    harness.take(ending("a"))
    assert_bars(harness.records("bars"), "a", right_ticks(sent), C_BAR)


@pytest.mark.parametrize("count", [1, 20])
def test_ticks_that_are_sent_again_are_not_mistaken_for_a_corrected_clock(tmp_path, count):
    harness = harness_of(tmp_path, QUICK)
    sent = live_ticks(lambda time_us: time_us - 40 * SECOND)
    again = [tick._replace(written_us=sent[150].written_us) for tick in sent[105 : 105 + count]]
    deliver(harness, [*sent, *again], random.Random(0))
    assert_bars(harness.records("bars"), "a", right_ticks(sent), C_BAR)
    assert [reason for reason, _ in harness.rejects()] == ["late"] * count


def test_a_slow_series_is_rewound_between_heartbeats(tmp_path):
    """A feed of one tick an hour, which is a month behind."""
    harness = harness_of(tmp_path, HOURLY)
    start_us = NOW_US // HOUR * HOUR - 30 * DAY
    ticks = right(0, 60, HOUR, start_us)
    ticks[30:33] = wrong(30, 33, 5 * DAY, HOUR, start_us)
    for number, tick in enumerate(ticks):
        now_us = NOW_US + number * HOUR
        send_heartbeats(harness, now_us - MINUTE)
        harness.take(message("a", *tick), now_us=now_us)
        send_heartbeats(harness, now_us + 10 * MINUTE)
    harness.take(ending("a"), now_us=now_us)
    assert_only_right_ticks(harness, ticks, HOUR)


def test_files_that_are_each_too_short_to_undo_a_jump_do_so_together(tmp_path):
    harness = harness_of(tmp_path, QUICK)
    harness.take(*messages(right(0, 100) + wrong(100, 120, YEAR)), ending("a"))
    for first in range(120, 150, 5):
        harness.take(*messages(right(first, first + 5)), ending("a"))
    assert_only_right_ticks(harness, right(0, 100) + right(125, 150))
    assert [reason for reason, value in rejected_values(harness) if value is not None] == ["late"] * 5


def test_ticks_that_overlap_a_backfill_are_not_counted_twice(tmp_path):
    harness = harness_of(tmp_path, QUICK)
    history = right(0, 600) + right(9000, 9020)
    source = harness_of(tmp_path / "source", QUICK)
    source.take(*messages(history), ending("a"))
    harness.topics["bars"] += source.topics["bars"]
    harness.rebuild(QUICK)
    harness.take(*messages(history + right(9020, 9100)), ending("a"))
    assert_only_right_ticks(harness, history + right(9020, 9100))
