"""A stream whose every record is known beforehand, and the audit that compares an app's topics with it."""

import json
import random
from collections import Counter, defaultdict
from datetime import timedelta

import polars as pl
import synthetic

from models import naive_bars
from tercet.miner.runner import replay_sources
from tercet.schemas.settings import Options
from tercet.schemas.time import END_OF_DATA_US, iso, to_us


class Scenario:
    """A stream of busy series, sparse series, and ticks that must be rejected.

    A busy series rewrites its state all the time, which would hide a write that was lost. A sparse one does not.
    """

    def __init__(self, library, busy=6, ticks=400, seed=0):
        rng = random.Random(seed)
        self.library = library
        frames = [synthetic.wave(ticks, seed + 50 + number, f"s{number}") for number in range(busy)]
        for number in range(3 * busy):
            rows = sorted(rng.sample(range(ticks), rng.choice([1, 2, 5, ticks // 20])))
            frames.append(synthetic.wave(ticks, number, f"sparse-é{number}")[rows])
        after_mining = pl.col("time") + timedelta(days=30)
        self.frame = pl.concat(frames).with_columns(after_mining).sort("time", maintain_order=True)
        self.messages = []
        self.rejects = Counter()
        self.ticks = defaultdict(list)
        for time, value, series in self.frame.iter_rows():
            self.ticks[series].append((to_us(time), [value]))
            self.messages.append((series.encode(), {"time": iso(to_us(time)), "value": value}))
            if "sparse" not in series and 5 < len(self.ticks[series]) < ticks and rng.random() < 0.03:
                self._add_bad_tick(rng, series, to_us(time))
        self.messages += [(name.encode(), {"time": iso(END_OF_DATA_US), "heartbeat": True}) for name in self.ticks]

    def _add_bad_tick(self, rng, series, time_us):
        reason, time = rng.choice([("late", time_us - 10**9), ("far_ahead", time_us + 10**14), ("bad_time", -1e300)])
        text = json.dumps({"time": time, "value": len(self.messages)})
        self.messages.append((series.encode(), text.encode()))
        self.rejects[series, reason, text] += 1

    def audit(self, app):
        """Asserts that no record of the app is missing, repeated, different or out of order within its series."""
        decisions, outcomes = replayed(self.frame, self.library, app.kafka.app)
        expected = by_series(decisions)
        assert any(record["kind"] != "abstain" for record in expected["s0"]), "the scenario makes no calls"
        assert_same("decisions", by_series(app.read("decisions")), expected)
        assert_same("outcomes", by_series(app.read("outcomes")), by_series(outcomes))

        fields = ("count", "mean", "open", "high", "low", "close")
        found_bars = {
            series: [[naive_bars.us(bar["time"]), *(bar[field] for field in fields)] for bar in bars]
            for series, bars in by_series(app.read("bars")).items()
        }
        expected_bars = {series: naive_bars.bars(ticks, naive_bars.MINUTE) for series, ticks in self.ticks.items()}
        assert_same("bars", found_bars, expected_bars)
        rejects = Counter((reject["key"], reject["reason"], reject["tick"]) for reject in app.read("rejects"))
        assert rejects == self.rejects


def replayed(frame, library, app="app"):
    """The decisions, abstentions included, and the outcomes that `tercet replay` gives for a frame."""
    batches = replay_sources([frame], library, Options({"app": app}), abstentions=True)
    outputs = [batch["decisions"] for batch in batches]
    decisions = [record for output in outputs for record in output.records]
    outcomes = [record for output in outputs for record in output.outcomes]
    return decisions, outcomes


def by_series(records):
    """Groups records by their series, keeping their order."""
    grouped = defaultdict(list)
    for record in records:
        grouped[record["series"]].append(record)
    return grouped


def assert_same(topic, found, expected):
    """Asserts that two results of `by_series` are equal, with a short message if they are not."""
    for series in sorted({*found, *expected}):
        ours = found.get(series, [])
        theirs = expected.get(series, [])
        assert len(ours) == len(theirs), f"{topic} of {series}: {len(ours)} records, not {len(theirs)}"
        for one, other in zip(ours, theirs, strict=True):
            assert one == other, f"{topic} of {series}:\n{one}\n{other}"
