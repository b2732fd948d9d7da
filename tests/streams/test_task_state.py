"""A worker's companions: their kernels, topics and memory, and their state as the windows change under them."""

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
"""Ticks, of three series."""


@pytest.fixture(scope="module")
def replayed():
    return offline(FRAME, "app")


def harness_of(folder, layout=None, with_library=True, lateness_us=0):
    config = PartitionConfig("app", layout or library().layout, lateness_us, 1, 1000, abstentions=True)
    return PartitionHarness(folder, config, *[library(), OPTIONAL_TASKS] * with_library)


def assert_goes_on_like(found, replayed):
    """From its first close. Forecasts learn from each close, so only the members that learn nothing can be alike."""
    since = min(record["time"] for record in found["regimes"])
    assert since == TICKS[CUT][1]["time"]

    def comparable(kind, records):
        later = [record for record in records if record["time"] >= since]
        if kind == "forecasts":
            later = [
                {name: each[name] for name in ("series", "time")} | each["members"] | {"grey": 0} for each in later
            ]
        assert len(later) > 5
        return by_series(later)

    for kind in OPTIONAL_TASKS:
        assert_same(kind, comparable(kind, found[kind]), comparable(kind, replayed[kind]))


def other_library():
    """Every member of the regimes, the other rule, a zone, and windows that made-up bars might not fill."""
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
    for kind in OPTIONAL_TASKS:
        worker.wait_for(lambda kind=kind: worker.metric("tercet_companion_records_total", topic=kind))
    assert "late kernel" not in worker.log
    assert any(path.is_file() for path in tmp_path.glob("kernels/**/*")) == is_cold


def test_a_library_with_companions_takes_over_with_a_full_trail_and_no_switch(empty_app, replayed):
    app = empty_app
    app.send(TICKS[: CUT - 3])
    flags = "--layers", PLAIN["layers"], "--channels", PLAIN["channels"], "--lateness", 0
    worker = app.worker(*flags, faults=["report_kernels"])
    app.send(TICKS[CUT - 3 : CUT])
    app.catch_up()
    assert "late kernel" not in worker.log
    publish(app.kafka, library())
    worker.wait_for(lambda: "deciding with" in worker.log)
    assert "late kernel" in worker.log, "the report sees nothing"
    app.send(TICKS[CUT:])
    app.catch_up()
    assert_goes_on_like({kind: app.read(kind) for kind in OPTIONAL_TASKS}, replayed)


def test_a_companion_that_is_switched_off_gets_no_topic(empty_app, caplog):
    carried = SimpleNamespace(id="one", companions=[("forecasts", 1), ("regimes", 1), ("scenes", None)])
    facts = {}
    app = empty_app.kafka.app
    assert OutputTopics(empty_app.kafka, TaskSwitches(forecasts=False, scenes=True), facts).open_for(carried) == [
        "regimes"
    ]
    assert list(facts) == [f"{app}.regimes"]
    assert not empty_app.cluster.metadata([f"{app}.forecasts"])[0]["partitions"]
    assert "library one has no scenes" in caplog.text


def test_after_a_change_of_layers(tmp_path, replayed):
    harness = harness_of(tmp_path, Layout(layers="3m,1m,1m", channels=PLAIN["channels"]), with_library=False)
    harness.take(*TICKS[:CUT])
    harness.partition.cache.evict(0, keep=1)
    harness.rebuild(library().layout)
    harness.task_set = TaskSet.of(library().layout, library(), OPTIONAL_TASKS)
    harness.restart()
    harness.take(*TICKS[CUT:])
    assert_goes_on_like({kind: harness.records(kind) for kind in OPTIONAL_TASKS}, replayed)


def test_after_a_backfill_of_new_series(tmp_path, replayed):
    elsewhere = harness_of(tmp_path / "a", with_library=False)
    harness = harness_of(tmp_path / "b")
    elsewhere.take(*TICKS[: CUT + 3])
    harness.rebuild(library().layout, *(value for _, _, value, _ in elsewhere.topics["bars"][: CUT - 3]))
    harness.take(*TICKS[CUT - 3 :])
    assert_goes_on_like({kind: harness.records(kind) for kind in OPTIONAL_TASKS}, replayed)


def test_a_rebuild_forgets_nothing_that_was_learnt_and_repeats_nothing(tmp_path, replayed):
    harness = harness_of(tmp_path)
    for first in range(0, len(TICKS), 250):
        harness.take(*TICKS[first : first + 250])
        harness.partition.cache.evict(0, keep=1)
        harness.rebuild(library().layout)
    for kind, expected in replayed.items():
        assert_same(kind, by_series(harness.records(kind)), by_series(expected))


def test_after_a_hole_no_companion_looks_across_it(tmp_path):
    """The bar that was open outlives the hole, so a worker that began with that bar has the same trail."""
    holed = harness_of(tmp_path / "a")
    fresh = harness_of(tmp_path / "b")
    rest = TICKS[CUT + 9 :]
    holed.take(*TICKS[:CUT])
    holed.partition.cache.evict(0, keep=1)
    holed.partition.skip_to(10_000)
    holed.commit()
    holed.topics.clear()
    holed.take(*rest)
    fresh.take(*TICKS[CUT - 3 : CUT], *rest)
    for kind in "regimes", "scenes":
        assert by_series(holed.records(kind)) == by_series(fresh.records(kind)) != {}
    ours, theirs = ([each["members"] | {"grey": 0} for each in one.records("forecasts")] for one in (holed, fresh))
    assert ours == theirs != []


def test_the_memory_limit_counts_what_companions_keep(tmp_path):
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
    before = {kind: len(harness.records(kind)) for kind in replayed}
    harness.restart()
    harness.take(*TICKS[CUT + 1 :])
    assert harness.bar_reads == 1
    for kind, expected in replayed.items():
        found = by_series(harness.records(kind)[before[kind] :])["a"]
        assert len(found) > 3
        assert_same(kind, {"a": found}, {"a": by_series(expected)["a"][-len(found) :]})
