"""The real series that forecasts of many steps are measured on, and the origins at which they are scored."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

DECILES = np.arange(1, 10) / 10
ORIGINS = 40
_RULES = {"1h": "1h", "1d": "1D", "1mo": "MS"}
SEASONS = {"1h": [24, 168], "1d": [7], "1mo": [12]}


class PathCase(NamedTuple):
    """One column of one file. It is fitted from `since` to `split`, and tested from there to `until`."""

    name: str
    file: str
    column: str
    step: str
    steps: int
    since: str
    split: str
    until: str
    known: tuple[str, ...] = ()
    series: str = ""


_POWER = ("electricity_victoria_30min", "demand")
_BIKES = ("bike_bay_area_hourly", "trips")
_TRAFFIC = ("traffic_i94_hourly", "traffic_volume")
_WAVES = ("ocean_waves_44007_hourly", "wave_height_m")
_BAY = "ocean_tplm2_hourly"
_WEATHER = ("temperature", "holiday")
CASES = [
    PathCase("power, 5 months", *_POWER, "1h", 24, "2012-08", "2013-01", "2013-03"),
    PathCase("power with weather, 5 months", *_POWER, "1h", 24, "2012-08", "2013-01", "2013-03", _WEATHER),
    PathCase("traffic, 5 months", *_TRAFFIC, "1h", 24, "2017-02", "2017-07", "2017-09"),
    PathCase("bike trips, 5 months", *_BIKES, "1h", 24, "2014-03", "2014-08", "2014-10", series="San Francisco"),
    PathCase(
        "casual riders, 5 months",
        _BIKES[0],
        "customer",
        "1h",
        24,
        "2014-05",
        "2014-10",
        "2014-12",
        series="San Francisco",
    ),
    PathCase("dew point, 5 months", _BAY, "dew_point_c", "1h", 24, "2020-02", "2020-07", "2020-09"),
    PathCase("wave period, 5 months", _WAVES[0], "wave_period_s", "1h", 24, "2010-01", "2010-06", "2010-08"),
    PathCase(
        "water with air, 5 months", _BAY, "water_temp_c", "1h", 24, "2020-06", "2020-11", "2021-01", ("air_temp_c",)
    ),
    PathCase("power, daily", *_POWER, "1d", 14, "2012-01", "2014-01", "2014-12"),
    PathCase("traffic, daily", *_TRAFFIC, "1d", 14, "2016-01", "2017-10", "2018-09"),
    PathCase("bike trips, daily", *_BIKES, "1d", 7, "2014-01", "2014-08", "2014-12", series="San Francisco"),
    PathCase("waves, daily", *_WAVES, "1d", 7, "2006-01", "2011-01", "2012-12"),
    PathCase("sunspots, monthly", "sunspots_monthly", "sunspots", "1mo", 12, "1749-01", "1920-01", "1983-12"),
    PathCase("oil, monthly", "oil_wti_spot_daily", "price", "1mo", 12, "1986-01", "2010-01", "2026-06"),
    PathCase("waves, monthly", *_WAVES, "1mo", 6, "1996-01", "2007-01", "2017-09"),
]


def read_bars(case: PathCase, data: Path) -> pd.DataFrame:
    """The mean of each bar, on a regular UTC index. A bar without ticks is NaN."""
    ticks = pd.read_csv(data / f"{case.file}.csv.gz")
    if case.series:
        ticks = ticks[ticks["series"] == case.series]
    ticks = ticks.set_index(pd.to_datetime(ticks["time"], utc=True)).sort_index()
    bars = ticks[[case.column, *case.known]].astype(float).resample(_RULES[case.step]).mean()
    return bars.rename(columns={case.column: "value"}).loc[case.since : case.until]


def fitted_count(case: PathCase, bars: pd.DataFrame) -> int:
    return int(bars.index.searchsorted(pd.Timestamp(case.split, tz="UTC")))


def draw_origins(values: np.ndarray, first: int, steps: int, count: int = ORIGINS) -> np.ndarray:
    """Positions from `first` on, where the bar and all the steps after it have a value."""
    whole = [at for at in range(first, len(values) - steps) if np.isfinite(values[at : at + steps + 1]).all()]
    return np.sort(np.random.default_rng(0).permutation(whole)[:count])


def following(values: np.ndarray, origins: np.ndarray, steps: int) -> np.ndarray:
    """(origins, steps): the values that came."""
    return values[origins[:, None] + np.arange(1, steps + 1)]


def cache_file(cache: Path, case: PathCase, peer: str) -> Path:
    """Where a peer's deciles, as (origins, steps, deciles), are kept."""
    return cache / f"{case.name} by {peer}.npy"
