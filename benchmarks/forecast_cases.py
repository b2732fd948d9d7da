"""The real series that forecasts are measured on."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from tercet.miner.forecasts import forecast_sources
from tercet.miner.history import read_history
from tercet.models.history import series_of
from tercet.models.parallel import SingleProcess
from tercet.schemas.records import ENSEMBLE, MEMBERS
from tercet.schemas.settings import Columns, Extras, Layout, Options
from tercet.schemas.time import iso


class ForecastCase(NamedTuple):
    """One column of one file: its bars, and how many of the last are fitted on and tested."""

    name: str
    file: str
    column: str
    step: str
    fitted: int
    tested: int
    season: int
    """The shortest season, which statsforecast is told. Tercet finds its own."""
    of: str = "close"
    timezone: str = "UTC"
    series: str = ""


CASES = [
    ForecastCase("traffic, I-94", "traffic_i94_hourly", "traffic_volume", "1h", 2688, 2000, 24),
    ForecastCase("traffic, PeMS", "traffic_pems_5min", "flow", "15m", 2592, 1440, 96, of="sum"),
    ForecastCase("power", "electricity_victoria_30min", "demand", "1h", 2688, 2000, 24, "mean", "Australia/Melbourne"),
    ForecastCase("wave height", "ocean_waves_44007_hourly", "wave_height_m", "1h", 2688, 2000, 1),
    ForecastCase("air temperature", "ocean_tplm2_hourly", "air_temp_c", "1h", 2688, 2000, 24),
    ForecastCase("sunspots, monthly", "sunspots_monthly", "sunspots", "1mo", 2000, 820, 1),
    ForecastCase("oil, daily", "oil_wti_spot_daily", "price", "1d", 2688, 2000, 1),
    ForecastCase(
        "bike trips", "bike_bay_area_hourly", "trips", "1h", 2688, 2000, 24, "close", "US/Pacific", "San Francisco"
    ),
    ForecastCase(
        "power, daily", "electricity_victoria_30min", "demand", "1d", 730, 365, 7, "sum", "Australia/Melbourne"
    ),
]
LEFT_OUT_OF_DESIGN = [
    ForecastCase("air pressure", "ocean_tplm2_hourly", "pressure_hpa", "1h", 2688, 2000, 24),
    ForecastCase("wind", "ocean_tplm2_hourly", "wind_ms", "1h", 2688, 2000, 24),
    ForecastCase("wave period", "ocean_waves_44007_hourly", "wave_period_s", "3h", 2688, 2000, 1),
    ForecastCase("Brent, hourly", "oil_brent_1h", "close", "1h", 2688, 2000, 1),
    ForecastCase("sunspots, yearly", "sunspots_yearly", "sunspots", "1y", 221, 88, 1),
]


def bars_of(case: ForecastCase, data: Path) -> pl.DataFrame:
    """The file's last bars, one row each."""
    options = Options({"value": case.column, "timezone": case.timezone})
    layout = Layout.of_step(case.step, options)
    history = read_history([data / f"{case.file}.csv.gz"], layout, options.get(Columns), Extras())
    bars = series_of(history, layout, case.of)[case.series or "default"][-case.fitted - case.tested :]
    starts_us = history.bars.start_us[np.searchsorted(history.bars.end_us, bars.ends_us)]
    return pl.DataFrame({"time": list(map(iso, starts_us.tolist())), "value": bars.values})


def tercet_forecasts(case: ForecastCase, bars: pl.DataFrame) -> tuple[np.ndarray, dict[str, np.ndarray], np.ndarray]:
    """The rows that got a forecast, each method's forecasts of them, and whether each fell in its range."""
    options = Options({"timezone": case.timezone})
    since = bars["time"][case.fitted]
    parts = forecast_sources([bars], case.step, since, options, SingleProcess())
    by_time = {record["target_time"]: record for part in parts for record in part}
    rows = np.array([row for row, time in enumerate(bars["time"]) if time in by_time])
    records = [by_time[time] for time in bars["time"][rows]]
    actual = bars["value"].to_numpy()[rows]
    forecasts = {
        name: np.array([each["members"].get(name, each["members"]["last"]) for each in records]) for name in MEMBERS
    }
    lower, value, upper = np.array([(each["lower"], each["value"], each["upper"]) for each in records]).T
    return rows, {ENSEMBLE: value} | forecasts, (lower <= actual) & (actual <= upper)
