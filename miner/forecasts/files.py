"""Forecasts for files and frames: fitted before a time, and stepped through the engine from there."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

from threadpoolctl import threadpool_limits

from ...models.decisions.records import Record
from ...models.forecasts import ForecastCompanion
from ...schemas.errors import TercetError
from ...schemas.settings import Columns, Evolution, Extras, Forecasting, Layout, Mining, Options
from ...schemas.times import END_OF_DATA_US, iso, parse_time
from ..history import History
from ..summary import few
from ..team import Team
from ..trails import run_companion
from .fitting import FEWEST_BARS, fit_forecasts

log = logging.getLogger(__name__)


def forecast_sources(
    sources: Sequence[Any], step: str | None, since: Any, options: Options, team: Team
) -> Iterator[list[Record]]:
    """Those of the bars that start at `since` or later, some at a time. Without it, each series' next bar's.

    All ranks fit, and only the first yields.
    """
    settings, evolution, columns = options.get(Forecasting), options.get(Evolution), options.get(Columns)
    layout = options.get(Layout) if step is None and "layers" in options.given else Layout.of_step(step, options)
    layout = layout.model_copy(update={"trail": settings.trail(layout.layers), "channels": ()})
    since_us = parse_time(since, layout.timezone) if since else END_OF_DATA_US
    history = team.share(lambda: History.read(sources, layout, columns, Extras()))
    with threadpool_limits(1, "blas"):
        model = fit_forecasts(history.until(since_us), layout, settings, evolution, options.get(Mining).seed, team)
    team.progress.close()
    if team.rank:
        return
    if short := [name for name in history.series if name not in model.series]:
        before = f" before {iso(since_us)}" if since else ""
        cause = f"fewer than {FEWEST_BARS} bars of {layout.layers.step}{before}"
        if len(short) == len(history.series):
            raise TercetError(f"too little history: there are {cause}. Give more, or a shorter --step")
        log.warning(f"No forecasts for {few(short)}: {cause}.")
    for said in run_companion(history, layout, ForecastCompanion(model, layout)):
        yield [record for record in said.records if not since or parse_time(record["target_time"], "UTC") >= since_us]
