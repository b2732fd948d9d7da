"""Forecasts for files and frames: fits on the bars before a time, and forecasts each bar from then on."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from ..models.bars.grid import bar_starts, grid_of
from ..models.bars.tables import COUNT
from ..models.decisions.records import RecordDict
from ..models.forecasts import ForecastTask
from ..models.forecasts.fit import MIN_BARS, fit_series
from ..models.forecasts.multistep import TargetBars, target_series
from ..models.forecasts.task import MIN_POOLED_BARS
from ..models.history import History
from ..models.known.log import KnownLog
from ..models.parallel import Communicator, NoProgress, one_blas_thread
from ..models.task import KeyedState
from ..reports.forecasts import describe_empty_bars
from ..schemas.errors import TercetError, list_names
from ..schemas.library.forecasts import ForecastModel
from ..schemas.settings import Columns, Evolution, Extras, Forecasting, Layout, Mining, Options
from ..schemas.time import DAY_US, END_OF_DATA_US, iso, parse_time
from .history import read_history

log = logging.getLogger(__name__)

_REGULAR_HOURS = 0.95  # the share of forecast bars that have ticks, if a series' open hours are fixed
_SERIES_A_ROUND = 16
_CLOSES_A_ROUND = 4096
_MIN_CLOSES_FOR_PROGRESS = 50_000

# A last bar is unfinished if it has under this share of the ticks of a quiet bar, among so many before it.
_FINISHED_SHARE = 0.9
_QUIET_QUANTILE = 0.1
_COMPARED_BARS = 100


def forecast_series(
    task: ForecastTask,
    series: dict[str, TargetBars],
    known: KnownLog,
    closes: dict[str, np.ndarray],
    comm: Communicator,
) -> Iterator[list[RecordDict]]:
    """Yields the records of these closes, a stretch of one series at a time.

    A series has the same position in each round, so it stays on the rank that holds its state.
    """
    names = list(closes)
    total = sum(map(len, closes.values()))
    done = 0
    closes_a_round = -(-_CLOSES_A_ROUND // task.steps)
    progress = comm.progress
    comm.progress = NoProgress()  # or `parallel_map` would count each round afresh
    if total > _MIN_CLOSES_FOR_PROGRESS:
        progress.stage(f"forecasting {total:,} bars")
    for first in range(0, len(names), _SERIES_A_ROUND):
        group = names[first : first + _SERIES_A_ROUND]
        state = KeyedState()
        for start in range(0, max(len(closes[name]) for name in group), closes_a_round):
            stretches = [(name, closes[name][start : start + closes_a_round]) for name in group]
            yield from _forecast_round(task, series, known, stretches, state, comm)
            done += sum(len(indices) for _, indices in stretches)
            if total > _MIN_CLOSES_FOR_PROGRESS:
                progress.advance(done, total)
    comm.progress = progress


def _forecast_round(
    task: ForecastTask,
    series: dict[str, TargetBars],
    known: KnownLog,
    stretches: list[tuple[str, np.ndarray]],
    state: KeyedState,
    comm: Communicator,
) -> Iterator[list[RecordDict]]:
    def forecast_stretch(row: int) -> np.ndarray:
        name, indices = stretches[row]
        records = task.step_bars(series[name], indices, [name] * len(indices), state, known).records
        return np.frombuffer(msgspec.msgpack.encode(records), np.uint8)

    encoded = comm.parallel_map(forecast_stretch, len(stretches))
    return (msgspec.msgpack.decode(each.data) for each in encoded if comm.rank == 0)


def forecast_layout(step: str | None, options: Options) -> Layout:
    """Returns the layout of bars of `step`, or else that of `--layers`."""
    return options.get(Layout) if step is None and "layers" in options.given else Layout.of_step(step, options)


def forecast_sources(
    sources: Sequence[Any], step: str | None, since: Any, options: Options, comm: Communicator
) -> Iterator[list[RecordDict]]:
    """Yields the forecasts of the bars that start at `since` or later. Without it, of each series' next bar.

    All ranks work, and only the first yields.
    """
    settings = options.get(Forecasting)
    evolution = options.get(Evolution)
    columns = options.get(Columns)
    layout = forecast_layout(step, options)
    has_path = settings.has_path(layout)
    if not has_path and comm.rank == 0:
        options.warn_unused(["channels"], "without --steps or --quantiles")
    channels = layout.channels if has_path else ()
    layout = layout.model_copy(update={"trail": settings.lookback(layout), "channels": channels})
    since_us = None if since is None else parse_time(since, layout.timezone)
    history = comm.broadcast(lambda: read_history(sources, layout, columns, Extras()))
    if settings.forecast_of != "close":
        history, unfinished = _without_unfinished_bars(history, layout)
        if unfinished and comm.rank == 0:
            log.warning(f"The last bar of {list_names(unfinished)} has too few ticks to be whole, so it is forecast.")
    series = target_series(history, layout, settings.forecast_of, has_path)
    known = history.known
    serves_any = not history.named
    del history
    until_us = END_OF_DATA_US if since_us is None else since_us
    fitted = {name: bars[: np.searchsorted(bars.ends_us, until_us, side="right")] for name, bars in series.items()}
    with one_blas_thread():
        model = fit_series(fitted, known, serves_any, layout, settings, evolution, options.get(Mining).seed, comm)
    comm.progress.close()
    if comm.rank == 0:
        _check_model(model, layout, since_us)
    names = [name for name in series if name in model.series or (has_path and len(series[name]) >= MIN_POOLED_BARS)]
    closes = {name: np.arange(max(len(fitted[name]) - 1, 0), len(series[name])) for name in names}
    unforecast = set(closes)
    for records in forecast_series(ForecastTask(model, layout), series, known, closes, comm):
        while records and since_us is not None and parse_time(records[0]["target_time"], "UTC") < since_us:
            del records[0]
        if records:
            unforecast.discard(records[0]["series"])
            yield records
    if unforecast and comm.rank == 0:
        log.warning(f"No forecasts for {list_names(sorted(unforecast))}: the data ends before {iso(until_us)}.")


def _without_unfinished_bars(history: History, layout: Layout) -> tuple[History, list[str]]:
    """Leaves out each series' last B bar if the data stops partway through it. Also returns those series."""
    bars = history.bars
    starts_us = bar_starts(grid_of(layout), bars.start_us)
    has_ticks = bars.values[:, COUNT] > 0
    is_kept = np.ones(len(bars), bool)
    unfinished = []
    for name, rows in zip(history.series, history.rows_by_series(), strict=True):
        ticked = rows[has_ticks[rows]]
        own_starts_us, numbers = np.unique(starts_us[ticked], return_inverse=True)
        if len(own_starts_us) <= MIN_BARS:
            continue
        counts = np.bincount(numbers, bars.values[ticked, COUNT])
        if counts[-1] < _FINISHED_SHARE * np.quantile(counts[-1 - _COMPARED_BARS : -1], _QUIET_QUANTILE):
            is_kept[ticked[numbers == numbers[-1]]] = False
            unfinished.append(name)
    return replace(history, bars=bars[is_kept]) if unfinished else history, unfinished


def _check_model(model: ForecastModel, layout: Layout, since_us: int | None) -> None:
    """Raises if no series could be fitted, and warns of those that will be forecast badly or not at all."""
    cause = f"fewer than {MIN_BARS} bars of {layout.layers.step}"
    cause += "" if since_us is None else f" before {iso(since_us)}"
    if not model.series:
        remedy = "more history" if since_us is None else "a later --from"
        raise TercetError(f"too little history: there are {cause}. Give {remedy}, or a shorter --step")
    if model.too_short and model.paths:
        log.warning(
            f"{list_names(model.too_short)} had {cause}, and will be forecast from what the other series showed, "
            f"once there are {MIN_POOLED_BARS} bars."
        )
    elif model.too_short:
        log.warning(f"No forecasts for {list_names(model.too_short)}: {cause}.")
    for warning in describe_empty_bars(model):
        log.warning(warning)
    shifting = [
        name for name, each in model.series.items() if each.habits.skips.size and each.habits.came < _REGULAR_HOURS
    ]
    if shifting and layout.timezone == "UTC" and not layout.market and layout.layers.step.us < DAY_US:
        log.warning(
            f"The open hours of {list_names(shifting)} vary. If they follow a local clock, give its --timezone."
        )
