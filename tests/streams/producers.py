"""Simulated producers with ordinary faults, their delivery to a partition, and checks of the bars that result."""

import json
from collections import defaultdict
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import polars as pl
import synthetic
from streams.harness import CONFIG, NOW_US, PartitionHarness

from models import naive_bars
from tercet.schemas.settings import Layout
from tercet.schemas.time import END_OF_DATA_US, iso, to_us

SECOND = 10**6
MINUTE = 60 * SECOND
HOUR = 3600 * SECOND
DAY = 86_400 * SECOND
YEAR = 365 * 86_400 * SECOND
WRONG = 1000.0
"""Ticks with a wrong time have values from here up."""
QUICK = Layout(layers="2m,1m,10s")
C_BAR = 10 * SECOND
"""The length of a C bar under QUICK."""
PAST_US = NOW_US // DAY * DAY - 9 * YEAR
BAR_FIELDS = ("count", "mean", "open", "high", "low", "close")


class Sent(NamedTuple):
    """A tick, with the time at which it was written to Kafka."""

    written_us: int
    series: str
    time_us: int
    value: float


def message(series, time_us, value):
    """The key and value of one tick."""
    return series.encode(), {"time": iso(time_us), "value": value}


def ending(series):
    """The heartbeat with which `tercet feed` ends a series."""
    return series.encode(), {"time": iso(END_OF_DATA_US), "heartbeat": True}


def live_ticks(written_us, seconds=200):
    """One tick a second from now on. `written_us` is a function from a tick's time to when it is written."""
    times_us = range(NOW_US, NOW_US + seconds * SECOND, SECOND)
    return [Sent(written_us(time_us), "a", time_us, float(time_us % 97)) for time_us in times_us]


def right_ticks(sent):
    """The ticks whose time is right, as `assert_bars` takes them."""
    return [(tick.time_us, [tick.value]) for tick in sent if tick.value < WRONG]


def later_wave(ticks=500):
    """A wave that follows the library's history, with three ticks to a C bar: its frame and its messages."""
    frame = synthetic.wave(ticks, 77, "a").with_columns(pl.col("time") + timedelta(days=30))
    parts = [frame.with_columns(pl.col("time") + timedelta(seconds=20 * n), pl.col("value") + n / 9) for n in range(3)]
    frame = pl.concat(parts).sort("time")
    return frame, [message("a", to_us(time), value) for time, value, _ in frame.iter_rows()]


def draw_producer(rng, series, is_live, seconds=1800):
    """Returns what a producer with random faults sends, and which ticks are right. A history is sent all at once."""
    interval_us = rng.choice([1, 2, 5, 10]) * SECOND
    upload_interval_us = rng.choice([1, 1, 17 * SECOND, MINUTE])
    skew_us = rng.choice([0, 0, 3, -3, 40, -900]) * SECOND if is_live else -9 * YEAR
    jumps_us = [HOUR, DAY, YEAR, 5 * YEAR, 72 * YEAR, -HOUR, -YEAR, -NOW_US]
    end_us = NOW_US + seconds * SECOND
    sent = []
    right = []
    down_until_us = 0
    wrong_ticks_left = 0
    ticks_until_fault = 90
    for now_us in range(NOW_US, end_us, interval_us):
        ticks_until_fault -= 1
        if ticks_until_fault < 0 and rng.random() < 0.03:
            fault = rng.choice(["outage", "silence", "jump", "jump", "retry"])
            ticks_until_fault = 70
            if fault == "outage":
                down_until_us = now_us + rng.choice([45, 100, 400]) * SECOND
            elif fault == "retry":
                closed = [tick for tick in sent[-40:] if tick.value < WRONG and tick.time_us < right[-1][0] - MINUTE]
                sent += [tick._replace(written_us=sent[-1].written_us) for tick in closed]
            else:
                wrong_ticks_left = rng.choice([1, 2, 3, 20, 100])
                ticks_until_fault += wrong_ticks_left
                jump_us = None if fault == "silence" else rng.choice(jumps_us)
                copies = rng.choice([1, 1, 2])

        written_us = NOW_US
        if is_live:
            next_upload_us = -(-now_us // upload_interval_us) * upload_interval_us
            written_us = max(next_upload_us, down_until_us, sent[-1].written_us if sent else 0)
        if wrong_ticks_left and now_us < end_us - 20 * interval_us:
            wrong_ticks_left -= 1
            if jump_us:
                sent += [Sent(written_us, series, now_us + skew_us + jump_us, WRONG + rng.random())] * copies
        else:
            value = rng.random()
            right.append((now_us + skew_us, [value]))
            sent.append(Sent(written_us, series, now_us + skew_us, value))
    return sent, right


def deliver(harness, sent, rng, idle_us=30 * SECOND):
    """Processes ticks in order of writing, in random batches, with heartbeats, restarts and evictions between."""
    waiting = sorted(sent, key=lambda tick: tick.written_us)[::-1]
    while waiting:
        batch = [waiting.pop()]
        size = rng.choice([1, 7, 60, 900])
        while waiting and len(batch) < size and waiting[-1].written_us < batch[0].written_us + 20 * SECOND:
            batch.append(waiting.pop())
        send_heartbeats(harness, batch[0].written_us, idle_us)
        messages = (message(*tick[1:]) for tick in batch)
        harness.take(*messages, now_us=batch[-1].written_us, written_us=[tick.written_us for tick in batch])
        if rng.random() < 0.1:
            harness.restart()
        if rng.random() < 0.1:
            harness.partition.cache.evict(0, keep=1)
    harness.take(*map(ending, {tick.series for tick in sent}), now_us=max(tick.written_us for tick in sent))


def send_heartbeats(harness, now_us, idle_us=30 * SECOND):
    """Sends and processes heartbeats until none is due, and returns how many there were."""
    count = 0
    while True:
        harness.partition.send_heartbeats(now_us - idle_us)
        harness.commit()
        beats = [(key, value) for _, key, value, _ in harness.topics.pop("ticks", [])]
        if not beats:
            return count
        harness.take(*beats, now_us=now_us)
        count += len(beats)


def latest_bars(records):
    """Each series' bars, as rows like those of `naive_bars.bars`. A later record replaces an earlier one."""
    latest = {(bar["series"], naive_bars.us(bar["time"])): bar for bar in records}
    found = defaultdict(list)
    for (series, start_us), bar in sorted(latest.items()):
        if not bar.get("retracted"):
            found[series].append([start_us, *(bar[field] for field in BAR_FIELDS)])
    return found


def assert_bars(records, series, right, step_us):
    """Asserts that a series' latest bars hold exactly these ticks."""
    found = latest_bars(records)[series]
    expected = naive_bars.bars(right, step_us)
    assert [bar[:2] for bar in found] == [bar[:2] for bar in expected]
    np.testing.assert_allclose(found, expected, rtol=1e-12)


def harness_of(folder, layout, library=None, tasks=()):
    """A harness with the usual settings and this layout."""
    return PartitionHarness(folder, replace(CONFIG, layout=layout), library, tasks)


def rejected_values(harness):
    """The reason and the tick's value for each reject."""
    return [(reason, json.loads(text).get("value")) for reason, text in harness.rejects()]
