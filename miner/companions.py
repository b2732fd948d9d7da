"""Fits the companion methods that are switched on, and turns what they find into events for themes."""

from dataclasses import replace

from ..models.companions.company import EVENT_PREFIXES, build
from ..models.events import as_events
from ..schemas.library import CompanionModels
from ..schemas.settings import Layout
from .history import History
from .job import Job
from .team import Team
from .trails import run_companion

LABEL_PREFIX = "label:"

Events = list[tuple[str, str, int]]


def learn_companions(
    history: History, until_us: int, check_from_us: int, job: Job, team: Team
) -> tuple[CompanionModels, History]:
    """The models, which learn up to `until_us`, and the history with the events to fit and check themes on.

    Those events come from other fits, which saw nothing of the stretch that the themes are checked on.
    """
    models, found, on = dict[str, object](), Events(), job.companions
    if on.forecasts:
        from .forecasts import fit_forecasts

        models["forecasts"] = fit_forecasts(
            history.until(until_us), job.layout, job.forecasting, job.evolution, job.mining.seed, team
        )
    if on.regimes:
        from .regimes import Course, held_out_events

        course = Course(history.until(until_us), job.layout, job.regimes, job.mining.seed, team)
        models["regimes"] = course.model()
        found += held_out_events(course, check_from_us)
    if on.scenes:
        from .scenes import fit_scenes

        checked, models["scenes"] = fit_scenes(history.until(until_us), check_from_us, job, team)
        found += _events_of(history, job.layout, CompanionModels(scenes=checked))
    return CompanionModels.model_validate(models), _with_events(history, found, on.regimes)


def with_found_events(history: History, layout: Layout, models: CompanionModels) -> History:
    """The events that a worker would know."""
    return _with_events(history, _events_of(history, layout, models), bool(models.regimes))


def _events_of(history: History, layout: Layout, models: CompanionModels) -> Events:
    companions = build(models, layout, EVENT_PREFIXES).values()
    return [event for each in companions for said in run_companion(history, layout, each) for event in said.events]


def _with_events(history: History, found: Events, has_regimes: bool) -> History:
    """Labels are left out: they may be written long after their time."""
    given = [event for event in history.events if not (has_regimes and event[1].startswith(LABEL_PREFIX))]
    return replace(history, events=given + as_events(found))
