"""What is reported and what is not, and the distances against their slow twin."""

from datetime import datetime

import numpy as np
import pytest
from scipy.signal import lfilter

from tercet.models.anomalies.memory import B_SLOTS, C_SLOTS, MEMORY
from tercet.models.anomalies.task import AnomalyTask
from tercet.models.bars import Bars
from tercet.models.standalone import BarInput, TaskSetup
from tercet.models.task import KeyedState
from tercet.schemas.anomalies import Anomaly
from tercet.schemas.settings import Layout
from tercet.schemas.time import MINUTE_US, to_us

STEP_US = 5 * MINUTE_US
DAY = 288
TASK = AnomalyTask(TaskSetup(Layout(layers="80m,20m,5m")))


def bars_of(values, numbers=None):
    numbers = np.arange(len(values)) if numbers is None else numbers
    columns = np.column_stack([np.ones(len(values)), *[values] * 5])
    return Bars(np.zeros(len(values), np.int64), numbers * STEP_US, (numbers + 1) * STEP_US, columns)


def anomalies(values, numbers=None, state=None):
    return TASK.step(BarInput(bars_of(values, numbers), ["a"]), state or KeyedState()).records


def bar_at(time):
    return to_us(datetime.fromisoformat(time)) // STEP_US


def bars_raised(records, after=0):
    return [bar for record in records if (bar := bar_at(record["time"]) - 1) >= after]


def cycle(count, period=DAY, noise=0.05, seed=0):
    return np.sin(np.arange(count) * 2 * np.pi / period) + noise * np.random.default_rng(seed).standard_normal(count)


NOISES = {
    "gaussian": lambda rng, count: rng.standard_normal(count),
    "student": lambda rng, count: rng.standard_t(3, count),
    "lognormal": lambda rng, count: rng.lognormal(size=count),
    "cauchy": lambda rng, count: rng.standard_cauchy(count),
    "counts": lambda rng, count: rng.poisson(3, count),
    "rare counts": lambda rng, count: rng.poisson(0.05, count),
    "autoregressive": lambda rng, count: lfilter([1], [1, -0.95], rng.standard_normal(count)),
    "cycle of counts": lambda rng, count: rng.poisson(6 + 5 * cycle(count, noise=0)),
}


@pytest.mark.parametrize("name", NOISES)
def test_noise_raises_at_most_one_alarm_in_5000_bars(name):
    assert len(anomalies(NOISES[name](np.random.default_rng(0), 50_000))) <= 10


@pytest.mark.parametrize("period", [24, 50.3, DAY, 1440])
@pytest.mark.parametrize("form", [np.asarray, np.sign, lambda wave: wave.round(3)], ids=["sine", "square", "rounded"])
def test_a_clean_cycle_is_silent_once_it_has_been_seen(period, form):
    assert not bars_raised(anomalies(form(cycle(10_000, period, noise=0) + 1e-3)), after=max(period, 4 * DAY) + 16)


@pytest.mark.parametrize("values", [np.zeros(2000), np.tile([0.3, 0.1 + 0.2], 1000).repeat(3), np.arange(9000.0)])
def test_constants_and_counters_are_silent(values):
    assert not anomalies(values)


INCIDENTS = {
    "spike": (1, lambda part: part + 3),
    "shift": (200, lambda part: part + 3),
    "outage": (150, lambda part: 0 * part - 5),
    "stuck": (150, lambda part: 0 * part + part[0]),
    "jitter": (100, lambda part: part + 0.4 * (-1) ** np.arange(len(part))),
    "ramp": (100, lambda part: part + np.linspace(0, 6, len(part))),
}


@pytest.mark.parametrize("name", INCIDENTS)
@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e9, 1), (0, 1e-9), (-1e15, 1e12)])
def test_one_incident_is_one_record_in_any_units(name, offset, scale):
    length, change = INCIDENTS[name]
    values = cycle(4500)
    values[3000 : 3000 + length] = change(values[3000 : 3000 + length])
    (record,) = [each for each in anomalies(offset + scale * values) if bar_at(each["time"]) > 2000]
    assert 3000 < bar_at(record["time"]) <= 3000 + min(length, 60)
    assert Anomaly.model_validate(record).score >= 1


def test_a_value_that_is_usual_by_day_is_an_anomaly_by_night():
    values = 10 * (cycle(3000, noise=0) > 0) + cycle(3000, period=np.inf)
    values[8 * DAY : 9 * DAY] = values[8 * DAY : 9 * DAY] % 10 * (values[8 * DAY : 9 * DAY] % 10 < 5)
    (record,) = [each for each in anomalies(values) if bar_at(each["time"]) > 5 * DAY]
    assert record["kind"] == "time_of_day"
    assert record["usual"] == pytest.approx([10, 10], abs=0.3)
    assert 0 < bar_at(record["time"]) - 8 * DAY < 10


def test_a_gap_in_a_cycle_is_no_anomaly():
    numbers = np.delete(np.arange(5000), np.r_[3000:3100, 4000:4700])
    assert not bars_raised(anomalies(cycle(5000)[numbers], numbers), after=2000)


@pytest.mark.parametrize("glitch", [0, 1000])
def test_a_huge_value_is_forgotten(glitch):
    values = cycle(13_000)
    values[glitch] = 1e30
    values[12_000:12_100] += 0.4 * (-1) ** np.arange(100)
    assert [12_000 <= bar < 12_060 for bar in bars_raised(anomalies(values), after=10_000)] == [True]


def test_after_a_wrong_clock_it_goes_on_from_the_right_time():
    values = cycle(4000)
    values[3500] = 9
    state = KeyedState()
    anomalies(values[:3000], state=state)
    anomalies(values[3000:3005], np.arange(3000, 3005) + 10 * 365 * DAY, state)
    (record,) = anomalies(values[2999:], np.arange(2999, 4000), state)
    nearest = record["nearest"]
    assert nearest["values"] == pytest.approx(values[bar_at(nearest["start"]) : bar_at(nearest["end"])], abs=1e-3)


def naive_window(values, bars_per_slot, slots, points, bars_per_point):
    """The last window of a series, the distance to its nearest earlier one, and the bar after that one."""
    means = values.reshape(-1, bars_per_slot).mean(axis=1)
    span = points * bars_per_point
    stops = range(max(len(means) - slots, 0) + span, len(means) + 1)
    windows = {stop: means[stop - span : stop].reshape(points, -1).mean(axis=1) for stop in stops}
    latest = windows[len(means)]
    distance, stop = min((np.sqrt(np.mean((windows[stop] - latest) ** 2)), stop) for stop in stops[:-span])
    return latest, distance, stop * bars_per_slot


def naive_spreads(values):
    moves = np.abs(np.diff(values, prepend=[values[0]] * 5))
    return np.array([np.median(moves[bar : bar + 5]) for bar in range(len(values))])


def test_each_records_nearest_stretch_is_that_of_a_brute_force_search():
    rng = np.random.default_rng(0)
    values = rng.standard_normal(42_000)
    for start, (length, shift, factor) in {
        5000: (1, 30, 1),
        14_000: (32, 3, 0.1),
        23_000: (200, 1.1, 1),
        32_000: (200, 0, 0.01),
        41_000: (200, -1.2, 1),
    }.items():
        values[start : start + length] = shift + factor * values[start : start + length]
    seen = set()
    for record in anomalies(values):
        known = values[: bar_at(record["time"])]
        known = naive_spreads(known[-4 * B_SLOTS - 8 :]) if record["kind"] == "spread" else known
        ring = (1, C_SLOTS) if record["layer"] == "C" else (4, B_SLOTS)
        latest, distance, stop = naive_window(known, *ring, len(record["values"]), 4 if record["layer"] == "A" else 1)
        assert record["values"] == pytest.approx(latest, abs=1e-3)
        assert record["nearest"]["distance"] == pytest.approx(distance, abs=1e-3)
        assert bar_at(record["time"]) - bar_at(record["nearest"]["end"]) == len(known) - stop
        seen.add((record["layer"], record["kind"]))
    assert seen >= {("C", "level"), ("B", "shape"), ("A", "shape"), ("A", "spread")}


def test_a_series_state_is_under_20_kb():
    assert MEMORY.itemsize <= 20_000
