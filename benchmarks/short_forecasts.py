"""Forecasts from short histories, on series that come with statsmodels and statsforecast."""

from datetime import date

import numpy as np
import polars as pl
from statsforecast.models import AutoARIMA, AutoETS
from statsforecast.utils import AirPassengers
from statsmodels.datasets import co2, elec_equip, elnino, macrodata, nile

from tercet.miner import forecast
from tercet.schemas.records import MEMBERS

FITTED = 60
MOST_TESTED = 140


def cases():
    """Each one's name, values, and months a bar."""
    yield "air passengers", AirPassengers, 1
    yield "CO₂", co2.load().data["co2"].interpolate().resample("MS").mean(), 1
    yield "sea temperature", elnino.load().data.iloc[:, 1:].to_numpy().ravel(), 1
    yield "equipment orders", elec_equip.load().data.iloc[:, 0], 1
    yield "Nile", nile.load().data["volume"], 12
    for column, values in macrodata.load().data.iloc[:, 2:].items():
        yield f"US {column}", values, 3


def row(values, months):
    """The error against the best member's, AutoARIMA's and AutoETS's, and the coverage."""
    times = pl.date_range(date(1800, 1, 1), date(2100, 1, 1), f"{months}mo", eager=True)[: len(values)]
    found = forecast(pl.DataFrame({"time": times, "value": values}), step=f"{months}mo", from_=times[FITTED])[:-1]
    actual = values[FITTED:]
    members = found["members"].struct.unnest()
    rivals = [min(np.abs(members[name].fill_null(members["last"]).to_numpy() - actual).mean() for name in MEMBERS)]
    for kind in AutoARIMA, AutoETS:
        peer = kind(season_length=12 // months).fit(values[:FITTED])
        forecasts = [peer.forward(values[:end], h=1)["mean"][0] for end in range(FITTED, len(values))]
        rivals.append(np.abs(forecasts - actual).mean())
    lower, value, upper = found.select("lower", "value", "upper").to_numpy().T
    return *np.abs(value - actual).mean() / rivals, np.mean((lower <= actual) & (actual <= upper))


if __name__ == "__main__":
    rows = []
    for name, values, months in cases():
        rows.append(row(np.asarray(values, float)[: FITTED + MOST_TESTED], months))
        print("{}: {:.3f} of the best member, {:.2f} of AutoARIMA, {:.2f} of AutoETS, {:.1%}".format(name, *rows[-1]))
    print("geometric means:", np.exp(np.log(rows).mean(axis=0)).round(3), "medians:", np.median(rows, axis=0).round(3))
