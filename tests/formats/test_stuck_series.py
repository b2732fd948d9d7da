"""Series that a wrong clock or a heartbeat had left rejecting ticks in state of version 1 recover after an upgrade.

`version-1/stuck.msgpack` has the state and the bars topic that 0.2.0 wrote for 95 right ticks of each series, and then
for what the series' name says. Never rewrite it.
"""

from pathlib import Path

import msgspec
import pytest
from streams.producers import C_BAR, PAST_US, SECOND, assert_bars, ending, harness_of, message

from tercet.schemas.settings import Layout
from tercet.schemas.time import iso

STUCK = ["two in 2099", "sent twice", "many in 2099", "a past year", "a mistyped year", "ended"]
LAYOUT = Layout(layers="2m,1m,10s", points=8)


@pytest.mark.parametrize("series", [*STUCK, "held", "sound"])
def test_the_next_right_ticks_are_counted_and_the_bars_are_clean(tmp_path, series):
    stored = msgspec.msgpack.decode((Path(__file__).with_name("version-1") / "stuck.msgpack").read_bytes())
    harness = harness_of(tmp_path / "upgraded", LAYOUT)
    harness.store.apply(stored["state"], 1)
    harness.topics["bars"] += stored["bars"]
    harness.restart()
    right = [(PAST_US + second * SECOND, [float(second % 7)]) for second in range(1500)]
    messages = [message(series, time_us, value) for time_us, (value,) in right]
    harness.take(*messages[95:700])
    harness.restart()
    harness.take(*messages[700:], ending(series))
    assert_bars(harness.records("bars"), series, right, C_BAR)
    assert "late" not in dict(harness.rejects())
    assert bool(harness.bar_reads) == (series in STUCK)

    # The second B bar has been decided on if the series was stuck. All later ones are as if nothing had happened.
    clean = harness_of(tmp_path / "clean", LAYOUT)
    clean.take(*messages, ending(series))
    first = iso(PAST_US + (180 if series in STUCK else 120) * SECOND)
    assert harness.records("decisions") == [record for record in clean.records("decisions") if record["time"] >= first]
    windows = (each.store.get(b"older/" + series.encode()) for each in (harness, clean))
    assert len(set(windows)) == 1
