"""Alarms in a worker: across restarts, new libraries and heartbeats, and as the gauges show them."""

from dataclasses import replace
from itertools import pairwise

import pytest
import synthetic
from mined import later, records, warning_library, wave_library
from prometheus_client import REGISTRY, CollectorRegistry, Histogram
from streams.harness import CONFIG, NOW_US, PartitionHarness

from tercet.models.task_set import TaskSet
from tercet.schemas.library import Library
from tercet.schemas.time import MINUTE_US
from tercet.streams.worker import metrics

FRAME = later(synthetic.wave(300, seed=1))
TICKS = [(b"default", {"time": time.isoformat(), "value": value}) for time, value in FRAME.iter_rows()]
OPEN = [("default", "default")]


@pytest.fixture
def harness(tmp_path):
    library = warning_library()
    return PartitionHarness(tmp_path, replace(CONFIG, layout=library.layout, lateness_us=0), library)


@pytest.fixture(scope="module")
def minute():
    """The time of an alarm's first warning, which a second follows."""
    decisions = records(FRAME, warning_library())
    return 2 * next(
        index for index, record in enumerate(decisions) if record.get("alarm", record["id"]) != record["id"]
    )


def open_alarms(harness, now_us=NOW_US):
    return list(harness.partition.alarms.current(now_us, step_us=2 * MINUTE_US))


def heartbeat(minute):
    return b"default", {"time": TICKS[minute][1]["time"], "heartbeat": True}


def test_a_worker_that_keeps_restarting_gives_the_alarms_of_a_replay(harness):
    for first in range(0, len(TICKS), 7):
        harness.take(*TICKS[first : first + 7])
        expected = OPEN if "alarm" in harness.records("decisions")[-1] else []
        assert open_alarms(harness) == expected
        harness.restart()
        assert open_alarms(harness) == expected
    assert harness.records("decisions") == records(FRAME, warning_library(), app="app")[:-1]


@pytest.mark.parametrize("asks_the_same", [True, False])
def test_an_alarm_goes_on_under_a_new_library_unless_that_asks_something_else(harness, minute, asks_the_same):
    harness.take(*TICKS[: minute + 1])
    library = warning_library()
    question = library.question.model_copy(update={"horizon": 2 if asks_the_same else 3})
    fields = {name: getattr(library, name) for name in Library.model_fields} | {
        "question": question,
        "mined_from_us": 0,
    }
    harness.task_set = TaskSet.of(library.layout, Library(**fields))
    harness.take(*TICKS[minute + 1 : minute + 3])
    first, second = harness.records("decisions")[-2:]
    assert first["library"] != second["library"]
    assert second["alarm"] == (first if asks_the_same else second)["id"]


def test_an_alarm_ends_under_a_library_that_does_not_warn(harness, minute):
    harness.take(*TICKS[: minute + 1])
    assert open_alarms(harness) == OPEN
    harness.task_set = TaskSet.of(wave_library().layout, wave_library())
    harness.take(*TICKS[minute + 1 : minute + 3])
    assert open_alarms(harness) == []


def test_alarms_follow_what_was_published_when_heartbeats_close_bars_too_soon(harness):
    harness.take(*TICKS[:70])
    for first in range(70, len(TICKS) - 2, 2):
        harness.take(TICKS[first], heartbeat(first + 2))
        if first % 3 == 0:
            harness.restart()
        assert open_alarms(harness) == (OPEN if "alarm" in harness.records("decisions")[-1] else [])
        harness.take(TICKS[first + 1])
    decisions = harness.records("decisions")
    final = records(FRAME, warning_library())
    differences = {("alarm" in early, "alarm" in whole) for early, whole in zip(decisions, final, strict=False)}
    assert len(differences) == 4
    for before, record in pairwise(decisions):
        if "alarm" in record:
            assert record["alarm"] == before.get("alarm", record["id"])


def test_the_alarm_of_a_silent_series_outlasts_its_eviction_and_lapses_after_the_horizon(harness, minute):
    harness.take(*TICKS[: minute + 1])
    harness.partition.cache.evict(silent_since_us=0, keep=0)
    harness.commit()
    assert open_alarms(harness, NOW_US + 7 * MINUTE_US) == OPEN
    assert open_alarms(harness, NOW_US + 8 * MINUTE_US) == []


def test_the_gauge_has_a_cap_and_no_listed_alarm_loses_its_place():
    def is_listed(series):
        return REGISTRY.get_sample_value("tercet_alarm_open", {"question": "jam", "series": series}) == 1

    metrics.set_open_alarms([("jam", 'z"\n')])
    metrics.set_open_alarms([("jam", 'z"\n'), *(("jam", f"s{number:04}") for number in range(1004))])
    assert [is_listed(series) for series in ('z"\n', "s0998", "s0999")] == [True, True, False]
    assert REGISTRY.get_sample_value("tercet_alarms_over_cap") == 5
    metrics.set_open_alarms([])
    assert not is_listed("s0000")
    assert REGISTRY.get_sample_value("tercet_alarms_over_cap") == 0


def test_the_histogram_of_latency_counts_as_prometheus_own_would(monkeypatch):
    monkeypatch.setattr(metrics, "REGISTRY", CollectorRegistry())
    ours = metrics.BatchHistogram("latency", "")
    theirs = Histogram("latency", "", registry=None)
    for value, times in (0.25, 3), (0.0625, 2), (99.0, 1):
        ours.observe(value, times)
        for _ in range(times):
            theirs.observe(value)
    expected = [sample for sample in theirs.collect()[0].samples if sample.name != "latency_created"]
    assert ours.collect()[0].samples == expected
