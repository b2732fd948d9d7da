"""Forecasts of many steps as users meet them: from frames, in a library, in a worker, a backtest and the gate."""

import random
from datetime import UTC, date, datetime, timedelta
from functools import cache

import numpy as np
import polars as pl
import pytest
from forecasts.naive_ensemble import forecast_once
from streams.harness import PartitionHarness
from streams.scenario import assert_same, by_series

from tercet.miner import backtest, forecast, forecast_steps, mine
from tercet.miner.forecast_gate import describe_lost_forecasts, describe_worse_forecasts
from tercet.miner.history import read_history
from tercet.miner.runner import run_task
from tercet.models.forecasts import ForecastTask
from tercet.models.forecasts import fit as fitting
from tercet.models.forecasts.ensemble import initial_params
from tercet.models.forecasts.multistep import target_series
from tercet.models.forecasts.state import ForecastState
from tercet.models.task import KeyedState
from tercet.schemas.errors import TercetError
from tercet.schemas.library import Library
from tercet.schemas.library.forecasts import EnsembleParams
from tercet.schemas.records import Forecast
from tercet.schemas.settings import Columns, Extras
from tercet.streams.worker.partition import PartitionConfig

QUICK = {"gep_runs": 1, "gep_generations": 2, "forecast_models": 1}
MINING = {"layers": "4h,1h,30m", "rule": "unanimous", "episodes": 256, "clusters": 2, "motifs": 0, "forecasts": True}
START = datetime(2021, 6, 14, tzinfo=UTC)
MINED_HOURS = 440
HOURS = 520  # past the holiday of 5 July
STEPS = 6


def at(hour):
    return START + timedelta(hours=hour)


def demand(name, seed, first_hour=0):
    """Two ticks an hour, which follow the day and a `heat` that only a known input can foretell."""
    rng = np.random.default_rng(seed)
    hours = np.arange(2 * first_hour, 2 * HOURS) / 2
    heat = np.repeat(rng.uniform(0, 10, len(hours) // 2), 2)
    values = 50 + 10 * np.sin(hours * 2 * np.pi / 24) + 3 * heat + rng.standard_normal(len(hours))
    columns = {"value": values, "heat": heat, "hum": rng.random(len(hours))}
    return pl.DataFrame({"time": [at(hour) for hour in hours], "series": name, **columns})


@cache
def ticks():
    return pl.concat([demand("a", 0), demand("b", 1), demand("new", 2, MINED_HOURS + 10)]).sort("time", "series")


@cache
def library():
    inputs = {"known": "heat", "holidays": "US", "channels": "hum"}
    paths = {"steps": STEPS, "quantiles": "0.02,0.3,0.5,0.95", "forecast_of": "max"}
    mined = mine(ticks().filter(pl.col("time") < at(MINED_HOURS)), **MINING, **QUICK, **inputs, **paths)
    return Library.from_bytes(mined.to_bytes())


@cache
def history():
    return read_history([ticks()], library().layout, Columns(), Extras())


@cache
def replayed():
    task = ForecastTask(library().companions.forecasts, library().layout)
    return by_series([record for output in run_task(history(), library().layout, task) for record in output.records])


def test_a_path_starts_with_the_records_own_forecast_and_its_quantiles_never_cross():
    for records in replayed().values():
        for record in records:
            parsed = Forecast.model_validate(record)
            path = record["path"]
            assert parsed.path.target_time == [parsed.time + timedelta(hours=step) for step in range(STEPS)]
            assert all(path[field][0] == record[field] for field in ("target_time", "value", "lower", "upper"))
            assert path["value"] == path["quantiles"]["0.5"]
            assert path["upper"] == path["quantiles"]["0.95"]
            levels = [path["quantiles"]["0.02"], path["lower"], path["quantiles"]["0.3"], path["value"], path["upper"]]
            assert (np.diff(levels, axis=0) >= 0).all()


def test_the_peak_is_forecast_from_the_known_input_at_every_step():
    peaks = ticks().filter(series="a")["value"].to_numpy().reshape(-1, 2).max(axis=1)
    records = replayed()["a"][:-STEPS]
    assert [record["members"]["last"] for record in records] == peaks[MINED_HOURS - 1 : -STEPS].tolist()
    actual = np.lib.stride_tricks.sliding_window_view(peaks[MINED_HOURS:], STEPS)
    errors = np.abs([record["path"]["value"] for record in records] - actual).mean(axis=0)
    assert errors.max() < 3  # without the heat, it would be 7.5


def test_a_new_series_borrows_from_the_others_from_its_fourth_bar():
    records = replayed()["new"]
    assert len(records) == HOURS - MINED_HOURS - 10 - 3
    assert records[-1]["members"].keys() == {"last", "path"}
    assert 30 < np.mean([record["value"] for record in records]) < 100


def test_a_whole_series_gets_the_same_records_as_its_lookbacks():
    layout = library().layout
    task = ForecastTask(library().companions.forecasts, layout)
    for name, bars in target_series(history(), layout, "max", has_path=True).items():
        found = task.step_bars(bars, np.arange(len(bars)), [name] * len(bars), KeyedState(), history().known)
        assert found.records == replayed()[name]


def test_a_worker_that_restarts_equals_replay(tmp_path):
    config = PartitionConfig("app", library().layout, 0, 1, 100, abstentions=False)
    harness = PartitionHarness(tmp_path, config, library(), ["forecasts"])
    waiting = []
    for (name,), own in ticks().group_by("series", maintain_order=True):
        rows = own.with_columns(pl.col("time").dt.to_string("%+")).to_dicts()
        # Each known value is sent a little before the first path that needs it.
        for row, ahead in zip([None] * 20 + rows, rows + [None] * 20, strict=True):
            if ahead:
                waiting.append((name.encode(), {"time": ahead["time"], "known": {"heat": ahead["heat"]}}))
            if row:
                waiting.append((name.encode(), {field: row[field] for field in ("time", "value", "hum")}))
    rng = random.Random(0)
    while waiting:
        size = rng.choice([1, 3, 150])
        harness.take(*waiting[:size])
        del waiting[:size]
        if rng.random() < 0.3:
            harness.restart()
    expected = {name: [each | {"library": library().id} for each in own[:-1]] for name, own in replayed().items()}
    assert_same("forecasts", by_series(harness.records("forecasts")), expected)


def with_forecasts(model):
    return library().model_copy(update={"companions": library().companions.model_copy(update={"forecasts": model})})


def test_the_gate_tells_damaged_forecasts_from_sound_ones_and_notices_lost_steps():
    model = library().companions.forecasts
    damaged = model.paths.model_copy(update={"widths": 20 * model.paths.widths})
    worse = with_forecasts(model.model_copy(update={"paths": damaged}))
    assert "the loss of its forecasts is" in describe_worse_forecasts(worse, library(), history())
    assert not describe_worse_forecasts(library(), worse, history())
    assert not describe_worse_forecasts(library(), library(), history())
    assert not describe_worse_forecasts(worse, library(), history().of_series(["new"]))

    one_step = with_forecasts(model.model_copy(update={"paths": None, "quantiles": ()}))
    assert "--steps 6 --quantiles 0.02,0.3,0.5,0.95" in describe_lost_forecasts(one_step, library())
    assert not describe_lost_forecasts(library(), one_step)


def test_a_path_skips_closed_days_and_a_frame_has_a_row_for_each_step(monkeypatch):
    monkeypatch.setattr(fitting, "_MANY_SERIES", 0)  # as for a thousand series
    monkeypatch.setattr(fitting, "_MIN_QUICK_BARS", 50)
    days = pl.date_range(date(2021, 1, 4), date(2021, 7, 1), "1d", eager=True)
    days = days.filter(days.dt.weekday() < 6)
    frame = pl.DataFrame({"time": days, "value": np.random.default_rng(0).poisson(0.4, len(days))})
    found = forecast_steps(forecast(frame.to_pandas(), step="1d", steps=4, **QUICK))
    assert " ".join(found) == "series time steps_ahead target_time value lower upper mean 0.1 0.5 0.9"
    assert found["target_time"].dt.day.tolist() == [2, 5, 6, 7]
    assert found["steps_ahead"].tolist() == [1, 2, 3, 4]
    assert found["lower"].min() == 0
    assert found["mean"].mean() == pytest.approx(0.4, abs=0.25)


@pytest.mark.parametrize(
    ("step", "targets"),
    [
        ("1h", ["03 11:30", "03 12:30", "05 09:30", "05 10:30"]),
        ("1d", ["03 09:30", "05 09:30", "08 09:30", "09 09:30"]),
    ],
)
def test_a_path_skips_a_markets_nights_holidays_and_weekends(step, targets):
    """The exchange closed at 13:00 on 3 July 2024, and opened again on Friday 5 July."""
    zone = "America/New_York"
    times = pl.datetime_range(date(2024, 6, 3), date(2024, 7, 4), "30m", time_zone=zone, eager=True)[:-26]  # to 11:00
    times = times if step == "1h" else times.filter(times.dt.hour() == 12)
    frame = pl.DataFrame({"time": times, "value": 100 + np.random.default_rng(0).normal(size=len(times)).cumsum()})
    found = forecast_steps(forecast(frame, step=step, steps=4, holidays="XNYS", **QUICK))
    assert found["target_time"].dt.convert_time_zone(zone).dt.strftime("%d %H:%M").to_list() == targets


def test_a_backtest_scores_each_step_beside_seasonal_naive():
    frame = demand("a", 0).with_columns(pl.col("value") - 3 * pl.col("heat"))
    result = backtest(frame, value="value", **MINING, **QUICK, steps=STEPS, refits=1, season=24)
    scores = result.findings.forecasts.by_step
    closes = frame["value"].to_numpy()[1::2]
    for step, score in enumerate(scores, 1):
        assert (score.step, score.bars) == (step, scores[0].bars - step + 1)
        assert score.naive_error == pytest.approx(np.abs(closes[24:] - closes[:-24])[-score.bars :].mean())
        assert score.against_naive < 0.9
        assert score.covered == pytest.approx(0.9, abs=0.08)
    assert len(scores) == STEPS
    assert "Steps ahead" in repr(result)
    assert "The last paths of one series" in result.html()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"steps": 0}, "steps"),
        ({"steps": 10**6}, "1008"),
        ({"quantiles": "0.5,1"}, "quantiles"),
        ({"quantiles": "ten"}, "quantiles"),
        ({"steps": 1000, "quantiles": tuple(np.arange(1, 50) / 50)}, "at most 25,000"),
        ({"steps": 900, "step": "1y"}, "500 years"),
    ],
)
def test_bad_settings_are_refused(options, cause):
    with pytest.raises(TercetError, match=cause):
        forecast(ticks(), **{"step": "1h"} | options)


def test_a_member_that_a_library_does_not_name_joins_its_ensemble():
    stored = initial_params(1.0, 0.9).model_dump()
    for field in ("regrets", "weights", "slopes"):
        stored[field]["retired"] = stored[field].pop("grey")
    state = ForecastState.begin("", 0.9, EnsembleParams(**stored))
    pending = forecast_once(state, 0, [0.0, 0, 0, 0, 3, 0, 0, 5])
    assert pending.value == 1
    assert {"grey", "path"} <= state.params.weights.keys()
