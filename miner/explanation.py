"""Works one decision out again, keeping what it was made from."""

import numpy as np

from ..models.bars.normalise import NormalisedWindows, anchored, standardised
from ..models.bars.windows import WindowBatch
from ..models.decisions.records import RecordDict
from ..models.decisions.task import DecisionTask
from ..models.history import History
from ..models.task import TaskInput
from ..models.task_set import TaskSet
from ..reports.explanation import Explanation, LayerView
from ..schemas.errors import TercetError
from ..schemas.library import Library
from ..schemas.settings import Layout
from ..schemas.settings.layout import LAYER_NAMES
from .optional_tasks import with_found_events
from .runner import engine_for


def explain_decision(
    decision_id: str, history: History, library: Library, app: str, stored: RecordDict | None = None
) -> Explanation:
    """`stored` is the record that a worker wrote. It stands: only the worker knew its earlier calls."""
    task_set = TaskSet.of(library.layout, library)
    task_set.warm_up()
    judge = task_set.decisions
    series, time_us = _find(decision_id, history, library.layout, judge, app)
    history = with_found_events(history.of_series([series]), library)
    engine = engine_for(history, library.layout, app)
    names = engine.names
    events = engine.state.events
    docket = engine.state.outcome_tracker
    for occasions in engine.windows.push(history.bars, judge.lags_us):
        earlier = occasions[occasions.time_us < time_us]
        if len(earlier) and not stored:  # its calls may have silenced the series
            judge.step(TaskInput(names * len(earlier), earlier, events, app), docket)
        if len(one := occasions[occasions.time_us == time_us]):
            break
    (record,) = judge.step(TaskInput(names, one, events, app, abstentions=True), docket).records
    if stored and stored.get("evidence") != record.get("evidence"):
        return Explanation(stored, library, [], [], is_outdated=True)
    found = judge.predict(one, np.array([series], object), events, predict_all=True).prediction
    judge.input_screen.screen(one, [series])  # the windows are shown as they were matched, without wild values
    layers = _views(one, found.patterns[0], library) if len(found) else []
    return Explanation(stored or record, library, layers, found.episodes.ravel().tolist())


def _find(decision_id: str, history: History, layout: Layout, judge: DecisionTask, app: str) -> tuple[str, int]:
    """Its series and time. An id is a hash, so each close is tried, the latest first."""
    names = list(history.series)
    closes = [np.column_stack([part.series, part.time_us]) for part in history.closes(layout, windows=False)]
    for part in reversed(closes):
        for row, time_us in part.tolist():
            if judge.headers.id_of(app, names[row], time_us) == decision_id:
                return names[row], time_us
    raise TercetError(
        f"no decision has the id {decision_id!r}. An id depends on the --app ({app}), the series' name, the question "
        "and the time"
    )


def _views(occasion: WindowBatch, patterns: np.ndarray, library: Library) -> list[LayerView]:
    layout = library.layout
    model = library.model
    views = []
    shapes = NormalisedWindows.of(occasion, layout)
    layers = layout.layers
    for index, (name, spans) in enumerate(zip(LAYER_NAMES, (layers.a, layers.b, layers.c), strict=True)):
        target = shapes.layer(layout, name)[:, :1]
        window = standardised(target[:, :, -model.layers[index].shapes.shape[1] :])
        recent = anchored(target[:, :, -model.episodes.windows[index].shape[1] :])
        views.append(LayerView(spans[0], int(patterns[index]), window.ravel(), recent.ravel()))
    return views
