"""Forecasts as users meet them: from files and frames, and in a backtest."""

import json
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
import synthetic
from mined import run

from tercet.miner import backtest, forecast
from tercet.miner import forecasts as forecast_files
from tercet.miner.frames import FrameBuilder, forecast_schema
from tercet.miner.history import read_history
from tercet.miner.runner import run_task
from tercet.models.forecasts import ForecastTask
from tercet.models.forecasts import fit as fitting
from tercet.models.forecasts.fit import fit_series
from tercet.models.forecasts.multistep import target_series
from tercet.models.parallel import SingleProcess
from tercet.schemas.errors import TercetError
from tercet.schemas.records import MEMBERS, Forecast
from tercet.schemas.settings import Columns, Evolution, Extras, Forecasting, Layout, Options
from tercet.schemas.time import to_us

QUICK = {"gep_runs": 3, "gep_generations": 10}
NOISE = np.random.default_rng(0).standard_normal(600)


def at(tick):
    return synthetic.START + timedelta(minutes=tick)


def scored(frame, since, step="1m", **options):
    actual = frame.rename({"time": "target_time", "value": "actual"})
    return forecast(frame, step=step, from_=since, **QUICK | options).join(
        actual, on=["target_time", *{"series"} & {*frame.columns}]
    )


def mean_error(found, member=None):
    return ((found["members"].struct[member] if member else found["value"]) - found["actual"]).abs().mean()


def test_the_command_prints_each_bar_from_then_on_and_ranks_change_nothing(tmp_path, capsys):
    synthetic.waves(3, 400).write_csv(path := tmp_path / "ticks.csv")
    words = ["forecast", path, "--step", "1m", "--from", at(300), "--gep-generations", 5, "--forecast-models", 2]
    status, out, _ = run(capsys, *words)
    records = [Forecast.model_validate(json.loads(line)) for line in out.splitlines()]
    assert status == 0
    assert [each.target_time for each in records if each.series == "s1"] == [at(tick) for tick in range(300, 401)]
    assert all(each.lower < each.value < each.upper and each.members.keys() > {"grey", "gep"} for each in records)
    ranked = subprocess.run(
        [sys.executable, "-m", "tercet.cli", *map(str, words), "--ranks", "2"], capture_output=True, text=True
    )
    assert ranked.stdout == out, ranked.stderr


def test_without_a_time_it_forecasts_the_bar_after_the_file():
    found = forecast(synthetic.waves(2, 200).to_pandas(), step="2m", **QUICK)
    assert found[["series", "target_time"]].values.tolist() == [["s0", at(200)], ["s1", at(200)]]


def test_fitting_once_as_for_many_series_loses_next_to_nothing(monkeypatch):
    minutes = np.arange(3500)
    frame = synthetic.frame(20 + 5 * np.sin(minutes * 2 * np.pi / 30) + np.random.default_rng(0).standard_normal(3500))
    monkeypatch.setattr(fitting, "_HOLDOUT_BARS_IN_ALL", 0)
    twice = mean_error(scored(frame, at(3100)))
    monkeypatch.setattr(fitting, "_MANY_SERIES", 0)
    once = mean_error(scored(frame, at(3100)))
    assert once != twice
    assert once == pytest.approx(twice, rel=0.02)


def test_no_forecast_sees_its_future():
    frame = synthetic.wave(600)
    changed = frame.with_columns(value=pl.when(pl.col("time") >= at(500)).then(-5).otherwise("value"))
    one, other = (forecast(each, step="1m", from_=at(400), **QUICK) for each in (frame, changed))
    assert one[:101].equals(other[:101])
    assert one["value"][101] != other["value"][101]


def test_a_season_is_found_and_used_and_a_walk_gets_no_worse_than_the_last_value():
    shape = np.random.default_rng(1).uniform(20, 80, 17)
    found = scored(synthetic.frame(np.resize(shape, 600) + NOISE), at(400))
    assert found["members"].struct.unnest().null_count().sum_horizontal().item() == 0
    assert mean_error(found) < 1.15 * np.abs(NOISE[400:]).mean() < mean_error(found, "seasonal_naive")
    found = scored(synthetic.walk(2000), at(1000))
    assert mean_error(found) < 1.02 * mean_error(found, "last")


@pytest.mark.parametrize(("scale", "shift"), [(1e-12, 0), (1e18, 0), (1, 1e9), (-1, 0)])
def test_units_do_not_matter(scale, shift):
    frame = synthetic.wave(600)
    usual, found = (scored(each, at(400)) for each in (frame, frame.with_columns(pl.col("value") * scale + shift)))
    assert mean_error(found) / abs(scale) == pytest.approx(mean_error(usual), rel=0.05)


AWKWARD = {
    "zeros": np.zeros(600),
    "a constant": np.full(600, -7.5),
    "sparse counts": np.random.default_rng(2).poisson(0.2, 600).astype(float),
    "still, and then moving": np.r_[np.ones(450), NOISE[:150]],
    "moving, and then still": np.r_[NOISE[:450], np.ones(150)],
    "one wild tick": np.where(np.arange(600) == 450, 1e30, NOISE),
    "a wild tick in the history": np.where(np.arange(600) == 9, 1e30, NOISE),
    "a ramp": np.arange(600.0),
    "growth": 1.05 ** np.arange(600),
}


@pytest.mark.parametrize("kind", AWKWARD)
@pytest.mark.parametrize("fitted", [12, 40, 400])
def test_awkward_series_get_finite_forecasts(kind, fitted):
    values = AWKWARD[kind]
    found = scored(synthetic.frame(values), at(fitted))
    assert len(found) == 600 - fitted
    assert np.isfinite(found.select("value", "lower", "upper").to_numpy()).all()
    assert ((found["lower"] <= found["value"]) & (found["value"] <= found["upper"])).all()
    assert values.min() < 0 or found["lower"].min() >= 0
    assert found["actual"].is_between(found["lower"], found["upper"]).mean() > 0.82
    assert (found["upper"] - found["lower"])[-1] < 10 * np.median(np.abs(np.diff(values)[-20:])) + 5
    assert mean_error(found[-100:]) <= 1.2 * mean_error(found[-100:], "last") + 0.01


def test_after_a_hole_the_members_come_back_one_by_one():
    frame = synthetic.wave(600).with_columns(pl.col("time") + pl.duration(days=30 * (pl.col("time") >= at(500))))
    members = forecast(frame, step="1m", from_=at(400), **QUICK)["members"].struct.unnest()
    assert members["last"].null_count() == members["autoregression"].null_count() == 0
    assert members["neighbours"].is_null().arg_true().to_list() == list(range(101, 116))


def test_a_market_that_closes_has_its_next_open_day_forecast():
    days = pl.datetime_range(datetime(2020, 1, 1, tzinfo=UTC), datetime(2021, 6, 30, tzinfo=UTC), "1d", eager=True)
    days = days.filter(days.dt.weekday() < 6)
    frame = pl.DataFrame({"time": days, "value": NOISE[: len(days)].cumsum()})
    found = forecast(frame, step="1d", from_="2021-01-04", **QUICK)
    assert found["target_time"][:-1].to_list() == days.filter(days >= datetime(2021, 1, 4, tzinfo=UTC)).to_list()
    assert found["members"].struct["grey"].null_count() == 0


def test_a_fortnight_shows_a_markets_hours_which_hold_through_a_clock_change(caplog):
    zone = "America/New_York"
    rng = np.random.default_rng(3)
    hours = pl.datetime_range(date(2021, 1, 4), date(2021, 12, 1), "1h", time_zone=zone, eager=True)
    is_open = (hours.dt.weekday() < 6) & hours.dt.hour().is_between(9, 15)
    frame = pl.DataFrame({"time": hours.dt.convert_time_zone("UTC"), "value": rng.standard_normal(len(hours)).cumsum()})
    frame = frame.filter(is_open)
    found = forecast(frame, step="1h", from_="2021-01-19", timezone=zone, **QUICK)
    assert found["target_time"][:-1].to_list() == frame["time"][77:].to_list()
    openings = scored(frame, "2021-06-01", "1h", timezone=zone).filter(pl.col("time") < pl.col("target_time"))
    assert openings["actual"].is_between(openings["lower"], openings["upper"]).mean() > 0.8
    assert "--timezone" not in caplog.text
    forecast(frame, step="1h", **QUICK)
    assert "If they follow a local clock, give its --timezone" in caplog.text


def test_a_short_history_with_a_season_that_grows_is_forecast_nearly_to_its_noise():
    truth = 1.01 ** np.arange(150) * np.resize(np.random.default_rng(4).uniform(60, 140, 12), 150)
    months = pl.date_range(date(1950, 1, 1), date(1962, 6, 1), "1mo", eager=True).cast(pl.Datetime("us", "UTC"))
    values = truth * (1 + 0.02 * NOISE[:150])
    found = scored(pl.DataFrame({"time": months, "value": values}), months[36], "1mo")
    assert mean_error(found) < 1.4 * np.abs(values - truth)[36:].mean()


def test_a_spike_at_one_time_each_day_is_no_fault():
    values = np.where(np.arange(2400) % 144 == 7, 500, np.resize(NOISE[:599], 2400))
    times = pl.datetime_range(at(0), at(23990), "10m", eager=True)
    assert mean_error(scored(pl.DataFrame({"time": times, "value": values}), at(18000), "10m")) < 1.2


def test_a_file_gets_the_same_forecasts_as_the_engine_makes(monkeypatch):
    monkeypatch.setattr(forecast_files, "_CLOSES_A_ROUND", 100)
    frame = synthetic.waves(2, 500)
    options = Options(QUICK)
    layout = Layout.of_step("1m", options, Forecasting().lookback(Layout.of_step("1m", options)))
    history = read_history([frame], layout, Columns(), Extras())
    before = target_series(history.until(to_us(at(250))), layout, "close", has_path=False)
    model = fit_series(before, history.known, False, layout, Forecasting(), options.get(Evolution), 0, SingleProcess())
    builder = FrameBuilder(forecast_schema())
    for output in run_task(history, layout, ForecastTask(model, layout)):
        builder.add(output.records)
    live = builder.frame()
    assert live.sort("series", "time").equals(forecast(frame, step="1m", from_=at(250), **QUICK).sort("series", "time"))


def test_empty_bars_and_an_early_end_are_named(caplog):
    frame = synthetic.wave(600)
    forecast(frame.filter(NOISE > 0.5), step="1m", **QUICK)
    assert "Most bars of default are empty" in caplog.text
    assert forecast(frame, step="1m", from_=at(700), **QUICK).is_empty()
    assert "No forecasts for default: the data ends before 2020-01-01T11:40" in caplog.text
    with pytest.raises(TercetError, match="'' is not a time"):
        forecast(frame, step="1m", from_="")


def test_too_short_a_history_is_named(caplog):
    with pytest.raises(TercetError, match="fewer than 12 bars of 1m before 2020-01-01T00:11"):
        forecast(synthetic.wave(100), step="1m", from_=at(11))
    both = pl.concat([synthetic.wave(100, name="long"), synthetic.wave(5, name="short")])
    assert forecast(both, step="1m")["series"].to_list() == ["long"]
    assert "No forecasts for short: fewer than 12 bars" in caplog.text


@pytest.mark.parametrize(("of", "last"), [("close", 99), ("mean", 98.5), ("sum", 197), ("max", 99), ("min", 98)])
def test_each_figure_of_a_bar_can_be_forecast(of, last):
    assert forecast(synthetic.frame(np.arange(100.0)), step="2m", forecast_of=of)["members"][0]["last"] == last


def test_a_backtest_shows_each_member_beside_the_last_value_and_arima():
    options = {"layers": synthetic.LAYERS, "refits": 2, "rule": "unanimous", "forecasts": True, "coverage": 0.8}
    result = backtest(synthetic.wave(3000), **options, **QUICK)
    found = result.findings.forecasts
    errors = {each.name: each.against_last for each in found.methods}
    assert list(errors) == ["ensemble", *MEMBERS, "ARIMA"]
    assert errors["ensemble"] < 0.8 < errors["last"] == 1
    assert found.bars == pytest.approx(result.findings.calls.occasions, abs=2)
    assert found.covered == pytest.approx(0.8, abs=0.03)
    assert "The 80% range held" in repr(result)
    assert "evolved formulas" in result.html()


@pytest.mark.parametrize("bars", [{"step": "10m"}, {"layers": "40m,10m,1m"}])
def test_a_last_bar_that_the_file_cuts_short_is_forecast_and_not_learnt_from(bars, caplog):
    whole = synthetic.waves(2, 600)
    is_cut = pl.col("series") == whole["series"][0]
    options = {"forecast_of": "sum", **bars, **QUICK}
    assert set(forecast(whole, **options)["target_time"].dt.minute()) == {0}
    assert "too few ticks" not in caplog.text
    found = forecast(whole.filter(~is_cut | (pl.int_range(pl.len()).over("series") < 594)), **options)
    assert f"The last bar of {whole['series'][0]} has too few ticks" in caplog.text
    assert found.equals(forecast(whole.filter(~is_cut | (pl.int_range(pl.len()).over("series") < 590)), **options))
