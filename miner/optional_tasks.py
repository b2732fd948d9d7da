"""Fits the optional tasks that are switched on, and adds the events that they find to the history."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..models.decisions.joint import JointExamples
from ..models.decisions.outcomes import Examples
from ..models.events import LABEL_PREFIX, as_events
from ..models.history import History, group_rows
from ..models.parallel import Communicator
from ..models.task import FitInput, FitOutput
from ..schemas.library import TaskModels
from ..schemas.tasks import OPTIONAL_TASKS
from .job import MiningJob
from .runner import run_task

FoundEvent = tuple[str, str, int]
"""As in `TaskOutput.events`."""


def fit_optional_tasks(
    history: History,
    until_us: int,
    holdout_from_us: int,
    job: MiningJob,
    comm: Communicator,
    examples: Sequence[JointExamples] = (),
    reach_us: int = 0,
) -> tuple[TaskModels, History]:
    """Returns the models, which learn up to `until_us`, and the history with the events that decisions may use.

    The events come from fits that saw nothing of the holdout. With `examples`, `FitOutput.events` that none of them
    can see are left out, and a task need not look for those that come over `reach_us` before the next example.
    """
    models = {}
    found: list[FoundEvent] = []
    is_visible = partial(is_within_reach, examples, reach_us) if examples else None
    for name in job.tasks:
        spec = OPTIONAL_TASKS[name]
        settings = job.task_settings[name]
        known = history.until(until_us)
        side_input = spec.load("read")(list(known.series), *settings) if spec.read else None
        given = FitInput(known, holdout_from_us, job.layout, settings, job.mining.seed, comm, side_input, is_visible)
        fitted: FitOutput = spec.load("fit")(given)
        models[name] = fitted.model
        found += visible_events(fitted.events, *examples) if examples else fitted.events
        if fitted.event_model:
            task = spec.load("task")(fitted.event_model, job.layout)
            found += [event for output in run_task(history, job.layout, task) for event in output.events]
    return TaskModels.model_validate(models), _with_events(history, found, "regimes" in job.tasks)


def visible_events(found: Iterable[FoundEvent], *groups: Examples | JointExamples) -> Iterable[FoundEvent]:
    """The latest event of each name before each example. A long history has a regime at each of millions of closes.

    Each series' events must come in order of time.
    """
    closes_us = _closes_by_series(groups)
    latest = {}
    for series, name, time_us in found:
        next_example = bisect_left(closes_us[series], time_us)
        latest[series, name, next_example] = (series, name, time_us)
    return latest.values()


def is_within_reach(
    groups: Sequence[Examples | JointExamples],
    reach_us: int,
    names: Sequence[str],
    series: np.ndarray,
    times_us: np.ndarray,
) -> np.ndarray:
    """Returns whether each close's series, which indexes `names`, has an example then or at most `reach_us` later."""
    closes_us = _closes_by_series(groups)
    is_within = np.zeros(len(series), bool)
    for name, rows in zip(names, group_rows(series, len(names)), strict=False):
        own_us = np.array(closes_us[name], np.int64)
        is_within[rows] = own_us.searchsorted(times_us[rows]) < own_us.searchsorted(times_us[rows] + reach_us, "right")
    return is_within


def _closes_by_series(groups: Sequence[Examples | JointExamples]) -> defaultdict[str, list[int]]:
    closes_us = defaultdict[str, list[int]](list)
    for examples in groups:
        for series, time_us in zip(examples.series.tolist(), examples.windows.time_us.tolist(), strict=True):
            closes_us[series].append(time_us)
    for times_us in closes_us.values():
        times_us.sort()
    return closes_us


def _with_events(history: History, found: Iterable[FoundEvent], drop_labels: bool) -> History:
    """Labels are kept from the decisions once regimes learn from them: they may be written long after their time."""
    given = [event for event in history.events if not (drop_labels and event[1].startswith(LABEL_PREFIX))]
    return replace(history, events=given + as_events(found))
