"""Series that come and go in one partition: what they cost, and deleting and resetting them."""

from dataclasses import replace
from datetime import UTC, datetime

import synthetic
from mined import calls, later, records, wave_library, without_recalibration
from streams.harness import CONFIG, NOW_US, PartitionHarness
from streams.scenario import by_series

from tercet.models.standalone import TaskSetup, build_standalone
from tercet.schemas.control import SeriesChange, series_hash
from tercet.schemas.settings import Layout
from tercet.schemas.time import iso, to_us

TICKS = later(synthetic.waves(2, 200, seed=3))
MESSAGES = [(series.encode(), {"time": iso(to_us(time)), "value": value}) for time, value, series in TICKS.iter_rows()]
PLAIN = replace(CONFIG, layout=Layout(layers=synthetic.LAYERS), lateness_us=0, max_series=10_000)


def change(harness, action, *names):
    hashes = [series_hash(name) for name in names]
    notice = SeriesChange(
        version=1, id=action, action=action, series=hashes, ticks_topic_id="", offsets=[0], time=datetime.now(UTC)
    )
    count = harness.partition.apply_change(notice)
    harness.commit()
    return count


def test_short_lived_names_take_little_room_and_are_rebuilt_only_if_they_return(tmp_path):
    library = without_recalibration(wave_library())
    harness = PartitionHarness(tmp_path, replace(PLAIN, layout=Layout(layers="2m,1m,1m")))
    cache = harness.partition.cache
    flood = [(b"order-%d" % number, value) for number in range(1500) for _, value in MESSAGES[:6:2]]
    for first in range(0, len(flood), 1500):
        harness.take(*flood[first : first + 1500], *MESSAGES[first // 750 :][:2])
        cache.evict(silent_since_us=0, keep=len(cache))
    harness.take(*MESSAGES[6:100:2])
    assert len(cache.keys) <= 2 * cache.max_young + 2
    stored = sum(len(key + value) for key, value in harness.store.scan(b"") if b"/order-" in key)
    assert stored < 1500 * 450
    assert cache.keys_in_use(NOW_US) == {b"s0"}

    harness.partition.discard_windows(library.layout)
    harness.commit()
    harness.task_set = type(harness.task_set).of(library.layout, library)
    harness.restart()
    harness.take(*MESSAGES[7:300:2])
    harness.take(*MESSAGES[301::2])
    assert harness.bar_reads == 1
    found = [each for each in by_series(harness.records("decisions"))["s1"] if each["library"]]
    expected = by_series(records(TICKS, library, app="app"))["s1"]
    assert found == expected[-1 - len(found) : -1]
    assert len(calls(found)) > 10


def test_a_deleted_series_leaves_no_key_and_a_reset_one_voids_its_calls(tmp_path):
    library = wave_library(horizon=3)
    anomalies = {"anomalies": build_standalone("anomalies", TaskSetup(PLAIN.layout))}
    harness = PartitionHarness(tmp_path, PLAIN, library, standalone=anomalies)
    inputs = [{"time": 5, "event": "repair"}, {"time": 5, "known": {"x": 1}}, b"junk"]
    harness.take(*MESSAGES[:200], *((key, each) for key in (b"s0", b"s1") for each in inputs))
    heartbeat = {"time": MESSAGES[204][1]["time"], "heartbeat": True}
    harness.take((b"s0", heartbeat), (b"s1", heartbeat))
    called = {each["id"] for each in calls(harness.records("decisions")) if each["series"] == "s1"}
    still_open = called - {each["id"] for each in harness.records("outcomes")}
    assert still_open

    assert change(harness, "delete", b"s0", b"unknown") == 1
    assert change(harness, "reset", b"s1") == 1
    harness.take((b"s0", heartbeat))  # one that was on its way
    assert not [key for key, value in harness.store.scan(b"") if b"/s0" in key or b"\x02s0" in value]
    assert harness.topics["bars"][-1][1:3] == (b"s0", None)
    assert harness.store.get(b"events/s1")
    assert harness.partition.progress.series == 1

    # Both begin anew, even at earlier times.
    harness.topics.clear()
    harness.take(*MESSAGES)
    expected = by_series(records(TICKS, library, app="app"))
    assert by_series(harness.records("decisions")) == {name: own[:-1] for name, own in expected.items()}
    assert {(each["series"], each["id"]) for each in harness.records("outcomes") if each["void"]} == {
        ("s1", each) for each in still_open
    }
