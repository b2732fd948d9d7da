"""The contract of a task, checked for every row of the table."""

import random
from collections import Counter
from functools import cache

import numpy as np
import polars as pl
import pytest
from loop.test_tasks import future, library, messages
from streams.harness import PartitionHarness
from streams.rig import App
from streams.scenario import assert_same, by_series

from tercet.miner.history import read_history
from tercet.miner.runner import engine_for
from tercet.models.engine_state import EngineState
from tercet.models.standalone import BarInput, TaskSetup, build_standalone, step_final
from tercet.models.task_set import LibraryRouter, TaskSet
from tercet.schemas.settings import Columns, Extras, Options
from tercet.schemas.settings.uses import GROUPS
from tercet.schemas.tasks import OPTIONAL_TASKS, STANDALONE_TASKS, TASKS
from tercet.schemas.watches import Watch
from tercet.streams.registry import publish, read_registry
from tercet.streams.worker import state_format
from tercet.streams.worker.partition import PartitionConfig

every_task = pytest.mark.parametrize("task", TASKS)

WATCHES = [
    Watch(version=1, name="dip", step="1m", values=[[2], [1], [0], [0], [1], [2]], within=0.4, expected_rate=0.01),
    Watch(version=1, name="wet", step="3m", channels=["rain"], values=[[0, 0], [1, 1], [2, 0]], within=0.4, among="a"),
]
CONTROL = dict(watch.control_record() for watch in WATCHES)
"""The records of the libraries topic that the standalone tasks need."""


def ticks_frame():
    """The series that no library knows has a greater spike every 30 ticks, so that there are anomalies."""
    number = pl.int_range(pl.len()).over("series")
    is_spike = (pl.col("series") == "stranger") & (number % 30 == 0)
    return future().with_columns(value=pl.col("value") + is_spike * 3.0 ** (number / 30))


@cache
def standalone_tasks():
    setups = {task: TaskSetup.of(task, library().layout, Options({}), CONTROL) for task in STANDALONE_TASKS}
    return {task: build_standalone(task, setup) for task, setup in setups.items()}


def offline_outputs(app="app", batch_sizes=(), between_batches=lambda engine: None):
    """Every task's outputs on the test's ticks. All but the last few bars come in batches of random sizes."""
    layout = library().layout
    history = read_history([ticks_frame()], layout, Columns(), Extras())
    engine = engine_for(history, layout, app)
    router = LibraryRouter(TaskSet.of(layout, library(), OPTIONAL_TASKS))
    rng = random.Random(0)
    first_end_us = min(history.bars.end_us[rows][-2] for rows in history.rows_by_series())
    last_start = np.searchsorted(history.bars.end_us, first_end_us)
    outputs = []
    start = 0
    while batch_sizes and start < last_start:
        stop = min(start + rng.choice(batch_sizes), last_start)
        outputs.append(
            step_final(standalone_tasks(), BarInput(history.bars[start:stop], engine.names, app), engine.state)
        )
        outputs += engine.run(history.bars[start:stop], router, abstentions=True)
        between_batches(engine)
        start = stop
    outputs += engine.run_standalone(history.bars[start:], standalone_tasks())
    return [*outputs, *engine.run_to_the_end(history.bars[start:], router, abstentions=True)]


def save_and_load(engine):
    """Replaces the engine's state by one that is decoded from its bytes."""
    loaded = EngineState()
    loaded.events = engine.state.events
    for task, state in engine.state.by_task.items():
        for series in filter(state.__contains__, engine.names):
            loaded.by_task[task].load(series, state.save(series))
    engine.state = loaded


def outputs_of(outputs, task):
    return [batch[task] for batch in outputs if task in batch]


def records_of(outputs, task):
    return [record for output in outputs_of(outputs, task) for record in output.records]


def totals_of(outputs, task):
    """The task's skips and measures, each summed over the batches."""
    skipped = Counter()
    measures = Counter()
    for output in outputs_of(outputs, task):
        skipped.update(output.skipped)
        for amounts in (output.measures, *output.measures_by_question.values()):
            measures.update(amounts)
    return skipped, measures


def assert_same_output(found, expected, task):
    assert_same(task, by_series(records_of(found, task)), by_series(records_of(expected, task)))
    outcomes = [[each for output in outputs_of(run, task) for each in output.outcomes] for run in (found, expected)]
    assert by_series(outcomes[0]) == by_series(outcomes[1])
    for found_totals, expected_totals in zip(totals_of(found, task), totals_of(expected, task), strict=True):
        assert found_totals == pytest.approx(expected_totals)


at_once = cache(offline_outputs)


@pytest.fixture(scope="module")
def in_batches():
    return offline_outputs(batch_sizes=[1, 3, 40])


@pytest.fixture(scope="module")
def with_round_trips():
    return offline_outputs(batch_sizes=[1, 3, 40], between_batches=save_and_load)


@pytest.fixture(scope="module")
def restarted_partition(tmp_path_factory):
    """A partition on a real RocksDB that has been restarted, and has evicted its series, at random."""
    config = PartitionConfig("app", library().layout, 0, 1, 100, abstentions=True)
    harness = PartitionHarness(tmp_path_factory.mktemp("state"), config, library(), OPTIONAL_TASKS, standalone_tasks())
    rng = random.Random(0)
    waiting = messages(ticks_frame())[::-1]
    while waiting:
        harness.take(*(waiting.pop() for _ in range(min(len(waiting), rng.choice([1, 3, 40])))))
        if rng.random() < 0.3:
            harness.restart()
        harness.partition.cache.evict(0, keep=rng.randrange(5))
    return harness


@every_task
def test_its_output_fits_its_row_of_the_table(task):
    spec = TASKS[task]
    records = records_of(at_once(), task)
    assert len(records) > 10
    for record in records:
        assert record.keys() <= spec.load("record").model_validate(record).model_fields_set
    skipped, measures = totals_of(at_once(), task)
    assert skipped.keys() <= set(spec.skip_reasons)
    assert measures.keys() <= {measure for counter in spec.counters for measure in counter.measures}
    events = [name for output in outputs_of(at_once(), task) for _, name, _ in output.events]
    assert all(name.startswith(spec.event_prefix) for name in events)


@every_task
def test_batching_changes_nothing(task, in_batches):
    assert len(in_batches) > 10 * len(at_once())
    assert_same_output(in_batches, at_once(), task)


@every_task
def test_its_state_survives_a_round_trip(task, with_round_trips):
    assert_same_output(with_round_trips, at_once(), task)


@every_task
def test_restarts_and_evictions_change_nothing(task, restarted_partition):
    assert_same(task, by_series(restarted_partition.records(task)), by_series(records_of(at_once(), task)))


def test_a_worker_equals_replay_for_every_task_across_a_kill(broker, tmp_path):
    ticks = messages(ticks_frame())
    with App(broker.address, tmp_path) as app:
        publish(app.kafka, library())
        read_registry(app.kafka).write(CONTROL.items())
        app.send(ticks[:700])
        worker = app.worker(*(f"--{task}" for task in OPTIONAL_TASKS | STANDALONE_TASKS))
        app.catch_up()
        app.send(ticks[700:1400])
        worker.kill()
        worker.start()
        app.send(ticks[1400:])
        app.catch_up()
        for task in TASKS:
            assert_same(task, by_series(app.read(task)), by_series(records_of(at_once(app.kafka.app), task)))

        assert worker.metric("tercet_matches_total", watch="dip") > 0
        scored = worker.metric("tercet_forecast_results_total")
        assert scored > 200
        assert worker.metric("tercet_forecast_promised_total") == pytest.approx(0.9 * scored)
        assert worker.metric("tercet_forecast_results_total", result="inside") / scored == pytest.approx(0.9, abs=0.05)
        errors = [worker.metric("tercet_forecast_error_total", member=name) / scored for name in ("ensemble", "last")]
        assert errors == pytest.approx([1, 1], abs=0.2), "on a walk, either is off by a usual move"
        assert worker.metric("tercet_companion_silences_total", topic="forecasts", reason="unknown_series") > 100


def test_no_task_shares_its_state_prefix_with_another_key():
    own = {value for name, value in vars(state_format).items() if name.endswith("_PREFIX") and name != "MONITOR_PREFIX"}
    prefixes = [*own, *state_format.TASK_PREFIXES.values()]
    assert len(set(prefixes)) == len(prefixes)


@every_task
def test_its_settings_have_names_of_their_own(task):
    owners = Counter(name for group in GROUPS for name in group.model_fields)
    names = [name for group in TASKS[task].settings_groups for name in group.model_fields]
    assert [name for name in [task, *names] if owners[name] > 1] == []
