"""Wild values, changes of level and of spread, and short histories."""

from datetime import UTC, datetime

import msgspec
import numpy as np
import polars as pl
import pytest
from forecasts.naive_ensemble import forecast_once

from tercet.miner import forecast
from tercet.models.bars.grid import make_grid
from tercet.models.forecasts.despiking import despike_history, despike_window, find_jump_limit
from tercet.models.forecasts.ensemble import initial_params
from tercet.models.forecasts.state import ForecastState
from tercet.schemas.time import DAY_US, Span

BARS = 420
FITTED = 300
CHANGE = 320
DAYS = np.arange(BARS)
TRUTH = 800 + 90 * np.cos(DAYS * 2 * np.pi / 7)
NOISE = np.random.default_rng(11).normal(0, 12, BARS)


def forecasts(series, fitted=FITTED, step="1d"):
    """For each series, the forecasts of its bars from `fitted` on, beside what came."""
    times = pl.datetime_range(datetime(2001, 1, 1, tzinfo=UTC), datetime(2060, 1, 1, tzinfo=UTC), step, eager=True)
    frame = pl.concat(
        pl.DataFrame({"time": times[: len(values)], "series": name, "value": values}) for name, values in series.items()
    )
    found = forecast(frame, step=step, from_=times[fitted], gep_runs=1, gep_generations=5)
    found = found.join(frame.rename({"time": "target_time", "value": "actual"}), on=["series", "target_time"])
    found = found.sort("time").with_columns(
        width=pl.col("upper") - pl.col("lower"), missed=~pl.col("actual").is_between("lower", "upper")
    )
    return {name: found.filter(series=name) for name in series}


def replaced(values, wild):
    values = values.copy()
    values[list(wild)] = list(wild.values())
    return values


WILD = {
    "one high": {CHANGE: 4e5},
    "one low": {CHANGE: -4e5},
    "a dropout": {CHANGE: 0},
    "a modest one": {CHANGE: TRUTH[CHANGE] + 300},
    "three in a row": {CHANGE: 9999, CHANGE + 1: 9999, CHANGE + 2: 9999},
    "scattered": {CHANGE: 1e30, CHANGE + 3: 0, CHANGE + 7: 9999, CHANGE + 40: 0},
    "in the history": {0: 9999, 50: 0, 120: 4000, 121: 3000, 200: 0, 240: 5000, FITTED - 4: 4000, FITTED - 1: 0},
}
LEVELS = {"up": 6000, "down": -600}


@pytest.fixture(scope="module")
def weekly():
    wild = {name: replaced(TRUTH + NOISE, values) for name, values in WILD.items()}
    return forecasts(wild | {name: TRUTH + NOISE + change * (DAYS >= CHANGE) for name, change in LEVELS.items()})


@pytest.mark.parametrize("name", WILD)
def test_wild_values_are_neither_followed_nor_repeated(weekly, name):
    found = weekly[name]
    assert np.abs(found["value"].to_numpy() - TRUTH[FITTED:]).max() < 30
    assert found["width"].median() < 65
    assert found["missed"].mean() < 0.17


def test_the_record_shows_the_last_value_as_it_came(weekly):
    assert weekly["one high"]["members"].struct["last"][CHANGE - FITTED + 1] == 4e5


@pytest.mark.parametrize("name", LEVELS)
def test_a_level_that_lasts_is_followed_and_does_not_echo(weekly, name):
    found = weekly[name][CHANGE - FITTED :]
    errors = np.abs(found["value"].to_numpy() - TRUTH[CHANGE:] - LEVELS[name])
    assert errors[6:].max() < 100
    assert errors[20:].mean() < 12
    assert found["missed"][:10].sum() <= 4


@pytest.mark.parametrize(("start", "unit"), [(0, 1), (0, 1e-3), (7, 1e5)])
def test_the_range_recovers_after_a_constant_start(start, unit):
    values = unit * np.where(DAYS < CHANGE, start, 30 + NOISE / 4)
    found = forecasts({"launch": values})["launch"][CHANGE - FITTED :]
    assert found["missed"][:25].sum() <= 9
    assert found["width"][2:].min() / unit > 1
    assert found["width"][50:].median() / unit == pytest.approx(2 * 1.645 * 3, rel=0.3)


@pytest.mark.parametrize("factor", [1e-3, 30, 1e4])
def test_the_range_recovers_after_a_change_of_spread(factor):
    state = ForecastState.begin("", 0.9, initial_params(12, 0.9))
    widths = []
    misses = []
    pending = forecast_once(state, -1, [0.0] * 7)
    for number, actual in enumerate((NOISE * np.where(DAYS < CHANGE, 1, factor)).tolist()):
        widths.append(pending.upper - pending.lower)
        misses.append(not pending.lower <= actual <= pending.upper)
        state = ForecastState.read(bytes(state))
        pending = forecast_once(state, number, [0.0] * 7, actual, usual_move=12)
    assert sum(misses[CHANGE : CHANGE + 20]) <= 6
    assert 0.7 < np.median(widths[CHANGE + 20 : CHANGE + 60]) / (factor * 2 * 1.645 * 12) < 1.8


def test_a_state_without_the_evidence_of_a_shift_is_read():
    state = ForecastState.begin("", 0.9, initial_params(1, 0.9))
    forecast_once(state, 0, [0.0] * 7)
    stored = msgspec.msgpack.decode(bytes(state))
    del stored[-1][-1]
    older = ForecastState.read(msgspec.msgpack.encode(stored))
    assert forecast_once(older, 1, [0.0] * 7).upper == forecast_once(state, 1, [0.0] * 7).upper
    assert bytes(older) == bytes(state)


SHORT = {
    "four years": ("1mo", 48, lambda bars: 300 - 2 * bars + 40 * np.cos(bars * np.pi / 6)),
    "just over two years": ("1mo", 27, lambda bars: 300 + 2 * bars + 40 * np.cos(bars * np.pi / 6)),
    "four weeks": ("1d", 28, lambda bars: 50 + 30.0 * (bars % 7 > 4)),
    "a trend": ("1d", 30, lambda bars: 8.0 * bars),
}


@pytest.mark.parametrize("name", SHORT)
def test_a_short_history_gets_a_range_that_suits_its_noise(name):
    step, fitted, shape = SHORT[name]
    rng = np.random.default_rng(12)
    series = {f"s{number}": shape(np.arange(fitted + 5)) + rng.standard_normal(fitted + 5) for number in range(20)}
    found = pl.concat(forecasts(series, fitted, step).values())
    assert found["width"].median() < 9
    assert found["missed"].mean() < 0.15
    assert (found["value"] - found["actual"]).abs().mean() < 1.6


def test_spikes_that_belong_to_a_series_are_kept():
    bars = np.arange(len(NOISE))
    kinds = {
        "every December": (NOISE[:26] + 900 * (bars[:26] % 12 == 11), [12]),
        "on and off": (NOISE + 900 * (bars // 37 % 2), []),
        "bursts": (NOISE + 900 * (bars % 41 > 38), []),
    }
    for name, (values, calendar) in kinds.items():
        numbers = bars[: len(values)]
        limit = find_jump_limit(values, numbers, 0, calendar)
        assert np.array_equal(despike_history(values, numbers, 0, limit), values), name


def naive_despike(values, spikes, change):
    """What should be left of a window, given where its spikes are and where its level changes."""
    sound = np.setdiff1d(np.arange(len(values)), spikes)
    expected = np.interp(np.arange(len(values)), sound, values[sound])
    expected[:change] += expected[change] - expected[change - 1]
    return expected


@pytest.mark.parametrize("seed", range(20))
def test_a_window_is_despiked_as_its_twin_is(seed):
    rng = np.random.default_rng(seed)
    values = rng.standard_normal(160)
    change = rng.integers(110, 140)
    values[change:] += 100
    held = seed % 4
    middle = rng.integers(20, 80) + np.arange(rng.integers(1, 9))
    spikes = np.r_[: seed % 3, middle, 160 - held : 160].astype(int)
    values[spikes] = rng.choice([-1e4, 1e4])
    ends_us = DAY_US * np.arange(1, 161)
    found = despike_window(make_grid(Span(DAY_US)), ends_us, values, np.array([[1.0, 0.0, 1.0]]), 10.0)
    assert found[0] == pytest.approx(naive_despike(values, spikes, change))
    assert found[1] == held
