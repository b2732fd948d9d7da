"""The ensemble beside its members and statsforecast: errors, coverage, and the time of a live forecast."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from forecast_cases import CASES, LEFT_OUT_OF_DESIGN, ForecastCase, bars_of, tercet_forecasts
from one_core import timed
from statsforecast.models import AutoARIMA, AutoETS, AutoTheta

from tercet.miner.history import read_history
from tercet.models.forecasts import ForecastTask
from tercet.models.forecasts.fit import fit_series
from tercet.models.forecasts.multistep import target_series
from tercet.models.parallel import SingleProcess
from tercet.models.task import KeyedState, TaskInput
from tercet.schemas.records import ENSEMBLE, MEMBERS
from tercet.schemas.settings import Columns, Evolution, Extras, Forecasting, Layout, Options
from tercet.schemas.time import WEEK_US, Span, parse_time

LONGEST_ARIMA_SEASON = 24  # beyond it, AutoARIMA's search takes hours
LIVE_BARS = 300
PEER_WINDOW = 100
SERIES = 100


def profiles(case: ForecastCase, bars: pl.DataFrame) -> Iterator[np.ndarray]:
    """For each bar, the mean of the fitted bars at the same local time of day, and then of the week."""
    if case.season == 1:
        return
    step_us = Span.parse(case.step).us
    local = bars["time"].str.to_datetime(time_zone="UTC").dt.convert_time_zone(case.timezone).dt.replace_time_zone(None)
    numbers = local.dt.epoch("us").to_numpy() // step_us
    fitted = bars["value"].to_numpy()[: case.fitted]
    for period in sorted({case.season, WEEK_US // step_us}):
        slots = numbers % period
        counts = np.bincount(slots[: case.fitted], minlength=period)
        sums = np.bincount(slots[: case.fitted], fitted, period)
        yield np.where(counts, sums / np.maximum(counts, 1), fitted.mean())[slots]


def peer_forecasts(case: ForecastCase, bars: pl.DataFrame) -> dict[str, dict[str, np.ndarray]]:
    """Each peer's one-step forecasts of all bars, under each way of giving it the season."""
    values = bars["value"].to_numpy()
    adjustments = {"plain": (0.0, 1.0)}
    for name, profile in zip(("short", "weekly"), profiles(case, bars), strict=False):
        adjustments[f"less the {name} profile"] = (profile, 1.0)
        if profile.min() > 0:
            adjustments[f"over the {name} profile"] = (0.0, profile)

    def run_peer(peer, offset, factor):
        adjusted = (values - offset) / factor
        return peer.fit(adjusted[: case.fitted]).forward(adjusted, h=1, fitted=True)["fitted"] * factor + offset

    found = {"AutoARIMA": {}, "AutoETS": {}}
    for name, adjustment in adjustments.items():
        found["AutoARIMA"][name] = run_peer(AutoARIMA(approximation=True), *adjustment)
        found["AutoETS"][name] = run_peer(AutoETS(season_length=case.season if name == "plain" else 1), *adjustment)
    if 1 < case.season <= LONGEST_ARIMA_SEASON:
        # The seasonal search is slow, so it gets the plain values and the profile that has done best so far.
        errors = {
            name: np.abs(predicted - values)[case.fitted :].mean() for name, predicted in found["AutoARIMA"].items()
        }
        for name in {"plain", min(errors, key=errors.get)}:
            peer = AutoARIMA(season_length=case.season, approximation=True)
            found["AutoARIMA"][f"seasonal, {name}"] = run_peer(peer, *adjustments[name])
    return found


def accuracy(data: Path) -> None:
    """Each peer is credited with whichever of its set-ups did best on the tested bars."""
    print("| series | ensemble | best member | ensemble / best | last value | AutoARIMA | AutoETS | covered |")
    print("|---|--:|---|--:|--:|--:|--:|--:|")
    ratios = []
    for case in CASES + LEFT_OUT_OF_DESIGN:
        bars = bars_of(case, data)
        rows, predicted, inside = tercet_forecasts(case, bars)
        actual = bars["value"].to_numpy()[rows]
        errors = {name: np.abs(forecasts - actual).mean() for name, forecasts in predicted.items()}
        for name, set_ups in peer_forecasts(case, bars).items():
            errors[name] = min(np.abs(forecasts[rows] - actual).mean() for forecasts in set_ups.values())
        own = errors[ENSEMBLE]
        best = min(MEMBERS, key=errors.get)
        ratios.append([own / errors["AutoARIMA"], own / errors["AutoETS"]])
        others = " | ".join(f"{errors[name]:.4g}" for name in ("last", "AutoARIMA", "AutoETS"))
        print(
            f"| {case.name} | {own:.4g} | {best} | {own / errors[best]:.3f} | {others} | {inside.mean():.1%} |",
            flush=True,
        )
    for name, part in ("all", ratios), ("left out of design", ratios[len(CASES) :]):
        print("{}: {:.3f} of AutoARIMA, {:.3f} of AutoETS".format(name, *np.exp(np.log(part).mean(axis=0))))


def speed(data: Path) -> None:
    """Each peer is fitted already, and is given only the latest bars, which is its quickest way to a next value."""
    for case in CASES[0], CASES[3]:
        bars = bars_of(case, data)
        settings = Forecasting()
        layout = Layout.of_step(case.step, Options({}))
        layout = layout.model_copy(update={"trail": settings.lookback(layout)})
        history = read_history([bars], layout, Columns(), Extras())
        since_us = parse_time(bars["time"][case.fitted], "UTC")
        fitted = target_series(history.until(since_us), layout, "close", has_path=False)
        task = ForecastTask(
            fit_series(fitted, history.known, True, layout, settings, Evolution(), 0, SingleProcess()), layout
        )
        *_, windows = history.closes(layout, lookback=task.lookback, windows=False)
        windows = windows[-LIVE_BARS:]
        values = bars["value"].to_numpy()
        seconds = {
            f"Tercet, {count} series a batch": timed(live(task, windows, count), 3)[0] / count for count in (1, SERIES)
        }
        for peer in (
            AutoARIMA(season_length=case.season, approximation=True),
            AutoETS(season_length=case.season),
            AutoTheta(season_length=case.season),
        ):
            seconds[peer.alias] = timed(forward(peer.fit(values[: case.fitted]), values), 3)[0]
        print(case.name, ", ".join(f"{name} {each / LIVE_BARS * 1e6:.0f} µs" for name, each in seconds.items()))


def live(task, windows, count):
    """Returns a function that steps the task through the closes, in batches of `count` series."""
    names = [str(number) for number in range(count)]
    batches = [TaskInput(names, windows[[row] * count]) for row in range(len(windows))]

    def work():
        state = KeyedState()
        return [task.step(batch, state) for batch in batches]

    return work


def forward(peer, values):
    ends = range(len(values) - LIVE_BARS, len(values))
    return lambda: [peer.forward(values[end - PEER_WINDOW : end], h=1, level=[90]) for end in ends]


if __name__ == "__main__":
    for part in speed, accuracy:
        if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
            part(Path(sys.argv[1]))
