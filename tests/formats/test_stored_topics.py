"""What released versions left in an app's topics must go on opening. Never write these files again.

`version-1/topics.jsonl` has a state header, the control records and some bars. `version-3/clocks.msgpack` has state of
version 2 and its bars, after 901 right ticks of each series and then: 3 ticks a day ahead (`held`), 30 such ticks
(`jumped`), a heartbeat (`closed early`) or a late tick (`rejected`).
"""

import json
from math import nan
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
import pytest
from streams.producers import MINUTE, assert_bars, ending, harness_of, message
from streams.test_clocks import later_wave, replayed

from tercet.schemas.library import Library
from tercet.schemas.settings import Layout
from tercet.schemas.time import to_us
from tercet.streams.bars_topic import BarArchive
from tercet.streams.registry import LibraryRegistry
from tercet.streams.worker.state_format import StateHeader

HERE = Path(__file__).parent
LAYOUT = Layout(layers="4m,2m,1m", channels="temp,rain:sum", timezone="Europe/Paris")
CUT = 901


def stored(topic):
    records = map(json.loads, (HERE / "version-1/topics.jsonl").read_text().splitlines())
    return [(each["key"].encode(), each["value"].encode()) for each in records if each["topic"] == topic]


def test_the_state_header():
    header = StateHeader.read(*stored("state")[0], "app.state")
    assert (header.layout, header.partitions, header.ticks_topic_id) == (LAYOUT, 4, "kq3RkVxQTeiJb1Xk0m8Z2w")


def test_the_control_records():
    shelf = LibraryRegistry()
    path = HERE / "version-1/library.tercet"
    library = Library.load(path)
    for key, value in [(f"chunk/{library.id}/0".encode(), path.read_bytes()), *stored("libraries")]:
        shelf.add(key, value)
    assert [(each.id, each.serves, each.held) for each in shelf.manifests()] == [(library.id, "*", True)]
    assert shelf.get(library.id).to_bytes() == library.to_bytes()
    assert (shelf.miner.interval_s, shelf.miner.result, shelf.backfill_token) == (3600, "Published.", "0f3c")


def test_the_bars_and_events():
    archive = BarArchive(LAYOUT)
    archive.add(value for _, value in stored("bars"))
    bars = archive.bars()
    assert (archive.names, archive.events) == (["a", "é"], {("*", "holiday", 0)})
    assert (bars.series.tolist(), bars.end_us.tolist()) == ([0, 0, 1], [MINUTE, 2 * MINUTE, MINUTE])
    expected = [[2, 1.5, 1, 2, 1, 2, 7.25, 0.5], [0, *[nan] * 5, 8, nan], [1, *[-3] * 5, nan, nan]]
    np.testing.assert_array_equal(bars.values, expected)


@pytest.mark.parametrize("series", ["held", "jumped", "closed early", "rejected"])
def test_state_of_version_2_carries_on(tmp_path, series):
    library = Library.load(HERE / "version-1/library.tercet")
    frame = later_wave()[0]
    saved = msgspec.msgpack.decode((HERE / "version-3/clocks.msgpack").read_bytes())
    bench = harness_of(tmp_path, library.layout, library)
    bench.store.apply(saved["state"], 1)
    bench.topics["bars"] += saved["bars"]
    bench.restart()
    assert list(bench.partition.rejected.current(0)) == ["rejected"]
    right = [(to_us(time), [value]) for time, value, _ in frame.iter_rows()]
    bench.take(*(message(series, time_us, value) for time_us, (value,) in right[CUT:]), ending(series))
    assert_bars(bench.records("bars"), series, right, MINUTE)
    expected = replayed(frame.with_columns(series=pl.lit(series)), library)[0]
    assert bench.records("decisions")[-99:] == expected[-99:]
    assert len(bench.records("decisions")) == (99 if series in ("jumped", "closed early") else 101)
