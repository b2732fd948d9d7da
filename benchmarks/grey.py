"""The grey forecaster's error beside its baselines, and its step against greytheory. Runs in the peers' environment."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from greytheory import GM11
from numpy.lib.stride_tricks import sliding_window_view
from one_core import timed
from statsmodels.tsa.arima.model import ARIMA

from tercet.models.forecasts.grey import GreyForecaster, fit_grey, fit_window
from tercet.models.seasonality import find_season, seasonal_factors
from tercet.schemas.library.forecasts import WINDOW_LENGTHS, GreyModel
from tercet.schemas.time import Span

TARGETS = {"PeMS": 10.5, "I-94": 6.2}
SPEED_TARGET = 20
TIMED_CLOSES = 100


def tasks(folder: Path) -> Iterator[tuple[str, pd.Series, str]]:
    """Each series on its local clock with NaN in its gaps, and the day that its test begins."""

    def read(name: str, column: str, zone: str | None = None) -> pd.Series:
        table = pd.read_csv(folder / f"{name}.csv.gz")
        times = pd.DatetimeIndex(pd.to_datetime(table["time"], utc=True)).tz_convert(zone).tz_localize(None)
        return table[column].groupby(times).first()

    lane = read("traffic_pems_5min", "flow").resample("15min").sum(min_count=3)
    yield "PeMS", lane.dropna(), "2016-03-01"  # whole days, joined end to end
    yield "PeMS, gaps kept", lane, "2016-03-01"
    yield "I-94", read("traffic_i94_hourly", "traffic_volume")["2018-04-02":"2018-09-16"].asfreq("h"), "2018-07-23"
    yield "power", read("electricity_victoria_30min", "demand", "Australia/Melbourne").asfreq("30min"), "2014-01-01"
    yield "waves", read("ocean_waves_44007_hourly", "wave_height_m")["2010":"2012"].asfreq("h"), "2012-01-01"


def windows_of(values: np.ndarray) -> np.ndarray:
    return sliding_window_view(np.r_[np.full(12, np.nan), values], 13).copy()


def grey(values: np.ndarray, hours: np.ndarray, split: int) -> np.ndarray:
    """The forecast of each bar from the split on."""
    model = fit_grey(values[:split], hours[:split])
    windows = windows_of(values)[split - 1 : -1]
    windows[0, 0] = np.nan  # the fit has scored that close already
    series = np.zeros(len(windows), int)
    return GreyForecaster(model).step(model.scores[None].copy(), series, windows, hours[split - 1 : -1], hours[split:])


def plain(values: np.ndarray, split: int) -> np.ndarray:
    windows = windows_of(values)[split - 1 : -1, -6:]
    forecasts = [fit_window(window).forecast if np.isfinite(window).all() else np.nan for window in windows]
    return np.clip(forecasts, windows.min(axis=1) / 2, windows.max(axis=1) * 2)


def compare_errors(name: str, series: pd.Series, test_from: str) -> float:
    values = series.to_numpy(float)
    hours = series.index.hour.to_numpy()
    split = series.index.searchsorted(test_from)
    step = Span((series.index[1] - series.index[0]).value // 1000)
    numbers = series.index.as_unit("us").asi8 // step.us
    known = np.flatnonzero(np.isfinite(values[:split]))
    season = find_season(values[known], numbers[known], step, longest=2016)
    profile = seasonal_factors(season, numbers)
    adjusted = values / profile
    arma = ARIMA(adjusted[:split], order=(1, 0, 1)).fit().apply(adjusted).predict()
    slots = numbers % (season.bars if season else 1)
    forecasts = np.array(
        [
            grey(adjusted, hours, split) * profile[split:],
            grey(values, hours, split),
            plain(values, split),
            plain(adjusted, split) * profile[split:],
            series.groupby(slots).ffill().groupby(slots).shift().to_numpy()[split:],
            (arma * profile)[split:],
        ]
    )
    scored = np.isfinite(forecasts).all(axis=0) & (values[split:] > 0)
    errors = 100 * np.abs(forecasts[:, scored] / values[split:][scored] - 1).mean(axis=1)
    cells = " | ".join(f"{error:.2f}" for error in errors)
    print(f"| {name} | {season.bars if season else 'none'} | {scored.sum():,} | {cells} |", flush=True)
    return errors[0]


def candidate_windows(model: GreyModel, window: np.ndarray) -> list[np.ndarray]:
    by_length = zip(WINDOW_LENGTHS, model.orders, strict=True)
    return [window[-length:][order[:length]] for length, orders in by_length for order in orders]


def greytheory(window: list[float]) -> float:
    model = GM11()
    for position, value in enumerate(window):
        model.add_pattern(value, str(position))
    return model.forecast()[-1].forecast_value


def compare_speed(series: pd.Series) -> float:
    values = series.to_numpy(float)
    hours = series.index.hour.to_numpy()
    fitting_seconds, model = timed(lambda: fit_grey(values, hours), repeats=2)
    windows = windows_of(values)
    closes = np.flatnonzero(np.isfinite(windows).all(axis=1))[-TIMED_CLOSES:]
    forecaster = GreyForecaster(model)
    scores = model.scores[None].copy()
    columns = np.zeros(len(closes), int), windows[closes], hours[closes], (hours[closes] + 1) % 24
    singles = [[column[close : close + 1] for column in columns] for close in range(len(closes))]
    fitted = [window.tolist() for close in closes for window in candidate_windows(model, windows[close])]
    their_seconds, expected = timed(lambda: [greytheory(window) for window in fitted], repeats=2)
    np.testing.assert_allclose([fit_window(window).forecast for window in fitted], expected, rtol=1e-6)
    batch_seconds, _ = timed(lambda: forecaster.step(scores, *columns), repeats=20)
    single_seconds, _ = timed(lambda: [forecaster.step(scores, *single) for single in singles], repeats=20)
    print("\n| 90 fits | µs a close | times faster |\n|---|--:|--:|")
    for name, seconds in (
        ("greytheory", their_seconds),
        ("Tercet, one close a call", single_seconds),
        (f"Tercet, {len(closes)} closes a call", batch_seconds),
    ):
        print(f"| {name} | {seconds / len(closes) * 1e6:,.1f} | {their_seconds / seconds:,.0f} |")
    print(f"\nFitting {len(values):,} bars takes {fitting_seconds:.2f} s.")
    return their_seconds / single_seconds


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit("Give the folder of series.")
    found = {name: (series, test_from) for name, series, test_from in tasks(Path(sys.argv[1]))}
    print(
        "| series | season | bars | grey | no profile | GM(1,1) | GM(1,1), profile | seasonal naive | ARMA, profile |"
    )
    print("|---" + "|--:" * 8 + "|")
    errors = {name: compare_errors(name, *task) for name, task in found.items()}
    lead = compare_speed(found["I-94"][0])
    if missed := [name for name, target in TARGETS.items() if errors[name] > target]:
        sys.exit(f"MAPE is over its target on {' and '.join(missed)}.")
    if lead < SPEED_TARGET:
        sys.exit(f"The lead, {lead:.0f} times, is under the target of {SPEED_TARGET}.")


if __name__ == "__main__":
    main()
