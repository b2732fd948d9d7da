"""How a partition routes, rejects and stores ticks. On a real RocksDB, with no broker."""

import json
import random
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from streams.harness import CONFIG, NOW_US, PartitionHarness
from streams.scenario import by_series
from streams.test_decoding import messages_of

from tercet.models.events import MAX_NAMES, MAX_TIMES
from tercet.models.task_set import LibraryRouter
from tercet.schemas.records import Bar, Event
from tercet.schemas.ticks import MAX_REJECT_BYTES
from tercet.schemas.time import HOUR_US, WEEK_US
from tercet.streams.kafka.fetch import FetchResult
from tercet.streams.kafka.produce import home_partition
from tercet.streams.worker import partition


def key_on(number, partitions=3):
    """A key whose series belongs to this partition."""
    keys = (b"s%d" % suffix for suffix in count())
    return next(key for key in keys if home_partition(key, partitions) == number)


HOME = key_on(0)
AWAY = key_on(2)


def tick(second, **fields):
    return {"time": second, "value": 1} | fields


def test_batches_arrays_restarts_and_evictions_change_nothing(tmp_path, scenario):
    config = replace(CONFIG, layout=scenario.library.layout)
    rng = random.Random(0)
    whole = PartitionHarness(tmp_path / "whole", config, scenario.library)
    pieces = PartitionHarness(tmp_path / "pieces", config, scenario.library)
    whole.take(*scenario.messages)
    waiting = scenario.messages[::-1]
    while waiting:
        batch = [waiting.pop() for _ in range(min(len(waiting), rng.choice([1, 3, 40])))]
        if all(isinstance(value, dict) for _, value in batch) and rng.random() < 0.5:
            batch = [(None, [value | {"series": key.decode()} for key, value in batch])]
        pieces.take(*batch)
        if rng.random() < 0.3:
            pieces.restart()
        pieces.partition.cache.evict(0, keep=rng.randrange(30))
    for topic in "bars", "decisions":
        assert by_series(pieces.records(topic)) == by_series(whole.records(topic)) != {}
    assert sorted(pieces.rejects()) == sorted(
        (reason, text.encode()) for _, reason, text in scenario.rejects.elements()
    )


def test_a_fetch_from_another_offset_is_ignored(tmp_path):
    harness = PartitionHarness(tmp_path)
    fetched = FetchResult(start=5, end=6, messages=messages_of([b"junk"]), last_stable_offset=6)
    assert not list(harness.partition.process(fetched, LibraryRouter(harness.task_set), NOW_US))
    assert not harness.partition.has_changed


def test_bars_and_events_fit_their_schemas(tmp_path):
    harness = PartitionHarness(tmp_path)
    event = b"a", {"time": 500, "event": "opec"}
    harness.take((b"a", tick(0, temp=3)), (b"a", {"time": 60, "temp": 4}), event, event, (b"a", tick(130)))
    harness.restart()
    harness.take(event)
    announced, full, of_covariates = harness.records("bars")
    assert Event.model_validate(announced).model_dump(mode="json") == announced
    assert Bar.model_validate(full).model_dump(mode="json") == full
    assert full["time"] == "1970-01-01T00:00:00Z"
    assert (full["step"], full["mean"], full["channels"]) == ("1m", 1, {"temp": 3})
    assert Bar.model_validate(of_covariates).count == 0
    assert of_covariates["close"] is None


def test_a_decision_sees_the_events_before_it_in_the_log_and_no_later_ones(tmp_path, monkeypatch):
    harness = PartitionHarness(tmp_path)
    seen = []
    decisions = harness.task_set.decisions
    step = decisions.step

    def spy(batch, state):
        ages_us = [batch.events.since_us(name, ["a"], batch.windows.time_us[:1])[0] for name in ("own", "all")]
        seen.append(np.isfinite(ages_us).tolist())
        return step(batch, state)

    monkeypatch.setattr(decisions, "step", spy)
    own = (b"a", {"time": 5, "event": "own"})
    for_all = (b"*", {"time": 5, "event": "all"})
    harness.take((b"a", tick(0)), (b"a", tick(130)), own, (b"a", tick(250)), for_all)
    harness.restart()
    harness.take((b"a", tick(370)))
    assert seen == [[False, False], [True, False], [True, True]]


def test_an_event_for_every_series_is_copied_once_to_each_other_partition(tmp_path):
    harness = PartitionHarness(tmp_path, replace(CONFIG, partitions=3))
    harness.take((None, {"time": 5, "event": "opec", "series": "*"}))
    assert [number for number, *_ in harness.topics["ticks"]] == [1, 2]
    harness.take(harness.topics["ticks"][0][1:3])
    assert len(harness.topics["ticks"]) == 2


def test_events_have_limits_that_keep_them_within_one_message(tmp_path):
    harness = PartitionHarness(tmp_path)
    names = [f"{number:\x01>256}" for number in range(MAX_NAMES + 1)]
    harness.take(*((b"a", {"time": 0, "event": name}) for name in names))
    assert [reason for reason, _ in harness.rejects()] == ["too_many_events"]
    before = len(harness.store.get(b"events/a"))
    harness.take((b"a", [{"time": 10**11 - second, "event": names[0]} for second in range(1, 2 * MAX_TIMES)]))
    assert before + MAX_NAMES * (len(harness.store.get(b"events/a")) - before) < 1_000_000


def test_ticks_of_other_partitions_are_forwarded_in_order_and_keyed_by_series(tmp_path):
    harness = PartitionHarness(tmp_path, replace(CONFIG, partitions=3))
    ticks = [tick(second, series=AWAY.decode()) for second in range(3)]
    event = {"time": 1, "event": "opec"}
    harness.take((b"x", ticks[0]), (HOME, tick(0)), (b"x", [ticks[1]]), (AWAY, event), (b"x", ticks[2]))
    assert {(number, key) for number, key, *_ in harness.topics["ticks"]} == {(2, AWAY)}
    assert harness.records("ticks") == [ticks[:2], event, ticks[2]]
    assert len(harness.partition.cache) == 1


@pytest.mark.parametrize(
    ("key", "fields", "reason"),
    [
        (None, {"series": "a"}, "unkeyed"),
        (b"x" * 257, {}, "bad_name"),
        (b"a", {"series": "x" * 257}, "bad_name"),
        (b"a", {"series": ""}, "bad_name"),
        (b"\xff", {}, "bad_name"),
        (b"*", {}, "bad_name"),
    ],
    ids=lambda case: str(case)[:20],
)
def test_unusable_keys_and_names_are_rejected(tmp_path, key, fields, reason):
    harness = PartitionHarness(tmp_path, replace(CONFIG, partitions=3))
    text = json.dumps(tick(0, **fields)).encode()
    harness.take((HOME, tick(0)), (key, text), (HOME, tick(70)))
    assert harness.rejects() == [(reason, text)]
    assert dict(harness.topics["rejects"][0][3])["source"] == b"app.ticks/0/1"
    assert len(harness.records("bars")) == 1


def test_with_no_name_the_series_is_default(tmp_path):
    harness = PartitionHarness(tmp_path)
    harness.take((None, tick(0)), (b"default", tick(1)), (b"", tick(2, note=[])), (None, tick(70)))
    assert [(bar["series"], bar["count"]) for bar in harness.records("bars")] == [("default", 3)]


def test_series_past_the_limit_are_rejected_and_known_ones_go_on(tmp_path):
    harness = PartitionHarness(tmp_path, replace(CONFIG, max_series=5000))
    harness.take((b"bad", b"{"), *((b"%d" % number, tick(0)) for number in range(5001)))
    harness.restart()
    harness.take((b"new", tick(0)), (b"4999", tick(70)))
    assert [reason for reason, _ in harness.rejects()] == ["malformed", "too_many_series", "too_many_series"]
    assert [bar["series"] for bar in harness.records("bars")] == ["4999"]


@pytest.mark.parametrize("unload", [PartitionHarness.restart, lambda harness: harness.partition.cache.evict(0, keep=0)])
def test_a_dormant_series_gives_up_its_place_and_keeps_its_state(tmp_path, unload):
    harness = PartitionHarness(tmp_path, replace(CONFIG, max_series=2))
    harness.take((b"dormant", tick(0)), (b"awake", tick(0)))
    unload(harness)
    harness.take((b"awake", tick(1)), (b"early", tick(2)), now_us=NOW_US + WEEK_US - HOUR_US)
    unload(harness)
    harness.take((b"new", tick(0)), (b"one too many", tick(3)), now_us=NOW_US + WEEK_US + 1)
    harness.take((b"dormant", tick(70)), (b"new", tick(70)), now_us=NOW_US + WEEK_US + 2)
    assert harness.rejects() == [("too_many_series", json.dumps(tick(second)).encode()) for second in (2, 3)]
    assert [bar["series"] for bar in harness.records("bars")] == ["dormant", "new"]


def test_a_flood_of_junk_is_processed_a_part_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(partition, "_MAX_SLOW_TICKS", 5)
    harness = PartitionHarness(tmp_path)
    reject_counts = []
    log = [(b"a", [1, tick(60 * minute), 2, 3]) for minute in range(7)]
    while (offset := harness.partition.progress.offset) < len(log):
        harness.take(*log[offset:])
        reject_counts.append(len(harness.rejects()))
    assert reject_counts == [6, 12, 18, 21]
    assert [bar["count"] for bar in harness.records("bars")] == [1] * 5


def test_a_huge_message_is_truncated_in_the_rejects(tmp_path):
    harness = PartitionHarness(tmp_path)
    harness.take((b"a", b"x" * 3_000_000))
    assert harness.rejects() == [("too_large", b"x" * MAX_REJECT_BYTES)]


@pytest.mark.parametrize(
    "unload", [PartitionHarness.restart, lambda harness: harness.partition.cache.evict(NOW_US + 1, keep=9)]
)
def test_an_evicted_series_still_gets_its_heartbeat(tmp_path, unload):
    harness = PartitionHarness(tmp_path)
    harness.take((b"a", tick(0)), (b"a", tick(10)))
    unload(harness)
    harness.partition.send_heartbeats(NOW_US + 54 * 10**6)
    assert len(harness.partition.cache) == 0
    assert not harness.partition.has_changed
    harness.partition.send_heartbeats(NOW_US + 55 * 10**6)
    harness.commit()
    assert harness.records("ticks") == [{"time": "1970-01-01T00:01:00Z", "heartbeat": True}]


def test_a_hole_in_the_log_resets_the_windows_of_cached_and_evicted_series(tmp_path, library):
    harness = PartitionHarness(tmp_path, replace(CONFIG, layout=library.layout), library)
    harness.take(*((key, tick(60 * minute)) for minute in range(200) for key in (b"a", b"b")))
    assert "warming_up" not in {record["reason"] for record in harness.records("decisions")[-2:]}
    harness.partition.cache.evict(0, keep=1)
    harness.partition.skip_to(1000)
    harness.commit()
    for first in 200, 204:
        harness.take(*((key, tick(60 * minute)) for minute in range(first, first + 4) for key in (b"a", b"b")))
        assert {record["reason"] for record in harness.records("decisions")[-4:]} == {"warming_up"}
        harness.restart()
