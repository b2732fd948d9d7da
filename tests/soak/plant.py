"""Sensors that give every task something to find, the faults of their producers, and the libraries mined on them."""

import json
from collections import deque
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cache

import numpy as np
import polars as pl
import synthetic
from loop.test_tasks import TASK_SETTINGS, planted
from streams.producers import DAY, HOUR, SECOND, WRONG, YEAR

from tercet.miner import mine
from tercet.schemas.tasks import OPTIONAL_TASKS
from tercet.schemas.time import END_OF_DATA_US, iso
from tercet.schemas.watches import Watch

STEADY = [f"steady-{number}" for number in range(4)]
"""These meet only faults that must leave no trace in their records."""
TROUBLED = [f"gestört-{number}" for number in range(6)]
VALUES = ["value", "rain", "flow", "hum"]
QUESTIONS = {
    "soon": {"horizon": 1},
    "size": {"outcome": "bands:-3%,3%", "horizon": 4},
    "high": {"outcome": "rises_above:108", "horizon": 3},
}
MINING = {
    "layers": synthetic.LAYERS,
    "channels": "rain,flow,hum",
    "questions": QUESTIONS,
    "episodes": 256,
    "clusters": 2,
    "motifs": 0,
    "event_window": "4m",
    **dict.fromkeys(OPTIONAL_TASKS, True),
    "steps": 3,
    "quantiles": "0.1,0.5,0.9",
    **TASK_SETTINGS,
}
WATCHES = [
    Watch(version=1, name="dip", step="8m", values=[[2], [1], [0], [0], [1], [2]], within=0.5),
    Watch(version=1, name="wet", step="6m", channels=["rain"], values=[[0, 0], [1, 1], [2, 0]], within=0.4),
]
CONTROL = dict(watch.control_record() for watch in WATCHES)

TICKS_PER_BAR = 2
_TICKS_PER_CLOSE = 4
_SETTLING_TICKS = 80  # more than any rule of time needs to see that a clock is right


def ticks_of(name, scenes, seed, start=synthetic.START):
    """A wave, with the covariates of planted scenes and regimes. It ticks 10 and 40 seconds into each minute."""
    closes, _ = planted(scenes, seed, name)
    closes = closes.with_columns(value=synthetic.wave(len(closes), seed, noise=0.1)["value"])
    ticks = closes[np.repeat(np.arange(len(closes)), _TICKS_PER_CLOSE)]
    noise = np.random.default_rng(seed).normal(0, 0.3, len(ticks))
    seconds = pl.duration(seconds=10 + 30 * pl.int_range(pl.len()))
    return ticks.with_columns(pl.col("value") + noise, time=pl.lit(start) + seconds).with_columns(
        pl.col(VALUES).round(3)
    )


@cache
def libraries():
    """One for each question."""
    history = pl.concat(ticks_of(name, 10, seed) for seed, name in enumerate(STEADY + TROUBLED))
    return list(mine(history, **MINING).values())


@dataclass
class Life:
    """A series from its first tick, a delete or a reset, to the next of those."""

    began_with: str
    rows: range
    disturbed_from_us: int = END_OF_DATA_US
    """From then on its records need not be those of a replay of its right ticks."""
    lost: set = field(default_factory=set)
    """The rows that are in no bar."""


class Sensor:
    """One series' producer. Each fault queues the messages that it makes, which are sent before any others."""

    def __init__(self, name, seed, scenes):
        self.name = name
        self.key = name.encode()
        frame = ticks_of(name, scenes, seed, synthetic.START + timedelta(days=30)).drop("state")
        number = pl.int_range(pl.len())
        is_spike = number % 1500 == 700 + seed % 100
        self.frame = frame.with_columns(value=pl.col("value") + is_spike * (40 + number / 100).round())
        self.times_us = self.frame["time"].dt.epoch("us").to_list()
        self.lives = [Life("start", range(0))]
        self.queue = deque()
        self.is_paused = False
        self.refused = []
        """The messages that must each be rejected once, as they are."""
        self._next_row = 0
        self._queue_right(_SETTLING_TICKS)

    def take(self, count):
        """Returns its next messages."""
        self._queue_right(count - len(self.queue))
        return [self.queue.popleft() for _ in range(count)]

    def take_queued(self):
        return self.take(len(self.queue))

    def right_ticks(self, *lives):
        """The frame of the ticks that were sent, or corrected, in these lives."""
        return self.frame[[row for life in lives for row in life.rows if row not in life.lost]]

    def begin_life(self, cause):
        """A delete or a reset drops the open bar."""
        last = self._next_row - 1
        self.lives[-1].lost.update(range(last - last % TICKS_PER_BAR, self._next_row))
        self.lives.append(Life(cause, range(self._next_row, self._next_row)))
        self._queue_right(_SETTLING_TICKS)

    def end(self):
        self._queue_heartbeat(END_OF_DATA_US)

    def wrong_clock(self, rng):
        """Too few ticks to be believed."""
        jump_us = rng.choice([-YEAR, -DAY, DAY, YEAR, 79 * YEAR])
        self.refused += self._queue_wrong_times(rng.choice([1, 2, 5]), jump_us)

    def lasting_wrong_clock(self, rng):
        """Its ticks are counted, and the series is then rewound."""
        self._disturb()
        self._queue_wrong_times(rng.choice([10, 30]), rng.choice([3 * HOUR, DAY]))

    def sensor_outage(self, rng):
        """Its ticks are lost."""
        self.lives[-1].lost.update(self._advance(rng.choice([3, 10, 150])))
        self._queue_right(_SETTLING_TICKS)

    def producer_outage(self, rng):
        """A heartbeat closes its bars, and their other ticks come after all."""
        self._queue_right(rng.randrange(_TICKS_PER_CLOSE))
        self._disturb()
        self._queue_heartbeat(self.times_us[self._next_row] // (120 * SECOND) * 120 * SECOND + 120 * SECOND)
        self._queue_right(_SETTLING_TICKS)

    def bad_values(self, rng):
        """Queues whole bars in another unit, and returns the frame that corrects them."""
        self._queue_right(self._next_row % TICKS_PER_BAR)
        self._disturb()
        rows = self._advance(TICKS_PER_BAR * rng.choice([1, 5, 20]))
        self.queue += (self._message(row, value=1000 * self.frame["value"][row]) for row in rows)
        self._queue_right(rng.randrange(TICKS_PER_BAR, 20))
        return self.frame[rows.start : rows.stop]

    def _disturb(self):
        life = self.lives[-1]
        life.disturbed_from_us = min(life.disturbed_from_us, self.times_us[self._next_row - 1])

    def _advance(self, count):
        rows = range(self._next_row, self._next_row + count)
        assert rows.stop < len(self.frame), f"{self.name} has run out of ticks"
        self._next_row = rows.stop
        self.lives[-1].rows = range(self.lives[-1].rows.start, rows.stop)
        return rows

    def _queue_right(self, count):
        self.queue += map(self._message, self._advance(max(count, 0)))

    def _queue_wrong_times(self, count, jump_us):
        rows = range(self._next_row, self._next_row + count)
        messages = [self._message(row, time=iso(self.times_us[row] + jump_us), value=WRONG + row) for row in rows]
        self.queue += messages
        self._queue_right(_SETTLING_TICKS)
        return messages

    def _queue_heartbeat(self, time_us):
        self.queue.append(json.dumps({"time": iso(time_us), "heartbeat": True}).encode())

    def _message(self, row, **changes):
        tick = {name: self.frame[name][row] for name in VALUES}
        return json.dumps({"time": iso(self.times_us[row])} | tick | changes).encode()
