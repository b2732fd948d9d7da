"""What released versions left in an app's topics must keep opening. Never rewrite these files.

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
from streams.producers import MINUTE, assert_bars, ending, harness_of, later_wave, message
from streams.scenario import replayed

from tercet.schemas.control import BACKFILL_KEY, MINER_KEY, Backfill, Manifest, MinerReport
from tercet.schemas.errors import TercetError
from tercet.schemas.library import Library
from tercet.schemas.settings import Layout
from tercet.schemas.time import to_us
from tercet.streams.bars_topic import BarArchive, encode_bars, encode_event
from tercet.streams.registry import LibraryRegistry
from tercet.streams.worker.state_format import STATE_VERSION, PartitionProgress, StateHeader

HERE = Path(__file__).parent
LAYOUT = Layout(layers="4m,2m,1m", channels="temp,rain:sum", timezone="Europe/Paris")
CUT = 901


def stored(topic):
    """The keys and values that `topics.jsonl` has for one topic."""
    records = map(json.loads, (HERE / "version-1/topics.jsonl").read_text().splitlines())
    return [(record["key"].encode(), record["value"].encode()) for record in records if record["topic"] == topic]


def test_the_state_header_is_read_and_written_as_it_is_stored():
    [(key, value)] = stored("state")
    fields = {"layout": LAYOUT, "partitions": 4, "ticks_topic_id": "kq3RkVxQTeiJb1Xk0m8Z2w"}
    assert StateHeader.read(key, value, "app.state") == StateHeader(version=1, **fields)
    # The header itself has not changed since version 1. Only the version of the state behind it has.
    assert json.loads(StateHeader(**fields).model_dump_json()) == json.loads(value) | {"version": STATE_VERSION}


def test_a_partition_that_a_later_release_has_saved_is_refused(tmp_path):
    library = Library.load(HERE / "version-1/library.tercet")
    harness = harness_of(tmp_path, library.layout, library)
    harness.store.apply([PartitionProgress(version=STATE_VERSION + 1, offset=7).to_record()], 1)
    with pytest.raises(TercetError, match=f"later release has written state of version {STATE_VERSION + 1}"):
        harness.restart()


def test_the_control_records_are_read():
    registry = LibraryRegistry()
    path = HERE / "version-1/library.tercet"
    library = Library.load(path)
    for key, value in [(f"chunk/{library.id}/0".encode(), path.read_bytes()), *stored("libraries")]:
        registry.add(key, value)
    assert [(each.id, each.serves, each.held) for each in registry.manifests()] == [(library.id, "*", True)]
    assert registry.get(library.id).to_bytes() == library.to_bytes()
    assert (registry.miner_report.interval_s, registry.miner_report.result, registry.backfill_token) == (
        3600,
        "Published.",
        "0f3c",
    )


def test_the_control_records_are_written_as_they_are_stored():
    records = stored("libraries")
    for model, (_, value) in zip((Manifest, MinerReport, Backfill), records, strict=True):
        assert model.model_validate_json(value).model_dump_json().encode() == value
    manifest = Manifest.model_validate_json(records[0][1])
    assert [key for key, _ in records] == [manifest.key, MINER_KEY, BACKFILL_KEY]
    assert manifest.chunk_keys == [b"chunk/253b0967a69cfd01/0"]


def test_bars_and_events_are_read():
    archive = BarArchive(LAYOUT)
    archive.add(value for _, value in stored("bars"))
    bars = archive.bars()
    assert (archive.names, archive.events) == (["a", "é"], {("*", "holiday", 0)})
    assert (bars.series.tolist(), bars.end_us.tolist()) == ([0, 0, 1], [MINUTE, 2 * MINUTE, MINUTE])
    expected = [[2, 1.5, 1, 2, 1, 2, 7.25, 0.5], [0, *[nan] * 5, 8, nan], [1, *[-3] * 5, nan, nan]]
    np.testing.assert_array_equal(bars.values, expected)


def test_bars_and_events_are_written_as_they_are_stored():
    *bars, event = (value for _, value in stored("bars"))
    archive = BarArchive(LAYOUT)
    archive.add(bars)
    assert sorted(encode_bars(archive.bars(), archive.names, LAYOUT)) == sorted(bars)
    assert encode_event("*", "holiday", 0) == event


@pytest.mark.parametrize("series", ["held", "jumped", "closed early", "rejected"])
def test_a_worker_resumes_from_state_of_version_2(tmp_path, series):
    library = Library.load(HERE / "version-1/library.tercet")
    frame = later_wave()[0]
    saved = msgspec.msgpack.decode((HERE / "version-3/clocks.msgpack").read_bytes())
    harness = harness_of(tmp_path, library.layout, library)
    harness.store.apply(saved["state"], 1)
    harness.topics["bars"] += saved["bars"]
    harness.restart()
    assert list(harness.partition.rejected.current(0)) == ["rejected"]
    right = [(to_us(time), [value]) for time, value, _ in frame.iter_rows()]
    harness.take(*(message(series, time_us, value) for time_us, (value,) in right[CUT:]), ending(series))
    assert_bars(harness.records("bars"), series, right, MINUTE)
    expected = replayed(frame.with_columns(series=pl.lit(series)), library)[0]
    assert harness.records("decisions")[-99:] == expected[-99:]
    assert len(harness.records("decisions")) == (99 if series in ("jumped", "closed early") else 101)
