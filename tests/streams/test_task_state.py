"""The optional tasks in a worker: their kernels, topics and memory, and their state when the windows are rebuilt."""

import tracemalloc
from datetime import timedelta
from types import SimpleNamespace

import pytest
from loop.test_tasks import PLAIN, future, history, library, messages, offline
from streams.harness import PartitionHarness
from streams.scenario import assert_same, by_series

from tercet.miner import mine
from tercet.models.forecasts.state import ForecastState
from tercet.models.scenes.linking import UsedSegments
from tercet.models.task_set import TaskSet
from tercet.schemas.settings import Layout, TaskSwitches
from tercet.schemas.tasks import OPTIONAL_TASKS
from tercet.schemas.time import iso, to_us
from tercet.streams.registry import announce_backfill, publish
from tercet.streams.worker.libraries import OutputTopics
from tercet.streams.worker.partition import PartitionConfig

FRAME = future()
TICKS = messages(FRAME)
CUT = 600
"""How many ticks, of three series, come before the change that a test makes."""


@pytest.fixture(scope="module")
def replayed():
    return offline(FRAME, "app")


def harness_of(folder, layout=None, with_library=True, lateness_us=0):
    config = PartitionConfig(
        "app", layout or library().layout, lateness_us, partitions=1, max_series=1000, abstentions=True
    )
    if with_library:
        return PartitionHarness(folder, config, library(), OPTIONAL_TASKS)
    return PartitionHarness(folder, config)


def assert_continues_like_replay(found, replayed):
    """Asserts that the records are replay's, from the first close after CUT.

    Forecasts learn from each close, so only their members that learn nothing are compared.
    """
    since = min(record["time"] for record in found["regimes"])
    assert since == TICKS[CUT][1]["time"]

    def comparable(task, records):
        later = [record for record in records if record["time"] >= since]
        if task == "forecasts":
            later = [
                {name: each[name] for name in ("series", "time")} | each["members"] | {"grey": 0} for each in later
            ]
        assert len(later) > 5
        return by_series(later)

    for task in OPTIONAL_TASKS:
        assert_same(task, comparable(task, found[task]), comparable(task, replayed[task]))


def other_library():
    """It has paths, every regime member, the unanimous rule, a zone, and windows that made-up bars might not fill."""
    return mine(
        history(),
        **PLAIN | {"layers": "4m,2m,1m", "rule": "unanimous", "max_gap": "30s", "timezone": "Europe/Paris"},
        **dict.fromkeys(OPTIONAL_TASKS, True),
        label="state",
        regime_window=15,
        regime_every="30m",
        regime_gaps="join",
        regime_samples=60,
        scene_channels="rain,flow",
        scene_segments="window",
        steps=4,
        gep_runs=2,
        gep_generations=5,
    )


@pytest.mark.parametrize(
    ("mined", "is_cold"),
    [
        (library, False),
        pytest.param(library, True, marks=[pytest.mark.soak, pytest.mark.timeout(900)]),
        pytest.param(other_library, False, marks=pytest.mark.soak),
    ],
)
def test_a_worker_has_every_kernel_before_it_joins_its_group(empty_app, monkeypatch, tmp_path, mined, is_cold):
    """numba takes a signature from its cache at the very call where it would otherwise compile it."""
    app = empty_app
    publish(app.kafka, mined())
    if is_cold:
        monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "kernels"))
    worker = app.worker("--evict-after", "0", faults=["report_kernels"])
    oddities = [(b"*", {"time": 5, "event": "opec"}), (b"a", b"junk"), (b"x", [{"time": 1, "value": 2, "series": "é"}])]
    app.send(TICKS[:CUT] + oddities, lambda *_: 0)
    app.catch_up()
    announce_backfill(app.kafka)
    worker.wait_for(lambda: worker.log.count("has built its windows") == app.partitions)
    for part in TICKS[CUT : CUT + 3], TICKS[CUT + 3 :]:  # arrays of one row can have another signature
        app.send(part)
        app.catch_up()
    for task in OPTIONAL_TASKS:
        worker.wait_for(lambda task=task: worker.metric("tercet_companion_records_total", topic=task))
    assert "late kernel" not in worker.log
    assert any(path.is_file() for path in tmp_path.glob("kernels/**/*")) == is_cold


def test_a_library_with_optional_tasks_starts_with_a_full_lookback_and_no_switch(empty_app, replayed):
    app = empty_app
    app.send(TICKS[: CUT - 3])
    flags = "--layers", PLAIN["layers"], "--channels", PLAIN["channels"], "--lateness", 0
    worker = app.worker(*flags, faults=["report_kernels"])
    app.send(TICKS[CUT - 3 : CUT])
    app.catch_up()
    assert "late kernel" not in worker.log
    publish(app.kafka, library())
    worker.wait_for(lambda: "deciding with" in worker.log)
    assert "late kernel" in worker.log, "report_kernels logs nothing"
    app.send(TICKS[CUT:])
    app.catch_up()
    assert_continues_like_replay({task: app.read(task) for task in OPTIONAL_TASKS}, replayed)


def test_a_task_that_is_switched_off_gets_no_topic(empty_app, caplog):
    stub = SimpleNamespace(id="one", companions=[("forecasts", 1), ("regimes", 1), ("scenes", None)])
    topic_info = {}
    app = empty_app.kafka.app
    output_topics = OutputTopics(empty_app.kafka, TaskSwitches(forecasts=False, scenes=True), topic_info)
    assert output_topics.open_for(stub) == ["regimes"]
    assert list(topic_info) == [f"{app}.regimes"]
    assert not empty_app.cluster.metadata([f"{app}.forecasts"])[0]["partitions"]
    assert "library one has no scenes" in caplog.text


def test_tasks_match_replay_after_a_change_of_layers(tmp_path, replayed):
    harness = harness_of(tmp_path, Layout(layers="3m,1m,1m", channels=PLAIN["channels"]), with_library=False)
    harness.take(*TICKS[:CUT])
    harness.partition.cache.evict(0, keep=1)
    harness.rebuild(library().layout)
    harness.task_set = TaskSet.of(library().layout, library(), OPTIONAL_TASKS)
    harness.restart()
    harness.take(*TICKS[CUT:])
    assert_continues_like_replay({task: harness.records(task) for task in OPTIONAL_TASKS}, replayed)


def test_tasks_match_replay_after_a_backfill_of_new_series(tmp_path, replayed):
    elsewhere = harness_of(tmp_path / "a", with_library=False)
    harness = harness_of(tmp_path / "b")
    elsewhere.take(*TICKS[: CUT + 3])
    harness.rebuild(library().layout, *(value for _, _, value, _ in elsewhere.topics["bars"][: CUT - 3]))
    harness.take(*TICKS[CUT - 3 :])
    assert_continues_like_replay({task: harness.records(task) for task in OPTIONAL_TASKS}, replayed)


def test_a_rebuild_forgets_nothing_that_was_learnt_and_repeats_nothing(tmp_path, replayed):
    harness = harness_of(tmp_path)
    for first in range(0, len(TICKS), 250):
        harness.take(*TICKS[first : first + 250])
        harness.partition.cache.evict(0, keep=1)
        harness.rebuild(library().layout)
    for task, expected in replayed.items():
        assert_same(task, by_series(harness.records(task)), by_series(expected))


def test_no_lookback_spans_a_hole_in_the_log(tmp_path):
    """The bar that was open outlives the hole, so a worker that began with that bar has the same lookback."""
    with_hole = harness_of(tmp_path / "a")
    fresh = harness_of(tmp_path / "b")
    rest = TICKS[CUT + 9 :]
    with_hole.take(*TICKS[:CUT])
    with_hole.partition.cache.evict(0, keep=1)
    with_hole.partition.skip_to(10_000)
    with_hole.commit()
    with_hole.topics.clear()
    with_hole.take(*rest)
    fresh.take(*TICKS[CUT - 3 : CUT], *rest)
    for task in "regimes", "scenes":
        assert by_series(with_hole.records(task)) == by_series(fresh.records(task)) != {}
    ours, theirs = ([each["members"] | {"grey": 0} for each in one.records("forecasts")] for one in (with_hole, fresh))
    assert ours == theirs != []


def test_the_memory_limit_counts_the_state_of_tasks(tmp_path):
    harness = harness_of(tmp_path)
    for part in TICKS[:CUT], TICKS[CUT : CUT + 3]:
        harness.take(*part)
    live = harness.partition.cache
    assert live.memory_bytes > 3 * live.row_bytes + 2 * len(harness.store.get(b"forecasts/a"))
    live.evict(0, keep=0)
    assert live.memory_bytes == 0

    saved = {key: value for key, value in harness.store.scan(b"") if key.endswith(b"/a")}
    copies = [b"%d" % number for number in range(200)]
    harness.store.apply([(key[:-1] + name, value) for key, value in saved.items() for name in copies], 1)
    harness.restart()
    cache = harness.partition.cache
    engine = harness.partition._engine
    for name in copies:  # makes the rows, which are counted exactly
        cache.load(name)
    cache.evict(0, keep=0)
    tracemalloc.start()
    for name in copies:
        cache.load(name)
        engine.state.by_task["forecasts"].open(name.decode(), ForecastState.read)
        engine.state.by_task["scenes"].open(name.decode(), UsedSegments.read)
    allocated, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 0.8 < (cache.memory_bytes - len(cache) * cache.row_bytes) / allocated < 2


@pytest.mark.parametrize("jump", [timedelta(minutes=5), timedelta(days=1)], ids=str)
def test_after_a_rewind_all_tasks_go_on_as_if_the_wrong_ticks_had_never_come(tmp_path, replayed, jump):
    key, tick = TICKS[CUT]
    times = [iso(to_us(FRAME["time"][CUT] + jump + timedelta(minutes=number))) for number in range(3)]
    wrong = [(key, tick | {"time": time, "value": 0.0}) for time in times]
    heartbeat = key, {"time": times[-1], "heartbeat": True}
    harness = harness_of(tmp_path, lateness_us=2_000_000)
    harness.take(*TICKS[: CUT + 1], *wrong, heartbeat)
    before = {task: len(harness.records(task)) for task in replayed}
    harness.restart()
    harness.take(*TICKS[CUT + 1 :])
    assert harness.bar_reads == 1
    for task, expected in replayed.items():
        found = by_series(harness.records(task)[before[task] :])["a"]
        assert len(found) > 3
        assert_same(task, {"a": found}, {"a": by_series(expected)["a"][-len(found) :]})
