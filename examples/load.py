"""Writes a simulated grid's files: load.csv up to the end of 3 July 2025, and weather.csv up to two days after that.

The load follows the hour, the weekend, public holidays and the heat.
"""

from datetime import UTC, date, datetime

import numpy as np
import polars as pl

HOLIDAYS = [date(2025, 1, 1), date(2025, 1, 20), date(2025, 2, 17), date(2025, 5, 26), date(2025, 6, 19)]
FUTURE_HOURS = 48

rng = np.random.default_rng(0)
times = pl.datetime_range(datetime(2025, 1, 1, tzinfo=UTC), datetime(2025, 7, 5, 23, tzinfo=UTC), "1h", eager=True)
hours = np.arange(len(times))
daylight = -np.cos((hours - 3) * 2 * np.pi / 24)
fronts = np.interp(hours, hours[::36], rng.normal(0, 5, len(hours[::36])))
temperature = 14 - 10 * np.cos(hours * 2 * np.pi / 8766) + 4 * daylight + fronts
is_day_off = ((times.dt.weekday() > 5) | times.dt.date().is_in(HOLIDAYS)).to_numpy()
load = (
    900 + np.where(is_day_off, 60, 180) * (1 + daylight) + 14 * np.abs(temperature - 17) + rng.normal(0, 10, len(hours))
)

pl.DataFrame({"time": times, "load": load.round(1)})[:-FUTURE_HOURS].write_csv("load.csv")
pl.DataFrame({"time": times, "temperature": temperature.round(1)}).write_csv("weather.csv")
