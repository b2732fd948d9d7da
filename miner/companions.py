"""Fits the companion methods that are switched on, and turns what they find into events for themes."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from ..models.decisions.outcomes import Examples
from ..models.events import as_events
from ..models.history import History
from ..models.parallel import Communicator
from ..models.task_set import build_tasks, tasks_with_events
from ..schemas.library import Library, TaskModels
from ..schemas.settings import Layout
from .job import MiningJob
from .runner import run_task

LABEL_PREFIX = "label:"

Event = tuple[str, str, int]


def learn_companions(
    history: History,
    until_us: int,
    check_from_us: int,
    job: MiningJob,
    team: Communicator,
    examples: Sequence[Examples] = (),
) -> tuple[TaskModels, History]:
    """The models, which learn up to `until_us`, and the history with the events to fit and check themes on.

    Those events come from other fits, which saw nothing of the stretch that the themes are checked on. With
    `examples`, the regimes that none of them can see are left out.
    """
    models = dict[str, object]()
    found = list[Event]()
    on = job.companions.on
    if "forecasts" in on:
        from ..models.forecasts.fit import fit_forecasts

        models["forecasts"] = fit_forecasts(
            history.until(until_us), job.layout, job.forecasting, job.evolution, job.mining.seed, team
        )
    if "regimes" in on:
        from ..models.regimes.fit import RegimeDataset, held_out_events

        course = RegimeDataset(history.until(until_us), job.layout, job.regimes, job.mining.seed, team)
        models["regimes"] = course.model()
        told = held_out_events(course, check_from_us)
        found += seen_by(told, *examples) if examples else told
    if "scenes" in on:
        from ..models.scenes.fit import fit_scenes

        checked, models["scenes"] = fit_scenes(history.until(until_us), check_from_us, job, team)
        found += _events_of(history, job.layout, TaskModels.model_validate({"scenes": checked}), ["scenes"])
    return TaskModels.model_validate(models), _with_events(history, found, "regimes" in on)


def with_found_events(history: History, library: Library, examples: Examples | None = None) -> History:
    """The events that a worker would decide by. With `examples`, only those that one of them can see."""
    found = _events_of(history, library.layout, library.companions, tasks_with_events(library))
    if examples is not None:
        found = seen_by(found, examples)
    return _with_events(history, found, bool(library.companions.regimes))


def seen_by(found: Iterable[Event], *groups: Examples) -> Iterable[Event]:
    """A decision sees only the latest of each kind, and a long history has a regime at each of millions of closes.

    Each series' events and examples must come in order of time.
    """
    closes_us = defaultdict[str, list[int]](list)
    for examples in groups:
        for series, time_us in zip(examples.series.tolist(), examples.occasions.time_us.tolist(), strict=True):
            closes_us[series].append(time_us)
    return {(event[:2], bisect_left(closes_us[event[0]], event[2])): event for event in found}.values()


def _events_of(history: History, layout: Layout, models: TaskModels, kinds: Collection[str]) -> Iterable[Event]:
    companions = build_tasks(models, layout, kinds).values()
    return (event for each in companions for said in run_task(history, layout, each) for event in said.events)


def _with_events(history: History, found: Iterable[Event], has_regimes: bool) -> History:
    """Labels are left out: they may be written long after their time."""
    given = [event for event in history.events if not (has_regimes and event[1].startswith(LABEL_PREFIX))]
    return replace(history, events=given + as_events(found))
