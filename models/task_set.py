"""The tasks of one library, and the routing of series among several libraries."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Self, cast

import numpy as np

from ..schemas.errors import TercetError
from ..schemas.library import Library, TaskModels
from ..schemas.settings import Layout
from ..schemas.tasks import DECISIONS, OPTIONAL_TASKS
from .bars import Bars
from .bars.tables import FIRST_COVARIATE
from .bars.windows import WindowBatch, WindowStore
from .decisions.task import DecisionTask
from .engine_state import EngineState
from .task import Task, TaskInput, TaskOutput

Outputs = dict[str, TaskOutput]
"""What the tasks make of one batch, by task."""

_MOST_ROUTES = 1 << 18


class TaskSet:
    """Tasks that run in order on the same closes. Each sees the events of those before it."""

    def __init__(
        self, layout: Layout, tasks: Mapping[str, Task], library: Library | None = None, hidden: Collection[str] = ()
    ) -> None:
        """The `hidden` tasks run only for their events, and their output is dropped."""
        self.layout = layout
        self.tasks = tasks
        self.library = library
        self.serves = library.policy.serves if library else "*"
        self.lookback = max(task.lookback for task in tasks.values())
        self.lags_us = np.concatenate([task.lags_us for task in tasks.values()])
        self._lag_columns = _adjacent_slices([len(task.lags_us) for task in tasks.values()])
        self._hidden = hidden

    @classmethod
    def of(
        cls,
        layout: Layout,
        library: Library | None = None,
        wanted: Collection[str] = (),
        thresholds: list[float] | None = None,
    ) -> Self:
        """A library's decisions, its `wanted` optional tasks, and those whose events its decisions use.

        `thresholds` replace the library's least confidence for each outcome.
        """
        optional = build_tasks(library.companions, layout, {*wanted, *tasks_with_events(library)}) if library else {}
        tasks = optional | {DECISIONS: DecisionTask(library, layout, thresholds)}
        return cls(layout, tasks, library, hidden=optional.keys() - wanted)

    @property
    def decisions(self) -> DecisionTask:
        return cast(DecisionTask, self.tasks[DECISIONS])

    def step(self, windows: WindowBatch, series: list[str], state: EngineState, app: str, abstentions: bool) -> Outputs:
        """Runs each task on these closes, whose series are named row by row."""
        outputs = {}
        for name, batch in self._batches(TaskInput(series, windows, state.events, app, abstentions)):
            output = self.tasks[name].step(batch, state.by_task[name]) if batch.series else TaskOutput()
            if output.events:
                state.events.add_found(output.events, _first_closes_us(batch))
            if name in OPTIONAL_TASKS and self.library:
                for record in output.records:
                    record["library"] = self.library.id
            if name not in self._hidden:
                outputs[name] = output
        return outputs

    def warm_up(self) -> None:
        """Has numba compile the kernels, on a made-up series. Raises TercetError if the library is damaged."""
        layout = self.layout.model_copy(update={"max_gap": None})  # there is one made-up C bar in each B bar
        store = WindowStore(layout)
        store.state.reset(0)
        count = max(layout.b_bars, layout.c_bars) + 2
        starts_us = np.arange(count) * layout.layers.step.us + layout.layers.step.us // 2
        values = np.ones((count, FIRST_COVARIATE + len(layout.channels)))
        bars = Bars(np.zeros(count, np.int64), starts_us, starts_us + 1, values)
        try:
            list(store.push(bars[:-2]))
            for windows in store.push(bars[-2:], self.lags_us, self.lookback):
                whole = TaskInput([""] * len(windows), windows, abstentions=True)
                for task, columns in zip(self.tasks.values(), self._lag_columns, strict=True):
                    task.warm_up(_input_of(task, whole, columns))
        except (ValueError, IndexError) as error:
            raise TercetError(f"the library is damaged: {error}") from None

    def _batches(self, whole: TaskInput) -> Iterator[tuple[str, TaskInput]]:
        """Each task's input. Optional tasks get only the series that are served; decisions abstain on the others."""
        served = whole
        if self.serves != "*" and len(self.tasks) > 1:
            rows = np.flatnonzero([fnmatchcase(name, self.serves) for name in whole.series])
            served = replace(whole, series=[whole.series[row] for row in rows.tolist()], windows=whole.windows[rows])
        for (name, task), columns in zip(self.tasks.items(), self._lag_columns, strict=True):
            yield name, _input_of(task, served if name in OPTIONAL_TASKS else whole, columns)


class LibraryRouter:
    """Sends each series to the task set of the most specific library that serves it. All share one layout."""

    def __init__(self, *task_sets: TaskSet) -> None:
        self.task_sets = task_sets
        self.layout = task_sets[0].layout
        self.lookback = max(each.lookback for each in task_sets)
        self.lags_us = np.concatenate([each.lags_us for each in task_sets])
        self._lag_columns = _adjacent_slices([len(each.lags_us) for each in task_sets])
        globs = [each.serves for each in task_sets]
        self._route = lru_cache(_MOST_ROUTES)(lambda series: globs.index(most_specific(globs, series)))

    def split(self, windows: WindowBatch, names: Sequence[str]) -> Iterator[tuple[TaskSet, WindowBatch]]:
        """Each task set with its own closes. `windows.series` indexes `names`."""
        if len(self.task_sets) == 1:
            yield self.task_sets[0], windows
            return
        routes = np.array([self._route(names[row]) for row in windows.series.tolist()])
        for route in np.unique(routes):
            with_own_lags = replace(windows, lagged=windows.lagged[:, self._lag_columns[route]])
            yield self.task_sets[route], with_own_lags[routes == route]


def build_tasks(models: TaskModels, layout: Layout, names: Collection[str]) -> dict[str, Task]:
    """Those of the named optional tasks that have a model, in the order of the table."""
    return {name: OPTIONAL_TASKS[name].load("task")(model, layout) for name, model in models if model and name in names}


def tasks_with_events(library: Library) -> list[str]:
    """The names of the tasks whose events the library's decisions use."""
    events = library.model.context.events
    return [
        name
        for name, spec in OPTIONAL_TASKS.items()
        if spec.event_prefix and any(event.startswith(spec.event_prefix) for event in events)
    ]


def most_specific(globs: Sequence[str], series: str) -> str:
    """The glob that fits a series best: its plain name, else the match with most fixed characters, else any.

    >>> most_specific(["*", "pump-*", "fan-*"], "pump-7")
    'pump-*'
    """

    def rank(glob: str) -> tuple[bool, bool, int, str]:
        fixed = re.sub(r"\[.*?\]|[*?]", "", glob)
        return fnmatchcase(series, glob), fixed == glob, len(fixed), glob

    return max(globs, key=rank, default="*")


def _input_of(task: Task, whole: TaskInput, lag_columns: slice) -> TaskInput:
    """The batch with just the lags and the lookback that this task has asked for."""
    lookbacks = whole.lookbacks.latest(task.lookback)
    lagged = whole.windows.lagged[:, lag_columns]
    windows = replace(
        whole.windows, lagged=lagged, lookback_ends_us=lookbacks.ends_us, lookback_values=lookbacks.values
    )
    return replace(whole, windows=windows)


def _first_closes_us(batch: TaskInput) -> dict[str, int]:
    return dict(zip(reversed(batch.series), batch.windows.time_us[::-1].tolist(), strict=True))


def _adjacent_slices(lengths: Sequence[int]) -> list[slice]:
    stops = np.cumsum(lengths).tolist()
    return [slice(stop - length, stop) for stop, length in zip(stops, lengths, strict=True)]
