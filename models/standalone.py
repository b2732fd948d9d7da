"""Standalone tasks, which need no library and no fit. The engine runs them on every C bar.

They keep their own history, so no library and no change of the windows disturbs them.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from itertools import pairwise
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from ..schemas.settings import Layout, Options
from ..schemas.tasks import STANDALONE_TASKS
from .bars import Bars
from .bars.grid import bar_around, grid_of
from .bars.tables import FIRST_COVARIATE
from .engine_state import EngineState
from .task import KeyedState, TaskOutput


class TaskSetup(NamedTuple):
    """What a standalone task is built from."""

    layout: Layout
    """That of the app's bars."""
    settings: tuple[Any, ...] = ()
    """One object for each settings group of the task's row."""
    control: Mapping[bytes, bytes] = {}
    """The records of the libraries topic whose keys have the row's `control_prefix`, by the rest of the key."""

    @classmethod
    def of(cls, task: str, layout: Layout, options: Options, records: Mapping[bytes, bytes] = {}) -> Self:
        """Picks a task's own settings, and its own of the libraries topic's `records`."""
        spec = STANDALONE_TASKS[task]
        prefix = spec.control_prefix
        control = {key[len(prefix) :]: value for key, value in records.items() if prefix and key.startswith(prefix)}
        return cls(layout, tuple(map(options.get, spec.settings_groups)), control)


@dataclass(frozen=True)
class BarInput:
    """A batch of C bars and marks. Series are interleaved, and each one's bars are in the order that they closed."""

    bars: Bars
    names: Sequence[str]
    """What `bars.series` indexes."""
    app: str = "tercet"

    def by_series(self) -> Iterator[tuple[str, Bars]]:
        """Each series' name and bars."""
        bars, groups = self.grouped()
        return ((name, bars[first:stop]) for name, first, stop in groups)

    def grouped(self) -> tuple[Bars, list[tuple[str, int, int]]]:
        """The bars sorted by series, and each series' name, first row and stop. It is cheaper than `by_series`."""
        bars = self.bars[np.argsort(self.bars.series, kind="stable")]
        firsts = np.flatnonzero(np.diff(bars.series, prepend=-1))
        spans = zip(bars.series[firsts].tolist(), pairwise([*firsts.tolist(), len(bars)]), strict=True)
        return bars, [(self.names[number], first, stop) for number, (first, stop) in spans]


class StandaloneTask(Protocol):
    """Turns C bars into records. It is built as `Task(setup)`, and holds nothing of any series."""

    lookback: int = 0
    """How many of a series' latest stored bars `catch_up` can use."""

    def step(self, batch: BarInput, state: Any) -> TaskOutput:
        """Processes the bars in order. Each record has an `id`, from `record_id`.

        The output must not depend on how bars are cut into batches, nor on whether the state was saved and loaded.
        After a wrong clock, a series' time goes back. The task must then forget the bars that it has seen since.
        """

    def catch_up(self, batch: BarInput, state: Any) -> None:
        """May learn from each series' latest stored bars, after a backfill. It may have seen some or all of them."""
        return

    def warm_up(self, batch: BarInput) -> None:
        """Has numba compile every kernel that `step` can reach, on a made-up batch."""
        self.step(batch, KeyedState())


class EventsOnly(StandaloneTask):
    """Runs a task for the events that it finds, and drops its records."""

    def __init__(self, task: StandaloneTask) -> None:
        self._task = task
        self.lookback = task.lookback

    def step(self, batch: BarInput, state: Any) -> TaskOutput:
        return TaskOutput(events=self._task.step(batch, state).events)

    def catch_up(self, batch: BarInput, state: Any) -> None:
        self._task.catch_up(batch, state)


def record_id(app: str, series: str, time_us: int, kind: str) -> str:
    """Returns an id on which every worker and offline run agree. `kind` tells apart records of one time."""
    return blake2b(f"{app} {kind} {time_us} {series}".encode(), digest_size=12).hexdigest()


def build_standalone(task: str, setup: TaskSetup) -> StandaloneTask:
    """Returns a task of the table, with its kernels compiled."""
    built: StandaloneTask = STANDALONE_TASKS[task].load("task")(setup)
    start_us, end_us = bar_around(grid_of(setup.layout, setup.layout.layers.finest), 0)
    values = np.ones((1, FIRST_COVARIATE + len(setup.layout.channels)))
    built.warm_up(BarInput(Bars(np.zeros(1, np.int64), np.array([start_us]), np.array([end_us]), values), [""]))
    return built


def step_final(tasks: Mapping[str, StandaloneTask], batch: BarInput, state: EngineState) -> dict[str, TaskOutput]:
    """Runs the tasks on final bars, and leaves out the records that `step_early` has given already."""
    outputs = {name: task.step(batch, state.by_task[name]) for name, task in tasks.items()}
    for output in outputs.values():
        output.records = [record for record in output.records if not state.early_records.has(record)]
        _add_events(output, batch, state)
    return outputs


def step_early(tasks: Mapping[str, StandaloneTask], batch: BarInput, state: EngineState) -> dict[str, TaskOutput]:
    """Runs the tasks on a copy of their state, for bars that a heartbeat has closed and that ticks may yet amend.

    It returns only records. The bars are measured when they are final.
    """
    series = {batch.names[number] for number in batch.bars.series.tolist()}
    outputs = {}
    for name, task in tasks.items():
        original = state.by_task[name]
        copy = type(original)()
        for each in filter(original.__contains__, series):
            copy.load(each, original.save(each))
        output = task.step(batch, copy)
        _add_events(output, batch, state)
        outputs[name] = TaskOutput([record for record in output.records if not state.early_records.has(record)])
    state.early_records.replace([record for output in outputs.values() for record in output.records])
    return outputs


def _add_events(output: TaskOutput, batch: BarInput, state: EngineState) -> None:
    if output.events:
        names = map(batch.names.__getitem__, batch.bars.series[::-1].tolist())
        state.events.add_found(output.events, dict(zip(names, batch.bars.start_us[::-1].tolist(), strict=True)))
