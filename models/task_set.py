"""The tasks of one library, and the routing of series among the libraries of several globs and questions."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from typing import NamedTuple, Self, cast

import numpy as np

from ..schemas.errors import TercetError
from ..schemas.library import Library, TaskModels
from ..schemas.settings import Layout
from ..schemas.settings.mining import DEFAULT_QUESTION, question_order
from ..schemas.tasks import DECISIONS, OPTIONAL_TASKS
from .bars import Bars
from .bars.grid import next_ends
from .bars.tables import FIRST_COVARIATE
from .bars.windows import WindowBatch, WindowStore
from .decisions.questions import QuestionSet, SearchMaker
from .decisions.task import DecisionTask, SharedSearch
from .engine_state import EngineState
from .task import Task, TaskInput, TaskOutput, adjacent_slices, garbage_collection_paused

Outputs = dict[str, TaskOutput]
"""What the tasks make of one batch, by task."""

_MOST_ROUTES = 1 << 18


class TaskSet:
    """Tasks that run in order on the same closes. Each sees the events of those before it."""

    def __init__(
        self,
        layout: Layout,
        tasks: Mapping[str, Task],
        library: Library | None = None,
        hidden: Collection[str] = (),
        sources: Mapping[str, Library] | None = None,
    ) -> None:
        """The `hidden` tasks run only for their events, and their output is dropped.

        `sources` has the library of each optional task, if they are not all from `library`.
        """
        self.layout = layout
        self.tasks = tasks
        self.library = library
        self.question = library.question.name if library else DEFAULT_QUESTION
        self.serves = library.policy.serves if library else "*"
        self.lookback = max(task.lookback for task in tasks.values())
        self.lags_us = np.concatenate([task.lags_us for task in tasks.values()])
        self._lag_columns = adjacent_slices([len(task.lags_us) for task in tasks.values()])
        self._hidden = hidden
        self._sources = sources or {name: library for name in tasks if library and name in OPTIONAL_TASKS}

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
        tasks = optional | {DECISIONS: QuestionSet(layout, [DecisionTask(library, layout, thresholds)])}
        return cls(layout, tasks, library, hidden=optional.keys() - wanted)

    @classmethod
    def join(cls, task_sets: Sequence["TaskSet"], optional: Mapping[str, "TaskSet"], search_for: SearchMaker) -> Self:
        """The decisions of all these task sets, after each optional task of the set that `optional` names for it."""
        layout = task_sets[0].layout
        decisions = [task for each in task_sets for task in each.decisions.tasks.values()]
        questions = QuestionSet(layout, decisions, search_for)
        return cls(
            layout,
            {name: each.tasks[name] for name, each in optional.items()} | {DECISIONS: questions},
            hidden=[name for name, each in optional.items() if name in each._hidden],
            sources={name: each._sources[name] for name, each in optional.items()},
        )

    @property
    def decisions(self) -> QuestionSet:
        return cast(QuestionSet, self.tasks[DECISIONS])

    @garbage_collection_paused()
    def step(self, windows: WindowBatch, series: list[str], state: EngineState, app: str, abstentions: bool) -> Outputs:
        """Runs each task on these closes, whose series are named row by row."""
        outputs = {}
        for name, batch in self._batches(TaskInput(series, windows, state.events, app, abstentions, state.known)):
            output = self.tasks[name].step(batch, state.by_task[name]) if batch.series else TaskOutput()
            if output.events:
                state.events.add_found(output.events, _first_closes_us(batch))
            if name in self._sources:
                for record in output.records:
                    record["library"] = self._sources[name].id
            if name not in self._hidden:
                outputs[name] = output
        return outputs

    def warm_up(self) -> None:
        """Has numba compile the kernels, on a made-up series. Raises TercetError if the library is damaged."""
        layout = self.layout.model_copy(update={"max_gap": None})  # there is one made-up C bar in each B bar
        store = WindowStore(layout)
        store.state.reset(0)
        count = max(layout.b_bars, layout.c_bars) + 2
        starts_us = next_ends(store.grid, np.zeros(1, np.int64), count)[0] - 1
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
        for (name, task), columns in zip(self.tasks.items(), self._lag_columns, strict=True):
            serves = self._sources[name].policy.serves if name in self._sources else "*"
            own = whole
            if serves != "*":
                rows = np.flatnonzero([fnmatchcase(series, serves) for series in whole.series])
                own = replace(whole, series=[whole.series[row] for row in rows.tolist()], windows=whole.windows[rows])
            yield name, _input_of(task, own, columns)


class _Route(NamedTuple):
    """The task sets that decide for a series, one for each question, and the one that each optional task is from."""

    task_sets: tuple[TaskSet, ...]
    optional: tuple[tuple[str, TaskSet], ...]


class LibraryRouter:
    """Gives each series, for each question, the most specific library that serves it. All share one layout.

    An optional task runs once for a series: from the first of those libraries that has it, in the order of questions.
    """

    def __init__(self, *task_sets: TaskSet) -> None:
        self.task_sets = task_sets
        self.layout = task_sets[0].layout
        self.lookback = max(each.lookback for each in task_sets)
        lags_us = np.concatenate([each.lags_us for each in task_sets])
        self.lags_us = np.unique(lags_us) if task_sets[1:] else lags_us
        self._by_question: dict[str, dict[str, TaskSet]] = {}
        """Each question's task sets, by the glob that they serve."""
        for each in sorted(task_sets, key=lambda each: question_order(each.question)):
            self._by_question.setdefault(each.question, {})[each.serves] = each
        self._routes: dict[_Route, int] = {}
        self._joined: list[TaskSet] = []
        """The tasks of each route that a series has taken."""
        self._search_for = cache(SharedSearch)
        self._route_number = lru_cache(_MOST_ROUTES)(self._find_route_number)

    def split(self, windows: WindowBatch, names: Sequence[str]) -> Iterator[tuple[TaskSet, WindowBatch]]:
        """Each route's tasks with its own closes. `windows.series` indexes `names`."""
        if len(self.task_sets) == 1:
            yield self.task_sets[0], windows
            return
        numbers = np.array([self._route_number(names[row]) for row in windows.series.tolist()])
        taken = np.unique(numbers)
        for number in taken:
            tasks = self._joined[number]
            own = windows if len(taken) == 1 else windows[numbers == number]
            yield tasks, replace(own, lagged=own.lagged.take(np.searchsorted(self.lags_us, tasks.lags_us), axis=1))

    def tasks_for(self, series: str) -> TaskSet:
        """The tasks that run on a series."""
        return self._joined[self._route_number(series)]

    def _find_route_number(self, series: str) -> int:
        chosen = [by_glob[most_specific(list(by_glob), series)] for by_glob in self._by_question.values()]
        served_first = sorted(chosen, key=lambda each: not fnmatchcase(series, each.serves))
        sources = ((name, next((each for each in served_first if name in each.tasks), None)) for name in OPTIONAL_TASKS)
        route = _Route(tuple(chosen), tuple((name, source) for name, source in sources if source))
        if route not in self._routes:
            self._routes[route] = len(self._joined)
            tasks = TaskSet.join(chosen, dict(route.optional), self._search_for) if chosen[1:] else chosen[0]
            self._joined.append(tasks)
        return self._routes[route]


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
