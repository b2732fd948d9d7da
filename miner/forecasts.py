"""Steps a fitted model along lines of bars, with the series shared among the ranks."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
from threadpoolctl import threadpool_limits

from ..models.bars.windows import BarSeries
from ..models.decisions.records import RecordDict
from ..models.forecasts import ForecastTask
from ..models.forecasts.fit import FEWEST_BARS, fit_series
from ..models.history import series_of
from ..models.parallel import Communicator, NoProgress
from ..models.task import KeyedState
from ..reports.forecasts import describe_empty_bars
from ..schemas.errors import TercetError, list_names
from ..schemas.library.forecasts import ForecastModel
from ..schemas.settings import Columns, Evolution, Extras, Forecasting, Layout, Mining, Options
from ..schemas.time import DAY_US, END_OF_DATA_US, iso, parse_time
from .history import read_history

_SERIES_A_ROUND = 16
_CLOSES_A_ROUND = 4096
_MANY_CLOSES = 50_000


def forecast_series(
    companion: ForecastTask, lines: dict[str, BarSeries], closes: dict[str, np.ndarray], team: Communicator
) -> Iterator[list[RecordDict]]:
    """A stretch of one series at a time. A series keeps its place in each round, and so the rank with its state."""
    names = list(closes)
    total = sum(map(len, closes.values()))
    done = 0
    # or it would count each round afresh
    shown = team.progress
    team.progress = NoProgress()
    if total > _MANY_CLOSES:
        shown.stage(f"forecasting {total:,} bars")
    for first in range(0, len(names), _SERIES_A_ROUND):
        group = names[first : first + _SERIES_A_ROUND]
        memory = KeyedState()
        for start in range(0, max(len(closes[name]) for name in group), _CLOSES_A_ROUND):
            stretches = [(name, closes[name][start : start + _CLOSES_A_ROUND]) for name in group]
            yield from _round(companion, lines, stretches, memory, team)
            done += sum(len(places) for _, places in stretches)
            if total > _MANY_CLOSES:
                shown.advance(done, total)
    team.progress = shown


def _round(
    companion: ForecastTask,
    lines: dict[str, BarSeries],
    stretches: list[tuple[str, np.ndarray]],
    memory: KeyedState,
    team: Communicator,
) -> Iterator[list[RecordDict]]:
    def task(row: int) -> np.ndarray:
        name, places = stretches[row]
        records = companion.follow(lines[name], places, [name] * len(places), memory).records
        return np.frombuffer(msgspec.msgpack.encode(records), np.uint8)

    written = team.parallel_map(task, len(stretches))
    return (msgspec.msgpack.decode(each.data) for each in written if team.rank == 0)


# MERGED miner/forecasts/files.py: Forecasts for files and frames: fitted before a time, and stepped from there.

log = logging.getLogger(__name__)

_REGULAR = 0.95


def forecast_sources(
    sources: Sequence[Any], step: str | None, since: Any, options: Options, team: Communicator
) -> Iterator[list[RecordDict]]:
    """Those of the bars that start at `since` or later, some at a time. Without it, each series' next bar's.

    All ranks work, and only the first yields.
    """
    settings = options.get(Forecasting)
    evolution = options.get(Evolution)
    columns = options.get(Columns)
    layout = options.get(Layout) if step is None and "layers" in options.given else Layout.of_step(step, options)
    layout = layout.model_copy(update={"trail": settings.lookback(layout), "channels": ()})
    since_us = None if since is None else parse_time(since, layout.timezone)
    history = team.broadcast(lambda: read_history(sources, layout, columns, Extras()))
    lines = series_of(history, layout, settings.forecast_of)
    serves_any = not history.named
    del history
    until_us = END_OF_DATA_US if since_us is None else since_us
    fitted = {name: line[: np.searchsorted(line.ends_us, until_us, side="right")] for name, line in lines.items()}
    with threadpool_limits(1, "blas"):
        model = fit_series(fitted, serves_any, layout, settings, evolution, options.get(Mining).seed, team)
    team.progress.close()
    if team.rank == 0:
        _explain(model, layout, since_us)
    closes = {name: np.arange(len(fitted[name]) - 1, len(lines[name])) for name in model.series}
    silent = set(closes)
    for records in forecast_series(ForecastTask(model, layout), lines, closes, team):
        while records and since_us is not None and parse_time(records[0]["target_time"], "UTC") < since_us:
            del records[0]
        if records:
            silent.discard(records[0]["series"])
            yield records
    if silent and team.rank == 0:
        log.warning(f"No forecasts for {list_names(sorted(silent))}: the data ends before {iso(until_us)}.")


def _explain(model: ForecastModel, layout: Layout, since_us: int | None) -> None:
    cause = f"fewer than {FEWEST_BARS} bars of {layout.layers.step}"
    cause += "" if since_us is None else f" before {iso(since_us)}"
    if not model.series:
        cure = "more history" if since_us is None else "a later --from"
        raise TercetError(f"too little history: there are {cause}. Give {cure}, or a shorter --step")
    if model.too_short:
        log.warning(f"No forecasts for {list_names(model.too_short)}: {cause}.")
    for line in describe_empty_bars(model):
        log.warning(line)
    shifting = [name for name, each in model.series.items() if each.habits.skips.size and each.habits.came < _REGULAR]
    if shifting and layout.timezone == "UTC" and layout.layers.step.us < DAY_US:
        log.warning(
            f"The open hours of {list_names(shifting)} vary. If they follow a local clock, give its --timezone."
        )
