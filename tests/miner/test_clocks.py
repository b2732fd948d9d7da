"""One series' clock must not change what a library does for another."""

from dataclasses import replace
from datetime import timedelta
from functools import cache

import polars as pl
import pytest
import synthetic
from mined import calls, records, wave_library
from synthetic import LAYERS, START

from tercet.miner import backtest, mine
from tercet.miner.compare import compare
from tercet.miner.history import find_history_end
from tercet.miner.runner import read_history_for
from tercet.schemas.settings import Options
from tercet.schemas.time import to_us

MINED = 1500
END = START + timedelta(minutes=MINED)
HOURS = timedelta(hours=9)
YEAR = timedelta(days=365)
QUICK = {"layers": LAYERS, "episodes": 512, "examples": 1500}


def sensor(name, shift=timedelta(), ticks=MINED, wrong_from=0):
    frame = synthetic.wave(MINED + 1000, ord(name[0]), name)[:ticks]
    return pl.concat([frame[:wrong_from], frame[wrong_from:].with_columns(pl.col("time") + shift)])


def history_of(*sensors):
    return read_history_for(wave_library(), [pl.concat(sensors)], Options({}))


def reasons_after_mining(library, ticks):
    """The reasons of the 100 closes that follow the mined ticks."""
    return [record.get("reason") for record in records(ticks[: MINED + 200], library)[-100:]]


def assert_is_called(reasons):
    assert set(reasons) <= {None, "below_confidence"}
    assert reasons.count(None) > 50


@cache
def library_with(shift):
    return mine(pl.concat([sensor("a"), sensor("b"), sensor("odd", shift)]), **QUICK)


@pytest.mark.parametrize("shift", [HOURS, YEAR, -HOURS, -YEAR], ids=str)
def test_a_wrong_clock_mutes_neither_the_others_nor_a_new_series_nor_itself(shift):
    library = library_with(shift)
    assert library.mined_until_us == to_us(END)
    assert not library.model.context.yearly
    for name in ("a", "new", "odd"):
        assert_is_called(reasons_after_mining(library, sensor(name, ticks=MINED + 200)))
    assert_is_called(reasons_after_mining(library, sensor("odd", shift, MINED + 200)))


@pytest.mark.parametrize("shift", [HOURS, YEAR, -HOURS, -YEAR], ids=str)
def test_nothing_that_was_fitted_on_gets_a_call(shift):
    library = library_with(shift)
    assert library.model.episodes.times_us.max() < library.validation.check_from_us < to_us(END)
    ticks = pl.concat([sensor("a"), sensor("new"), sensor("odd", shift)])
    assert not calls(records(ticks.filter(pl.col("time") < END), library))


def test_a_series_that_stopped_early_gets_no_call_while_the_others_were_fitted_on():
    library = mine(pl.concat([sensor("a"), sensor("b"), sensor("short", ticks=700)]), **QUICK)
    made = calls(records(sensor("short"), library))
    assert made
    assert to_us(START.fromisoformat(made[0]["time"])) > library.model.episodes.times_us.max()


def test_a_series_that_missed_the_holdout_is_tested_on_its_own_last_bars():
    noise = synthetic.walk(MINED, name="noise").with_columns(pl.col("time") - YEAR)
    library = mine(pl.concat([sensor("a"), sensor("b"), sensor("c"), sensor("odd", -YEAR), noise]), **QUICK)
    assert library.policy.unchecked == ("noise",)


@pytest.mark.parametrize(
    ("others", "ahead"),
    [
        ([sensor("odd", HOURS)], ["odd"]),
        ([sensor("odd", YEAR, wrong_from=1400)], ["odd"]),
        ([pl.concat([sensor("odd"), sensor("odd", YEAR, 3)])], ["odd"]),
        ([sensor("odd", YEAR), sensor("slow", -YEAR), sensor("stray", -2 * YEAR, 3)], ["odd"]),
        ([sensor("odd", timedelta(minutes=3))], []),
        ([sensor("longer", ticks=MINED + 900)], []),
        ([sensor("shorter", ticks=900)], []),
        ([sensor("old", -YEAR, 200), sensor("older", -2 * YEAR, 200)], []),
    ],
)
def test_which_series_count_as_ahead(others, ahead):
    assert find_history_end(history_of(sensor("a"), *others), wave_library().layout).ahead == ahead


def test_a_live_history_ends_by_the_time_at_which_it_was_read():
    def ahead(*sensors):
        live = replace(history_of(*sensors), read_at_us=to_us(END))
        return find_history_end(live, wave_library().layout).ahead

    assert ahead(sensor("a"), sensor("x", HOURS), sensor("y", HOURS)) == ["x", "y"]
    assert ahead(sensor("a", YEAR, wrong_from=1200)) == ["a"]
    assert ahead(sensor("a"), sensor("slow", -YEAR)) == []


def test_a_backtest_tests_the_series_whose_clocks_are_right(caplog):
    result = backtest(pl.concat([sensor("a"), sensor("odd", YEAR)]), refits=1, **QUICK)
    assert set(result.frame().drop_nulls("outcome")["series"]) == {"a"}
    assert "The clock of odd seems to be ahead" in caplog.text


def test_the_gate_ignores_bars_that_are_ahead():
    later = [sensor("a", ticks=MINED + 600), sensor("b", ticks=MINED + 600)]
    noise = synthetic.walk(MINED, name="odd").with_columns(pl.col("time") + YEAR)
    one = library_with(HOURS)
    other = library_with(YEAR)
    assert compare(one, other, history_of(*later, noise)) == compare(one, other, history_of(*later))


def test_a_library_that_is_mined_into_the_future_is_replaced():
    mined_ahead = library_with(YEAR).model_copy(update={"mined_until_us": to_us(END + YEAR)})
    weak = mine(synthetic.walk(MINED), **QUICK)
    live = replace(history_of(sensor("a")), read_at_us=to_us(END))
    assert not compare(weak, library_with(YEAR), live).is_no_worse
    assert compare(weak, mined_ahead, live).is_no_worse
