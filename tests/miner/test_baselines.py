"""The seasonal methods that a backtest compares with."""

from types import SimpleNamespace

import numpy as np
import pytest

from tercet.miner.baselines import seasonal_forecasts
from tercet.models.bars.windows import BarSeries
from tercet.schemas.settings import Layout, Question
from tercet.schemas.time import DAY_US, HOUR_US


class Origins(SimpleNamespace):
    def __len__(self):
        return len(self.series)


def forecasts(ends_us, values, origins, layers="4h,1h,1h", **question):
    series = BarSeries(ends_us, values, np.arange(len(values)))
    batch = Origins(series=np.zeros(len(origins), int), time_us=ends_us[origins])
    return seasonal_forecasts([series], batch, Layout(layers=layers), Question(**question))


@pytest.mark.parametrize("horizon", [3, 30])
def test_they_repeat_the_latest_cycle_that_is_known(horizon):
    values = np.random.default_rng(0).standard_normal(2000)
    ends_us = np.arange(2000) * HOUR_US
    now = np.arange(1500, 1900)
    then = now - (24 if horizon <= 24 else 48)
    moves = forecasts(ends_us, values, now, horizon=horizon)
    assert moves["same time yesterday"] == pytest.approx(values[now] + values[then + horizon] - values[then])
    weeks = now - 168 * np.arange(1, 9)[:, None]
    usual = values[now] + (values[weeks + horizon] - values[weeks]).mean(axis=0)
    assert moves["usual for the time of week"] == pytest.approx(usual)
    peaks = forecasts(ends_us, values, now, horizon=horizon, outcome="above:1")["same time last week"]
    assert peaks.tolist() == [values[each - 167 : each - 167 + horizon].max() for each in now]


def test_they_see_nothing_after_the_close_and_pass_over_weekends():
    hours = np.arange(1, 1200)
    ends_us = hours[np.is_busday(((hours - 1) // 24).astype("M8[D]"))] * HOUR_US
    values = np.random.default_rng(0).standard_normal(len(ends_us))
    for now in range(600, 720, 7):
        known = forecasts(ends_us[: now + 1], values[: now + 1], [now], horizon=5)
        assert known == forecasts(ends_us, values, [now], horizon=5)
        assert known["same time yesterday"] == pytest.approx(values[now] + values[now - 19] - values[now - 24])


def test_only_cycles_that_suit_the_bars_and_the_history_are_tried():
    names = forecasts(np.arange(800) * DAY_US, np.zeros(800), [700], layers="7d,1d,1d")
    assert list(names) == ["same time last week", "same time last year", "usual for the time of week"]
