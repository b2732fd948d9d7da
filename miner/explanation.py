"""Explains one decision, by running its library over the history again and keeping what the decision was made from."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from ..models.bars import Bars
from ..models.bars.normalise import NormalisedWindows, anchored, standardised
from ..models.bars.windows import WindowBatch
from ..models.decisions.monitor import OutcomeTracker
from ..models.decisions.records import HeaderWriter, RecordDict
from ..models.decisions.task import DecisionTask
from ..models.history import History
from ..models.task import Task, TaskInput, TaskOutput
from ..models.task_set import TaskSet, most_specific
from ..reports.explanation import Explanation, LayerView
from ..schemas.errors import TercetError
from ..schemas.library import Library
from ..schemas.settings.layout import LAYER_NAMES
from ..schemas.time import iso
from .runner import Runner, in_place_of_decisions


def explain_decision(decision_id: str, history: History, libraries: Sequence[Library], app: str) -> Explanation:
    """Explains the decision that has this id, or raises TercetError if no close of the history gives it."""
    return explain_close(history, *_find_decision(decision_id, history, libraries, app), app)


def explain_close(
    history: History,
    library: Library,
    series: str,
    time_us: int,
    app: str,
    stored: RecordDict | None = None,
    hidden: Collection[str] = (),
) -> Explanation:
    """Explains a library's decision at one B close of a series. Raises TercetError if its bars give no such close.

    `stored` is the record that a worker wrote, if there is one. It is shown in place of the recomputed one, as only
    the worker knew its earlier calls. The episodes of the series `hidden` are left out, as they must be from `stored`.
    """
    history = history.of_series([name for name in history.series if name == series]).until(time_us)
    # Stored bars have no marks, and the B bar's last C bar may have had no ticks.
    numbers = np.arange(len(history.series))
    marks = Bars.marks(numbers, np.full(len(numbers), time_us), history.bars)
    history = replace(history, bars=Bars.join([history.bars, marks]))

    TaskSet.of(library.layout, library).warm_up()  # reports a damaged library
    decisions = DecisionTask(library, library.layout)
    hidden_episodes = decisions.hide_series(hidden)
    task = _ExplainingTask(library, decisions, time_us, stored)
    for _ in Runner(history, in_place_of_decisions(task, library), app=app).run():
        if task.explanation:
            shown = [row for row in task.explanation.episodes if row not in hidden_episodes]
            return replace(task.explanation, episodes=shown)
    raise TercetError(f"the bars of {series!r} close no B bar at {iso(time_us)}")


def _find_decision(
    decision_id: str, history: History, libraries: Sequence[Library], app: str
) -> tuple[Library, str, int]:
    """The decision's library, series and time. An id is a hash, so each close is tried, the latest batch first."""
    layout = libraries[0].layout
    names = list(history.series)
    writers = [(library, HeaderWriter(layout, library.question, library.id)) for library in libraries]
    batches = [np.column_stack([each.series, each.time_us]) for each in history.closes(layout, windows=False)]
    for batch in reversed(batches):
        series = [names[number] for number in batch[:, 0].tolist()]
        times_us = batch[:, 1].tolist()
        ids = [(library, writer.ids(app, series, times_us)) for library, writer in writers]
        if matching := [(library, own.index(decision_id)) for library, own in ids if decision_id in own]:
            _, row = matching[0]
            by_glob = {library.policy.serves: library for library, _ in matching}
            return by_glob[most_specific(list(by_glob), series[row])], series[row], times_us[row]
    raise TercetError(
        f"no decision has the id {decision_id!r}. An id depends on the --app ({app}), the series' name, the question "
        "and the time"
    )


class _ExplainingTask(Task):
    """Decides on one series up to the close at `time_us`, and there sets `explanation`."""

    def __init__(self, library: Library, decisions: DecisionTask, time_us: int, stored: RecordDict | None) -> None:
        self._library = library
        self._decisions = decisions
        self._time_us = time_us
        self._stored = stored
        self.lags_us = decisions.lags_us
        self.explanation: Explanation | None = None

    def step(self, batch: TaskInput, state: OutcomeTracker) -> TaskOutput:
        windows = batch.windows
        earlier = np.flatnonzero(windows.time_us < self._time_us)
        if len(earlier) and not self._stored:  # the drift rule depends on the earlier calls
            self._decisions.step(replace(batch, series=batch.series[: len(earlier)], windows=windows[earlier]), state)
        is_explained = windows.time_us == self._time_us
        if is_explained.any():
            close = replace(batch, series=batch.series[:1], windows=windows[is_explained], abstentions=True)
            self.explanation = self._explain(close, state)
        return TaskOutput()

    def _explain(self, close: TaskInput, state: OutcomeTracker) -> Explanation:
        (record,) = self._decisions.step(close, state).records
        if self._stored and self._stored.get("evidence") != record.get("evidence"):
            return Explanation(self._stored, self._library, layers=[], episodes=[], is_outdated=True)
        series = np.array(close.series, object)
        decided = self._decisions.predict(close.windows, series, close.events, close.known, predict_all=True)
        prediction = decided.prediction
        self._decisions.input_screen.screen(close.windows, close.series)  # shown as they were matched: despiked
        layers = _layer_views(close.windows, prediction.patterns[0], self._library) if len(prediction) else []
        return Explanation(
            self._stored or record,
            self._library,
            layers,
            episodes=prediction.episodes.ravel().tolist(),
            library_probabilities=decided.decisions.probabilities.ravel().tolist(),
        )


def _layer_views(close: WindowBatch, patterns: np.ndarray, library: Library) -> list[LayerView]:
    """Each layer's window of the target at one close, as it was matched with the patterns and with past episodes."""
    layout = library.layout
    normalised = NormalisedWindows.of(close, layout)
    spans = layout.layers.a, layout.layers.b, layout.layers.c
    views = []
    for index, name in enumerate(LAYER_NAMES):
        target = normalised.layer(layout, name)[:, :1]
        pattern_length = library.model.layers[index].shapes.shape[1]
        episode_length = library.model.episodes.windows[index].shape[1]
        window = standardised(target[:, :, -pattern_length:])
        recent = anchored(target[:, :, -episode_length:])
        views.append(LayerView(spans[index][0], int(patterns[index]), window.ravel(), recent.ravel()))
    return views
