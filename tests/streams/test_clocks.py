"""No right tick is lost to a heartbeat or to a wrong clock. On a real RocksDB, with no broker."""

import random
from itertools import chain, pairwise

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
    draw_producer,
    ending,
    harness_of,
    later_wave,
    latest_bars,
    live_ticks,
    message,
    rejected_values,
    right_ticks,
    send_heartbeats,
)
from streams.scenario import replayed

from tercet.schemas.records import Bar
from tercet.schemas.time import iso, to_us


def check_producers(folder, seed):
    """Delivers four faulty producers' ticks, live for an odd seed, and checks their bars."""
    rng = random.Random(seed)
    drawn = {f"s{number}": draw_producer(rng, f"s{number}", is_live=seed % 2) for number in range(4)}
    harness = harness_of(folder, QUICK)
    deliver(harness, [tick for sent, _ in drawn.values() for tick in sent], rng)
    for series, (_, right) in drawn.items():
        assert_bars(harness.records("bars"), series, right, C_BAR)


@pytest.mark.parametrize("seed", range(12))
def test_every_right_tick_is_in_exactly_one_bar(tmp_path, seed):
    check_producers(tmp_path, seed)


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(12, 600))
def test_every_right_tick_of_many_more_producers_is_in_exactly_one_bar(tmp_path, seed):
    check_producers(tmp_path, seed)


@pytest.mark.parametrize(
    "written_us",
    [
        lambda time_us: NOW_US + 155 * SECOND if 55 <= (time_us - NOW_US) / SECOND < 155 else time_us,
        lambda time_us: time_us + MINUTE - (time_us - NOW_US + 7 * SECOND) % MINUTE,
    ],
    ids=["down for 100 s", "uploads every minute"],
)
def test_ticks_that_come_after_a_heartbeat_are_counted(tmp_path, written_us):
    harness = harness_of(tmp_path, QUICK)
    sent = live_ticks(written_us)
    deliver(harness, sent, random.Random(0))
    assert harness.rejects() == []
    assert_bars(harness.records("bars"), "a", right_ticks(sent), C_BAR)
    assert len(harness.records("bars")) > 20, "no bar was amended"
    times = [record["time"] for record in harness.records("decisions")]
    assert times == sorted(set(times))


def test_heartbeats_learn_to_wait_for_a_producer_that_uploads_in_batches(tmp_path):
    harness = harness_of(tmp_path, QUICK)
    beats = []
    for upload in range(1, 9):
        now_us = NOW_US + upload * 5 * MINUTE + 5 * SECOND
        beats.append(send_heartbeats(harness, now_us))
        times_us = range(now_us - 5 * MINUTE + SECOND, now_us + 1, SECOND)
        harness.take(*(message("a", time_us, 1.0) for time_us in times_us), now_us=now_us, written_us=[now_us] * 300)
    assert beats[1] > 0
    assert beats[4:] == [0] * 4
    assert send_heartbeats(harness, now_us + 7 * MINUTE) > 0


@pytest.mark.parametrize("in_one_batch", [False, True])
def test_files_split_inside_a_bar_match_replay_except_at_early_closes(tmp_path, library, in_one_batch):
    frame, messages = later_wave()
    harness = harness_of(tmp_path, library.layout, library)
    cuts = [0, 700, 703, 851, 1000, 1201, 1204, len(messages)]
    files = [[*messages[first:end], ending("a")] for first, end in pairwise(cuts)]
    for batch in [chain(*files)] if in_one_batch else files:
        harness.take(*batch)
        harness.restart()
    decisions, outcomes = replayed(frame, library)
    assert harness.rejects() == []
    assert [record["id"] for record in harness.records("decisions")] == [record["id"] for record in decisions]
    different = [ours for ours, theirs in zip(harness.records("decisions"), decisions, strict=True) if ours != theirs]
    assert 4 <= len(different) < len(files)
    assert all(record["closed_by_heartbeat"] for record in different)
    # Each call that was published has one outcome, which is about that call.
    calls = {record["id"]: record for record in harness.records("decisions") if record["kind"] != "abstain"}
    assert any(record["id"] in calls for record in different)
    ended = harness.records("outcomes")
    assert [each["id"] for each in ended] == list(calls)[: len(ended)]
    assert len(ended) >= len(calls) - library.question.horizon
    assert all(each["confidence"] == calls[each["id"]]["confidence"] for each in ended)
    early = {record["id"] for record in different}
    assert all(each in outcomes for each in ended if each["id"] not in early and "closed_by_heartbeat" not in each)


def test_a_file_that_is_fed_twice_counts_once(tmp_path):
    harness = harness_of(tmp_path, QUICK)
    right = [(PAST_US + second * SECOND, [1.0]) for second in range(95)]
    for _ in range(2):
        harness.take(*(message("a", time_us, 1.0) for time_us, _ in right), ending("a"))
    assert_bars(harness.records("bars"), "a", right, C_BAR)
    assert [reason for reason, _ in harness.rejects()] == ["late"] * 95


@pytest.mark.parametrize("count", [1, 2, 9, 150])
@pytest.mark.parametrize("jump_us", [DAY, 2 * YEAR, 79 * YEAR, -DAY, -40 * YEAR])
def test_records_after_a_wrong_time_in_a_history_match_replay(tmp_path, library, count, jump_us):
    frame, messages = later_wave()
    at_us = to_us(frame["time"][901])
    wrong = [message("a", at_us + jump_us + 20 * SECOND * number, WRONG) for number in range(count)]
    harness = harness_of(tmp_path, library.layout, library)
    harness.take(*messages[:902], *wrong)
    before = len(harness.records("decisions"))
    harness.restart()
    harness.take(*messages[902:], ending("a"))
    right = [(to_us(time), [value]) for time, value, _ in frame.iter_rows()]
    assert_bars(harness.records("bars"), "a", right, MINUTE)
    assert all(
        Bar.model_validate(bar).model_dump(mode="json", exclude_unset=True) == bar for bar in harness.records("bars")
    )
    decisions, _ = replayed(frame, library)
    after = harness.records("decisions")[before:]
    assert after == decisions[-len(after) :]
    assert len(after) >= sum(record["time"] > iso(at_us) for record in decisions) - 1
    calls = [record["id"] for record in harness.records("decisions") if record["kind"] != "abstain"]
    ended = [record["id"] for record in harness.records("outcomes")]
    assert sorted(ended) == sorted(calls[: len(ended)])
    if abs(jump_us) > 20 * DAY and count < 64:  # they never came near the bars
        assert harness.bar_reads == 0
        assert harness.records("decisions") == decisions
        assert [value for _, value in rejected_values(harness)] == [WRONG] * count


@pytest.mark.parametrize("ahead_us", [45 * SECOND, 3 * MINUTE, HOUR, 72 * YEAR])
@pytest.mark.parametrize("count", [1, 2, 20])
def test_live_ticks_ahead_of_their_timestamps_are_rejected_and_others_kept(tmp_path, ahead_us, count):
    sent = live_ticks(lambda time_us: time_us, seconds=600)
    sent[100 : 100 + count] = [
        tick._replace(time_us=tick.time_us + ahead_us, value=WRONG) for tick in sent[100 : 100 + count]
    ]
    harness = harness_of(tmp_path, QUICK)
    # The worker is a day behind, so only the records' timestamps can tell.
    harness.take(
        *(message(*tick[1:]) for tick in sent),
        ending("a"),
        now_us=NOW_US + DAY,
        written_us=[*(tick.written_us for tick in sent), NOW_US],
    )
    assert_bars(harness.records("bars"), "a", right_ticks(sent), C_BAR)
    assert rejected_values(harness) == [("far_ahead", WRONG)] * count
    assert harness.bar_reads == 0


@pytest.mark.parametrize("ahead_us", [4 * SECOND, 45 * SECOND, 4 * MINUTE])
def test_a_clock_that_ran_a_little_ahead_is_corrected(tmp_path, ahead_us):
    sent = live_ticks(lambda time_us: time_us, seconds=900)
    sent[:400] = [tick._replace(time_us=tick.time_us + ahead_us, value=WRONG) for tick in sent[:400]]
    harness = harness_of(tmp_path, QUICK)
    deliver(harness, sent, random.Random(0))
    assert not [value for _, value in rejected_values(harness) if value]
    clean_from_us = sent[400].time_us + C_BAR
    found = [bar[:2] for bar in latest_bars(harness.records("bars"))["a"] if bar[0] >= clean_from_us]
    assert found == [[start_us, 10] for start_us in range(clean_from_us, sent[-1].time_us, C_BAR)]


@pytest.mark.parametrize("written_us", [0, -1000, NOW_US // 1000, NOW_US + YEAR], ids=str)
def test_an_implausible_kafka_timestamp_is_ignored(tmp_path, written_us):
    harness = harness_of(tmp_path, QUICK)
    sent = live_ticks(lambda _: written_us)
    messages = [*(message(*tick[1:]) for tick in sent), message("a", NOW_US + DAY, WRONG), ending("a")]
    harness.take(*messages, now_us=sent[-1].time_us, written_us=[written_us] * len(messages))
    assert_bars(harness.records("bars"), "a", right_ticks(sent), C_BAR)


def test_a_gateway_whose_own_clock_is_behind_loses_no_tick(tmp_path):
    harness = harness_of(tmp_path, QUICK)
    sent = live_ticks(lambda time_us: time_us - HOUR)
    for tick in sent[:50] + sent[190:]:
        harness.take(message(*tick[1:]), now_us=tick.time_us, written_us=[tick.written_us])
    harness.take(ending("a"))
    assert_bars(harness.records("bars"), "a", right_ticks(sent[:50] + sent[190:]), C_BAR)


def history(first_us, count, value=1.0):
    """Messages of one tick a second."""
    return [message("a", first_us + number * SECOND, value) for number in range(count)]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (
            [*history(PAST_US, 600), *history(PAST_US + 1200 * SECOND, 600), ending("a")],
            history(PAST_US + 600 * SECOND, 600),
        ),
        ([*history(PAST_US, 60), ending("a")], history(PAST_US - YEAR, 600)),
        (history(PAST_US, 200), history(0, 600)),
        ([*history(0, 20), *history(PAST_US, 200)], history(20 * SECOND, 20)),
        ([*history(PAST_US, 200), *history(PAST_US + DAY, 200)], history(PAST_US + 200 * SECOND, 7)),
    ],
    ids=["a file that fills a gap", "an older file", "a clock reset", "a second reset", "a few stragglers"],
)
def test_old_ticks_do_not_undo_right_bars(tmp_path, first, second):
    harness = harness_of(tmp_path, QUICK)
    harness.take(*first)
    harness.take(*second, ending("a"))
    assert [reason for reason, _ in harness.rejects()] == ["late"] * len(second)
    assert sum(bar[1] for bar in latest_bars(harness.records("bars"))["a"]) == sum("value" in tick for _, tick in first)


def test_a_buffer_that_is_sent_after_live_ticks_does_not_undo_them(tmp_path):
    sent = live_ticks(lambda time_us: time_us, seconds=4000)
    buffer = [tick._replace(written_us=sent[3905].written_us) for tick in sent[100:3900]]
    harness = harness_of(tmp_path, QUICK)
    deliver(harness, [*sent[:100], *sent[3900:], *buffer], random.Random(0))
    assert_bars(harness.records("bars"), "a", right_ticks(sent[:100] + sent[3900:]), C_BAR)


@pytest.mark.parametrize(
    "wrong", [history(0, 1, WRONG), history(PAST_US + YEAR, 1, WRONG), history(PAST_US + YEAR, 30, WRONG)]
)
def test_a_series_that_begins_with_a_wrong_time(tmp_path, wrong):
    harness = harness_of(tmp_path, QUICK)
    harness.take(*wrong, *history(PAST_US, 100), ending("a"))
    assert_bars(harness.records("bars"), "a", [(PAST_US + second * SECOND, [1.0]) for second in range(100)], C_BAR)


def test_a_series_whose_ticks_are_rejected_is_listed_until_they_have_stopped(tmp_path):
    harness = harness_of(tmp_path, QUICK)
    harness.take(message("a", NOW_US, 1.0), message("b", NOW_US, 1.0))
    harness.take(*[message("a", NOW_US + DAY, 1.0)] * 3, (b"b", b"junk"), now_us=NOW_US + 1)
    harness.take(message("b", NOW_US + 1, 1.0), now_us=NOW_US + 2)
    harness.restart()
    listed = harness.partition.rejected.current(NOW_US + 14 * MINUTE)
    assert {name: (each.reason, each.total, each.in_a_row) for name, each in listed.items()} == {
        "a": ("far_ahead", 3, 3),
        "b": ("malformed", 1, 0),
    }
    assert harness.partition.rejected.current(NOW_US + 16 * MINUTE) == {}
