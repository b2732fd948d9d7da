"""Producers with ordinary faults, and a partition that takes their ticks as time passes."""

import json
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from streams.harness import CONFIG, NOW_US, PartitionHarness

from models import naive_bars
from tercet.schemas.time import END_OF_DATA_US, iso

SECOND = 10**6
MINUTE = 60 * SECOND
HOUR = 3600 * SECOND
DAY = 86_400 * SECOND
YEAR = 365 * 86_400 * SECOND
WRONG = 1000.0
"""Ticks with a wrong time have values from here up."""
FIELDS = ("count", "mean", "open", "high", "low", "close")


class Sent(NamedTuple):
    written_us: int
    series: str
    time_us: int
    value: float


def message(series, time_us, value):
    return series.encode(), {"time": iso(time_us), "value": value}


def ending(series):
    return series.encode(), {"time": iso(END_OF_DATA_US), "heartbeat": True}


def draw_producer(rng, series, is_live, seconds=1800):
    """What one producer sends, and its right ticks. A history is sent all at once."""
    every = rng.choice([1, 2, 5, 10]) * SECOND
    upload = rng.choice([1, 1, 17 * SECOND, MINUTE])
    skew = rng.choice([0, 0, 3, -3, 40, -900]) * SECOND if is_live else -9 * YEAR
    jumps = [HOUR, DAY, YEAR, 5 * YEAR, 72 * YEAR, -HOUR, -YEAR, -NOW_US]
    sent = []
    right = []
    down_until = 0
    wrong_for = 0
    calm = 90
    for now in range(NOW_US, NOW_US + seconds * SECOND, every):
        calm -= 1
        if calm < 0 and rng.random() < 0.03:
            fault = rng.choice(["outage", "silence", "jump", "jump", "retry"])
            calm = 70
            if fault == "outage":
                down_until = now + rng.choice([45, 100, 400]) * SECOND
            elif fault == "retry":
                closed = [tick for tick in sent[-40:] if tick.value < WRONG and tick.time_us < right[-1][0] - MINUTE]
                sent += [tick._replace(written_us=sent[-1].written_us) for tick in closed]
            else:
                wrong_for = rng.choice([1, 2, 3, 20, 100])
                calm += wrong_for
                jump = None if fault == "silence" else rng.choice(jumps)
                copies = rng.choice([1, 1, 2])
        written = max(-(-now // upload) * upload, down_until, sent[-1].written_us if sent else 0) if is_live else NOW_US
        if wrong_for and now < NOW_US + seconds * SECOND - 20 * every:
            wrong_for -= 1
            sent += [Sent(written, series, now + skew + jump, WRONG + rng.random())] * copies if jump else []
        else:
            right.append((now + skew, [rng.random()]))
            sent.append(Sent(written, series, now + skew, right[-1][1][0]))
    return sent, right


def deliver(harness, sent, rng, idle_us=30 * SECOND):
    """In order of writing and in batches of any size, with the heartbeats that fall due, restarts and evictions."""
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
    """Returns how many were due."""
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
    """By series, as rows of `naive_bars.bars`. A later record replaces an earlier one."""
    latest = {(bar["series"], naive_bars.us(bar["time"])): bar for bar in records}
    found = defaultdict(list)
    for (series, start_us), bar in sorted(latest.items()):
        if not bar.get("retracted"):
            found[series].append([start_us, *(bar[field] for field in FIELDS)])
    return found


def assert_bars(records, series, right, step_us):
    found = latest_bars(records)[series]
    expected = naive_bars.bars(right, step_us)
    assert [bar[:2] for bar in found] == [bar[:2] for bar in expected]
    np.testing.assert_allclose(found, expected, rtol=1e-12)


def harness_of(folder, layout, library=None, companions=()):
    return PartitionHarness(folder, replace(CONFIG, layout=layout), library, companions)


def rejected_values(harness):
    return [(reason, json.loads(text).get("value")) for reason, text in harness.rejects()]
