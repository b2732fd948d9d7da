"""Runs a library over a history on the workers' engine, with no broker.

Everything offline decides through `Runner`. A replay takes the tasks' records. Backtests and the library gate take
arrays from `trace_decisions`, and `explanation.py` stops at one close.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..models.bars.windows import EVERY_CLOSE, WindowBatch
from ..models.decisions.following import SeriesRows
from ..models.decisions.monitor import OutcomeTracker
from ..models.decisions.outcomes import Closes
from ..models.decisions.policy import Decisions
from ..models.decisions.predictor import Prediction
from ..models.decisions.records import RecordDict
from ..models.decisions.task import DecisionTask
from ..models.engine import Engine
from ..models.events import is_found
from ..models.history import History
from ..models.standalone import StandaloneTask
from ..models.task import KeyedState, Task, TaskInput, TaskOutput
from ..models.task_set import LibraryRouter, Outputs, TaskSet, build_tasks, tasks_with_events
from ..schemas.control import Scope
from ..schemas.errors import TercetError, list_names
from ..schemas.library import Library
from ..schemas.settings import Columns, Extras, Kafka, Layout, Mining, Options
from ..schemas.settings.questions import about_question
from ..schemas.tasks import DECISIONS
from ..schemas.time import EARLIEST_US, END_OF_DATA_US, from_us, parse_time
from .history import read_history
from .job import min_confidences
from .watch_files import add_watch_events

log = logging.getLogger(__name__)


class Runner:
    """One pass of an engine over the bars of a history. Several task sets share its series as a worker's would."""

    def __init__(self, history: History, *task_sets: TaskSet, app: str = "tercet") -> None:
        self._bars = history.bars
        self._router = LibraryRouter(*task_sets)
        watches = {watch.name: watch for each in task_sets if each.library for watch in each.library.watches}
        history = add_watch_events(history, self._router.layout, [*watches.values()])
        self._engine = engine_for(history, self._router.layout, app)
        self.state = self._engine.state

    def run(self, wanted: np.ndarray = EVERY_CLOSE) -> Iterator[Outputs]:
        """Runs the tasks as it is iterated: on every B close, or on those that the mask `wanted` picks."""
        return self._engine.run(self._bars, self._router, wanted=wanted)

    def replay(self, since_us: int | None = None, abstentions: bool = False) -> Iterator[Outputs]:
        """What a worker would write from `since_us` on, if the history were fed to it, in batches.

        The tasks run on the earlier bars too, so that their state, such as the drift rule's, is what a worker's is.
        """
        if since_us is None:
            yield from self._engine.run_to_the_end(self._bars, self._router, abstentions)
            return
        is_earlier = self._bars.end_us < since_us
        for _ in self._engine.run(self._bars[is_earlier], self._router):
            pass
        for outputs in self._engine.run_to_the_end(self._bars[~is_earlier], self._router, abstentions):
            for output in outputs.values():
                output.records = _records_since(output.records, since_us)
                output.outcomes = _records_since(output.outcomes, since_us)
            yield outputs


def engine_for(history: History, layout: Layout, app: str = "tercet") -> Engine:
    """An engine that knows the history's series, events and known inputs, and has seen no bar yet."""
    engine = Engine(layout, app=app)
    for name in history.series:
        engine.add_series(name)
    engine.state.events = history.event_log()
    engine.state.known = history.known
    return engine


def run_task(history: History, layout: Layout, task: Task, state: KeyedState | None = None) -> Iterator[TaskOutput]:
    """Runs one task, which needs no library, on every B close. It starts from `state` and updates it, if given."""
    runner = Runner(history, TaskSet(layout, {"task": task}))
    if state is not None:
        runner.state.by_task["task"] = state
    return (outputs["task"] for outputs in runner.run())


def run_standalone(history: History, layout: Layout, task: StandaloneTask, app: str = "tercet") -> Iterator[TaskOutput]:
    """What a worker's standalone task would write if the history were fed to it, in batches."""
    return (
        outputs["task"] for outputs in engine_for(history, layout, app).run_standalone(history.bars, {"task": task})
    )


def in_place_of_decisions(task: Task, library: Library) -> TaskSet:
    """The task where the library's decisions would run: after the tasks whose events those use."""
    event_tasks = build_tasks(library.companions, library.layout, tasks_with_events(library))
    return TaskSet(library.layout, event_tasks | {DECISIONS: task}, library)


def _records_since(records: list[RecordDict], since_us: int) -> list[RecordDict]:
    since = from_us(since_us)
    return [record for record in records if datetime.fromisoformat(record["time"]) >= since]


def read_history_for(library: Library, sources: Sequence[Any], options: Options) -> History:
    """Reads a history as the library's own was read, unless the options name other columns."""
    extras = Extras(events=options.get(Extras).events)
    return read_history(sources, library.layout, options.get(Columns, library.columns), extras, known="optional")


def check_run_together(libraries: Sequence[Library]) -> None:
    """Raises TercetError unless one app could have all these libraries active, and they read a file alike."""
    first = libraries[0]
    by_scope: dict[Scope, Library] = {}
    for library in libraries:
        if (other := by_scope.setdefault(library.scope, library)) is not library:
            raise TercetError(f"libraries {other.id} and {library.id} are both for {library.scope}: give only one")
        if library.layout != first.layout or library.columns.value != first.columns.value:
            raise TercetError(f"libraries {first.id} and {library.id} were mined with other layouts or --value columns")


def replay_sources(
    sources: Sequence[Any],
    library: Library | Sequence[Library],
    options: Options,
    since: Any = None,
    abstentions: bool = False,
    tasks: Sequence[str] = (),
) -> Iterator[Outputs]:
    """Reads files or frames, and replays the decisions of one or more libraries, and their optional `tasks` too."""
    libraries = [library] if isinstance(library, Library) else library
    for name in tasks:
        if all(getattr(library.companions, name) is None for library in libraries):
            raise TercetError(f"library {libraries[0].id} has no {name}: mine it with --{name}")
    task_sets = []
    for each in libraries:
        try:
            thresholds = _raised_thresholds(each, options)
        except TercetError as error:
            if all(other.question.name == each.question.name for other in libraries):
                raise
            raise TercetError(f"{about_question(each.question.name, error)}. --question picks one question") from None
        task_sets.append(TaskSet.of(each.layout, each, tasks, thresholds))
    history = read_history_for(libraries[0], sources, options)
    for task_set in task_sets:
        task_set.warm_up()
    expected = sorted({name for each in libraries for name in each.model.context.events if not is_found(name)})
    if expected and not history.events:
        log.warning(
            f"The library expects the events {list_names(expected)}. Without --events, it takes none to have happened."
        )
    runner = Runner(history, *task_sets, app=options.get(Kafka).app)
    yield from runner.replay(parse_time(since, libraries[0].layout.timezone) if since else None, abstentions)


def _raised_thresholds(library: Library, options: Options) -> list[float] | None:
    """The thresholds of an explicit `--min-confidence`. That of `tercet.toml` is for mining, and workers ignore it."""
    if "min_confidence" not in options.explicit:
        return None
    mining = Options({"min_confidence": options.given["min_confidence"]}).get(Mining)
    thresholds = min_confidences(mining, library.question)
    classes = library.question.outcome.classes
    for outcome, wanted, proven in zip(classes, thresholds, library.policy.thresholds, strict=True):
        if wanted < proven:
            raise TercetError(
                f"--min-confidence: the library's calls of {outcome} were checked only from {proven} up. To call at "
                f"{wanted}, mine it again with that --min-confidence"
            )
    return thresholds


class DecisionTrace(NamedTuple):
    """Decisions as arrays, with a row for each of the closes that were asked for. No records are written for them."""

    reasons: np.ndarray
    """Why each close got no call, or "" if it got one."""
    prediction: Prediction
    decisions: Decisions


def trace_decisions(history: History, closes: Closes, library: Library) -> DecisionTrace:
    """A library's decisions at some closes of a history, each on its own. Their windows must be full."""
    return _trace(history, closes, {EARLIEST_US: library}, tracker=None)


def trace_live_decisions(history: History, closes: Closes, libraries: Mapping[int, Library]) -> DecisionTrace:
    """Like `trace_decisions`, but as a worker decides: recalibrated, under the drift rule, with libraries in turn.

    `libraries` has them in order, by the time after which each is in force. They share one layout and one question.
    """
    return _trace(history, closes, libraries, OutcomeTracker())


def _trace(
    history: History, closes: Closes, libraries: Mapping[int, Library], tracker: OutcomeTracker | None
) -> DecisionTrace:
    first_library = next(iter(libraries.values()))
    history, closes = _without_other_series(history, closes)
    # The tracker learns a call's outcome from the closes of its horizon.
    selection = _CloseSelection(closes, bars_after=first_library.question.horizon if tracker else 0)
    is_selected, selected_times_us = selection.find_in(history, first_library.layout)

    traced: list[tuple[np.ndarray, DecisionTrace]] = []
    for library, turn_us in zip(libraries.values(), pairwise([*libraries, END_OF_DATA_US]), strict=True):
        tracer = _TracingTask(library, selection, turn_us, tracker)
        wanted = is_selected.copy()
        wanted[is_selected] = tracer.is_in_turn(selected_times_us)
        runner = Runner(history, in_place_of_decisions(tracer, library))
        for _ in runner.run(EVERY_CLOSE if tasks_with_events(library) else wanted):  # events come from every close
            pass
        traced += tracer.traced

    order = np.argsort(np.concatenate([rows for rows, _ in traced]))
    return DecisionTrace(
        np.concatenate([trace.reasons for _, trace in traced])[order],
        Prediction.join([trace.prediction for _, trace in traced])[order],
        Decisions.join([trace.decisions for _, trace in traced])[order],
    )


def _without_other_series(history: History, closes: Closes) -> tuple[History, Closes]:
    """Drops the series that have none of the closes, if they are most. They would leave each batch nearly empty."""
    numbers, renumbered = np.unique(closes.series, return_inverse=True)
    if 2 * len(numbers) > len(history.series):
        return history, closes
    names = list(history.series)
    return history.of_series([names[number] for number in numbers]), replace(closes, series=renumbered)


class _CloseSelection:
    """Some closes of a history, and the `bars_after` that follow each. Finds them in the engine's batches."""

    def __init__(self, closes: Closes, bars_after: int) -> None:
        self._closes = closes
        self._bars_after = bars_after
        self._distinct_times_us = np.unique(closes.time_us)
        keys = self._sort_keys(closes)
        self._order = np.argsort(keys)
        self._sorted_keys = keys[self._order]

    def find_in(self, history: History, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
        """The mask of `includes` over all the history's closes, and the times of those that it picks."""
        masks = []
        times_us = []
        for batch in history.closes(layout, windows=False):
            masks.append(self.includes(batch))
            times_us.append(batch.time_us[masks[-1]])
        return np.concatenate(masks), np.concatenate(times_us)

    def includes(self, batch: WindowBatch) -> np.ndarray:
        """Whether each close of the batch is one of them, or follows one closely enough."""
        rows = self._latest_rows(batch)
        bars_since = batch.age - self._closes.age[rows]
        return (rows >= 0) & (bars_since >= 0) & (bars_since <= self._bars_after)

    def rows_of(self, batch: WindowBatch) -> np.ndarray:
        """For each close of the batch, its row among them, or -1."""
        rows = self._latest_rows(batch)
        return np.where(self._closes.time_us[rows] == batch.time_us, rows, -1)

    def _latest_rows(self, batch: WindowBatch) -> np.ndarray:
        """For each close of the batch, the row of the latest of them up to then in the same series, or -1."""
        places = np.searchsorted(self._sorted_keys, self._sort_keys(batch), side="right") - 1
        rows = self._order[places]
        return np.where((places >= 0) & (self._closes.series[rows] == batch.series), rows, -1)

    def _sort_keys(self, closes: Closes | WindowBatch) -> np.ndarray:
        """Numbers that sort by series and then by time. Times go by their rank, so that both fit in 64 bits."""
        ranks = np.searchsorted(self._distinct_times_us, closes.time_us, side="right")
        return closes.series * (len(self._distinct_times_us) + 1) + ranks


class _TracingTask(Task):
    """Decides as `DecisionTask` does, but only at the selected closes, and keeps the arrays in place of records."""

    def __init__(
        self, library: Library, selection: _CloseSelection, turn_us: tuple[int, int], tracker: OutcomeTracker | None
    ) -> None:
        self._task = DecisionTask(library, library.layout)
        self._step = str(library.layout.layers.step)
        self._selection = selection
        self._from_us, self._until_us = turn_us
        self._tracker = tracker
        self.lags_us = self._task.lags_us
        self.traced: list[tuple[np.ndarray, DecisionTrace]] = []
        """For each batch, the rows of the selection that it held, and their decisions."""

    def is_in_turn(self, times_us: np.ndarray) -> np.ndarray:
        return (times_us > self._from_us) & (times_us <= self._until_us)

    def step(self, batch: TaskInput, state: object) -> TaskOutput:
        """Uses the tracker that it was given and not `state`, as calls stay open from one library's run to the next."""
        is_selected = self._selection.includes(batch.windows) & self.is_in_turn(batch.windows.time_us)
        if not is_selected.any():
            return TaskOutput()
        windows = batch.windows if is_selected.all() else batch.windows[is_selected]
        series = np.array(batch.series, object)[is_selected]
        rows = self._selection.rows_of(windows)

        decided = self._task.predict(windows, series, batch.events, batch.known, predict_all=True)
        if self._tracker is not None:
            series_rows = SeriesRows.of(series.tolist())
            decided = self._task.recalibrate(windows, series_rows, decided, self._tracker)
            calls = self._task.open_calls(windows, series_rows, decided)
            calls = calls[rows[calls.row] >= 0]
            self._tracker.update(windows, series_rows, self._step, decided.reasons, calls, self._task.name)

        is_asked_for = rows[decided.predicted] >= 0
        kept = decided.predicted[is_asked_for]
        trace = DecisionTrace(decided.reasons[kept], decided.prediction[is_asked_for], decided.decisions[is_asked_for])
        self.traced.append((rows[kept], trace))
        return TaskOutput()
