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


def fit_companions(history: History, until_us: int, check_from_us: int, job: Job, team: Team) -> CompanionModels:
    """Regimes and scenes see nothing of the stretch that the themes are checked on."""
    models, on = dict[str, object](), job.companions
    if on.forecasts:
        from .forecasts import fit_forecasts

        models["forecasts"] = fit_forecasts(
            history.until(until_us), job.layout, job.forecasting, job.evolution, job.mining.seed, team
        )
    if on.regimes:
        from .regimes import fit_regimes

        models["regimes"] = fit_regimes(history.until(check_from_us), job, team)
    if on.scenes:
        from .scenes import fit_scenes

        models["scenes"] = fit_scenes(history.until(check_from_us), job, team)
    return CompanionModels.model_validate(models)


def with_found_events(history: History, layout: Layout, models: CompanionModels) -> History:
    """The events that a worker would know. Labels are not among them: they may be written long after their time."""
    events = [event for event in history.events if not (models.regimes and event[1].startswith(LABEL_PREFIX))]
    for companion in build(models, layout, EVENT_PREFIXES).values():
        for said in run_companion(history, layout, companion):
            events += as_events(said.events)
    return replace(history, events=events)
