"""Known values in a partition: on a real RocksDB, with no broker."""

from dataclasses import replace

import numpy as np
import pytest
from streams.harness import CONFIG, NOW_US, PartitionHarness

from tercet.models.known.log import ALWAYS, KnownLog
from tercet.schemas.settings.layout import MAX_KNOWN_NAMES
from tercet.schemas.ticks import MAX_KNOWN_VALUES
from tercet.schemas.time import HOUR_US, MINUTE_US, SECOND_US
from tercet.streams.bars_topic import BarArchive
from tercet.streams.known_messages import KnownMessage, schedule_messages

NOW = NOW_US // SECOND_US


def stored(harness, series):
    """The times in seconds and the values of `x`, as a worker would load them from its store."""
    log = KnownLog()
    log.load(series, harness.store.get(b"known/" + series.encode()))
    times_us, _, values = log.columns(series, "x")
    return list(zip((times_us // SECOND_US).tolist(), values.tolist(), strict=True))


def ticks(*seconds):
    return [(b"a", {"time": second, "value": 1}) for second in seconds]


def test_a_known_value_moves_no_watermark_and_a_later_one_replaces_it(tmp_path):
    harness = PartitionHarness(tmp_path)
    known = [(b"a", {"time": NOW + 9000, "known": {"x": value}}) for value in (1, "2", 2)]
    harness.take(*ticks(0), *known, *ticks(30, 70))
    assert stored(harness, "a") == [(NOW + 9000, 2)]
    assert not harness.rejects()
    assert [record.get("known") or record["count"] for record in harness.records("bars")] == [{"x": 1}, {"x": 2}, 2]


def test_values_of_every_series_are_copied_once_to_the_other_partitions(tmp_path):
    harness = PartitionHarness(tmp_path, replace(CONFIG, partitions=3))
    harness.take((None, {"time": 60, "series": "*", "known": {"x": 1}, "issued": 0}))
    assert [(number, key) for number, key, _, _ in harness.topics["ticks"]] == [(1, b"*"), (2, b"*")]
    harness.take((b"*", harness.records("ticks")[0] | {"known": {"x": 3}}))
    assert len(harness.topics["ticks"]) == 2
    assert stored(harness, "*") == [(60, 3)]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"known": {}}, "bad_value"),
        ({"known": [1]}, "bad_value"),
        ({"known": {"x": "warm"}}, "bad_value"),
        ({"known": {"x": 1e200}}, "bad_value"),
        ({"known": {f"x{number}": 1 for number in range(MAX_KNOWN_NAMES + 1)}}, "bad_value"),
        ({"known": {"x": 1}, "issued": "noon"}, "bad_time"),
        ({"known": {"x": 1}, "series": ""}, "bad_name"),
        ({"known": {f"y{number}": 1 for number in range(MAX_KNOWN_NAMES)}}, "too_many_known"),
    ],
)
def test_a_bad_message_is_rejected_and_changes_nothing(tmp_path, fields, reason):
    harness = PartitionHarness(tmp_path)
    harness.take((b"a", {"time": 0, "known": {"x": 5}}), (b"a", {"time": 0} | fields))
    assert [found for found, _ in harness.rejects()] == [reason]
    assert stored(harness, "a") == [(0, 5)]


def test_a_tick_may_still_have_other_fields_of_these_names(tmp_path):
    harness = PartitionHarness(tmp_path)
    harness.take((b"a", {"time": 0, "value": 1, "known": [True], "issued": "no"}), *ticks(70))
    assert [bar["count"] for bar in harness.records("bars")] == [1]


@pytest.mark.parametrize("series", ["a", "*"])
def test_mining_sees_a_value_only_from_when_decisions_could(tmp_path, series):
    def known(time, value):
        return series.encode(), {"time": time, "known": {"x": value}}

    harness = PartitionHarness(tmp_path / "busy")
    harness.take(known(600, 1), *ticks(0, 60, 130), known(600, 2), known(NOW + 60, 3))
    idle = PartitionHarness(tmp_path / "idle")  # a partition with no clock has its own copies of `*`
    if series == "*":
        idle.take(known(600, 1), known(600, 2))
    archive = BarArchive(CONFIG.layout)
    archive.add(value for each in (harness, idle) for _, _, value, _ in each.topics["bars"])
    _, issued_us, values = archive.known.log().columns(series, "x")
    assert dict(zip(values, issued_us, strict=True)) == {1: ALWAYS, 2: 2 * MINUTE_US + 1, 3: NOW_US}


def test_the_first_value_of_every_series_is_dated_by_the_series_that_have_closed(tmp_path):
    harness = PartitionHarness(tmp_path)
    harness.take(*ticks(0, 60, 130))
    assert b"clock" not in harness.store.get(b"progress")
    harness.take((b"*", {"time": 60, "known": {"x": 1}}))
    assert harness.records("bars")[-1]["received"] == "1970-01-01T00:02:00.000001Z"


def test_a_rebuild_keeps_the_values_and_adds_those_of_a_backfill(tmp_path):
    harness = PartitionHarness(tmp_path)
    harness.take((b"a", {"time": 600, "known": {"x": 1}}), *ticks(0, 60, 130))
    harness.partition.cache.evict(NOW_US + 1, keep=0)
    backfilled = [("a", 600, 9), ("a", 660, 2), ("b", 0, 3), ("*", 0, 4)]
    records = [
        KnownMessage(series, second * SECOND_US, {"x": value}).for_bars() for series, second, value in backfilled
    ]
    harness.rebuild(CONFIG.layout, *records)
    assert [stored(harness, series) for series in "ab*"] == [[(600, 1), (660, 2)], [(0, 3)], [(0, 4)]]


@pytest.mark.parametrize("issues", [0, 48])
def test_a_feed_sends_each_value_in_time_and_leaves_a_worker_room(issues):
    log = KnownLog()
    hours = np.arange(1000 if issues else 40_000)
    for ahead in range(issues or 1):
        log.add_many("a", "x", hours * HOUR_US, hours * 1.0, (hours - ahead) * HOUR_US if issues else None)
    due_us, messages = zip(*schedule_messages(log, HOUR_US), strict=True)
    _, times_us, _, issued_us = map(np.array, zip(*messages, strict=True))
    assert len(messages) == len(log)
    assert (due_us <= np.maximum(issued_us, times_us - 1000 * HOUR_US)).all()
    assert (np.arange(len(times_us)) - np.searchsorted(np.sort(times_us), due_us)).max() < MAX_KNOWN_VALUES / 4
