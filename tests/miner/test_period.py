"""`--since` and `--exclude`, and the series that are too short to mine."""

from datetime import timedelta

import polars as pl
import pytest
import synthetic
from mined import run

from tercet.miner import backtest, mine
from tercet.schemas.errors import TercetError

SETTINGS = {"layers": synthetic.LAYERS, "episodes": 128, "rule": "unanimous"}
TICKS = synthetic.waves(2, 1300)


def test_what_is_left_out_is_as_if_it_had_never_come():
    minute = (pl.col("time") - synthetic.START).dt.total_minutes()
    is_bad = (pl.col("series") == "s1") & minute.is_between(600, 659)
    spoilt = TICKS.with_columns(value=pl.when(is_bad | (minute < 100)).then(9999.0).otherwise("value"))
    passing = [
        synthetic.wave(3, name=f"order-{number}").with_columns(pl.col("time") + timedelta(hours=9))
        for number in range(50)
    ]
    left_out = mine(
        pl.concat([spoilt, *passing]).sort("time", maintain_order=True),
        since=synthetic.START + timedelta(minutes=100),
        exclude="s[1-9]@2020-01-01T10:00..2020-01-01T11:00",
        **SETTINGS,
    )
    assert left_out.id == mine(TICKS.filter(~is_bad, minute >= 100), **SETTINGS).id


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--exclude s7@2020-01-01..2020-01-02", "leaves out nothing"),
        ("--exclude 2020-01-01..2020-01-02 --exclude 2019-01-01..2019-01-02", "2019-01-02 leaves out nothing"),
        ("--exclude 2020-01-01..2020-01-01", "must come after the start"),
        ("--exclude monday", "[SERIES@]START..END"),
        ("--since 2030-01-01", "no bar after 2030"),
    ],
)
def test_a_period_that_can_have_no_effect_is_refused(flags, message, tmp_path, capsys):
    TICKS[:100].write_csv(tmp_path / "ticks.csv")
    status, _, err = run(capsys, "backtest", tmp_path / "ticks.csv", "--layers", synthetic.LAYERS, *flags.split())
    assert (status, message in err) == (1, True), err


def test_python_names_its_own_keywords():
    with pytest.raises(TercetError, match=r"^exclude: .* leaves out nothing"):
        backtest(TICKS[:100], exclude=["2019-01-01..2019-01-02"], **SETTINGS)
