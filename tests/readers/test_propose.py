"""`tercet init` writes settings that suit a file."""

import re
import tomllib
from datetime import datetime

import numpy as np
import polars as pl
import pytest
import synthetic


def export(path, every, rows):
    times = pl.select(pl.lit(datetime(1990, 1, 1)).dt.offset_by(pl.format(every, pl.int_range(rows))))  # noqa: DTZ001
    times.select(Date=pl.first(), Flow=pl.int_range(rows) % 7, Rain=0.5).write_csv(path)


@pytest.mark.parametrize(
    ("every", "rows", "layers", "horizon"),
    [
        ("{}h", 3000, "4h,1h,1h", 1),
        ("{}h", 30000, "8h,2h,1h", 2),
        ("{}d", 2000, "1w,1d,1d", 1),
        ("{}w", 600, "4w,1w,1w", 1),
        ("{}mo", 600, "4mo,1mo,1mo", 1),
        ("{}y", 90, "4y,1y,1y", 1),
    ],
)
def test_layers_follow_the_step_and_the_length(tercet, tmp_path, every, rows, layers, horizon):
    export(tmp_path / "my flow.csv", every, rows)
    result = tercet("init", "my flow.csv")
    settings = tomllib.loads((tmp_path / "tercet.toml").read_text())
    assert [settings[name] for name in ("time", "value", "layers", "horizon")] == ["Date", "Flow", layers, horizon]
    assert result.err.endswith("Next: tercet backtest 'my flow.csv'\n")
    assert "only the first column of numbers" in result.err
    assert ("too few" in result.err) == (rows < 500)
    assert len(tercet("bars", "my flow.csv").rows) == rows


def test_the_flags_that_a_file_needed_are_kept(tercet, tmp_path):
    (tmp_path / "a.csv").write_text("01/02/2024,7,1\n02/02/2024,7,-200\n03/02/2024,7,3\n")
    flags = ["--columns", "day,x,y", "--value", "y", "--missing=-200"]
    flags += ["--date-order", "dmy", "--timezone", "Asia/Tokyo"]
    assert tercet("init", "a.csv", *flags).status == 0
    assert tercet("bars", "a.csv", "--step", "1d").closes == [("2024-01-31T15:00:00Z", 1), ("2024-02-02T15:00:00Z", 3)]


def test_settings_are_replaced_only_by_force(tercet, tmp_path):
    export(tmp_path / "a.csv", "{}h", 10)
    (tmp_path / "tercet.toml").write_text('value = "old"\n')
    assert "--force" in tercet("init", "a.csv").error
    assert (tmp_path / "tercet.toml").read_text() == 'value = "old"\n'
    assert tercet("init", "a.csv", "--force").status == 0
    assert 'value = "Flow"' in (tmp_path / "tercet.toml").read_text()


def test_a_sentinel_is_proposed_as_missing(tercet, tmp_path):
    rows = (f"2024-01-{day:02},{-999 if day == 9 else day}" for day in range(1, 21))
    (tmp_path / "a.csv").write_text("\n".join(["time,value", *rows]))
    assert "reads -999 as missing" in tercet("init", "a.csv").err
    assert len(tercet("bars", "a.csv", "--step", "1d").rows) == 19


def test_init_proposes_no_counter_id_or_constant(tercet, tmp_path):
    rows = [f"2024-03-{10 + n},{n + 500},{n * n},12.5,{n * 900},{n % 3}.5,{n % 4}" for n in range(9)]
    (tmp_path / "a.csv").write_text("\n".join(["time,n,unitId,height,uptime,heat,rain", *rows]))
    assert tercet("init", "a.csv").status == 0
    written = (tmp_path / "tercet.toml").read_text()
    assert tomllib.loads(written)["value"] == "heat"
    assert '# channels = ["rain"]' in written


def test_init_finds_a_counter_within_each_series(tercet, tmp_path):
    rows = [
        f"2024-03-{10 + n},{name},{n + start},{n * n % 5}" for n in range(9) for name, start in (("a", 0), ("b", 50))
    ]
    (tmp_path / "a.csv").write_text("\n".join(["time,series,n,bikes", *rows]))
    assert "value 'bikes'" in tercet("init", "a.csv").err


def test_init_refuses_a_file_that_only_counts(tercet, tmp_path):
    (tmp_path / "a.csv").write_text("time,n\n2024-03-10,1\n2024-03-11,2\n2024-03-12,3\n")
    assert "looks like a counter" in tercet("init", "a.csv").error
    assert tercet("init", "a.csv", "--value", "n").status == 0


@pytest.mark.parametrize(
    ("name", "cells"),
    [("uptime", [3600, 7201, 10800, 14403, 18001]), ("rec", [0.0, 1.0, 2.0, 3.0, 4.0]), ("day", [13, 13, 14, 14, 14])],
)
def test_init_prefers_a_measurement_to_a_counter_or_a_date_part(tercet, tmp_path, name, cells):
    rows = (f"{1_700_000_000 + 3600 * n},{cell},{n * 3 % 5}.5\n" for n, cell in enumerate(cells))
    (tmp_path / "log.csv").write_text(f"time,{name},heat\n" + "".join(rows))
    assert "value 'heat'" in tercet("init", "log.csv").err


SHOCKS = np.random.default_rng(0).standard_normal(3000)


@pytest.mark.parametrize(
    ("values", "outcome"),
    [(np.exp(SHOCKS), "rises_above:p95"), (100 - np.exp(SHOCKS), "falls_below:p5"), (SHOCKS.cumsum(), None)],
)
def test_a_warning_is_proposed_for_extremes_that_recur_and_not_for_a_random_walk(tercet, tmp_path, values, outcome):
    synthetic.frame(values).write_csv(tmp_path / "ticks.csv")
    tercet("init", "ticks.csv")
    text = (tmp_path / "tercet.toml").read_text()
    assert tomllib.loads(text)["outcome"] == "direction"
    assert re.findall(r'use "(.*?)"', text) == ([outcome] if outcome else [])
