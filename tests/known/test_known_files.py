"""How known inputs are read from files and frames."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
import synthetic
from mined import run

from tercet.miner import make_watch
from tercet.miner.history import read_history
from tercet.models.known.log import ALWAYS
from tercet.schemas.errors import TercetError
from tercet.schemas.settings import Columns, Extras, Layout, Options
from tercet.schemas.time import HOUR_US

POWER = "stamp,demand\n1970-01-01 00:00,5\n1970-01-01 01:00,6\n"
FORECASTS = """issued,valid,temp,humidity
1970-01-01 00:00,1970-01-01 02:00,20,1
1970-01-01 01:00,1970-01-01 02:00,21,2
,1970-01-01 01:00,19,3
"""


@pytest.fixture
def read(tmp_path):
    """Reads texts as files. Returns the number of bars, and by series the hour, hour of issue and value of `temp`."""

    def read_texts(*texts, **settings):
        paths = [tmp_path / f"{number}.csv" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        options = Options({"layers": "4h,1h,1h", "known": "temp"} | settings)
        history = read_history(paths, options.get(Layout), options.get(Columns), Extras())
        known = {
            series: [
                (time_us // HOUR_US, None if issued_us == ALWAYS else issued_us // HOUR_US, value)
                for time_us, issued_us, value in zip(*columns, strict=True)
            ]
            for series, _, columns in history.known
        }
        return len(history.bars.without_marks()), known

    return read_texts


@pytest.mark.parametrize("settings", [{}, {"channels": "temp"}])
def test_rows_after_the_last_value_hold_the_future_and_are_no_ticks(read, capsys, settings):
    text = "time,value,temp\n1970-01-01 00:00,5,20\n1970-01-01 01:00,6,\n1970-01-01 02:00,,22\n"
    assert read(text, **settings) == (2, {"default": [(0, None, 20), (2, None, 22)]})
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("settings", [{}, {"value": "demand", "time": "stamp"}])
def test_a_weather_file_serves_every_series_from_each_time_of_issue(read, settings):
    expected = (2, {"*": [(1, 1, 19), (2, 0, 20), (2, 1, 21)]})
    assert read(POWER, FORECASTS, **settings) == read(FORECASTS, POWER, **settings) == expected
    assert read(POWER, FORECASTS.replace("issued", "made"), issued="made", **settings) == expected


def test_series_of_long_and_wide_tables_get_their_own_values(read):
    weather = "time,city,temp\n1970-01-01 00:00,a,1\n1970-01-01 00:00,b,2\n"
    long = "time,city,value\n1970-01-01 00:00,a,7\n1970-01-01 00:00,b,8\n"
    assert read(long, weather, series="city") == (2, {"a": [(0, None, 1)], "b": [(0, None, 2)]})
    assert read("time,a,b,temp\n1970-01-01 00:00,7,8,3\n", value="*") == (2, {"*": [(0, None, 3)]})


def test_a_file_of_the_target_is_not_taken_for_a_weather_file(read):
    assert read(POWER, "stamp,demand,temp\n1970-01-01 02:00,7,20\n") == (3, {"default": [(2, None, 20)]})


def test_a_series_without_values_is_named(read, caplog):
    read("time,series,value\n1970-01-01 00:00,a,7\n", "time,series,temp\n1970-01-01 00:00,A,1\n")
    assert "no values of the known input 'temp' for the series a" in caplog.text


@pytest.mark.parametrize(
    ("texts", "settings", "message"),
    [
        ([POWER], {}, "has no column 'temp'. If it is in another file"),
        ([POWER], {"known": "demand", "value": "demand"}, "'demand' is what is predicted"),
        ([FORECASTS], {"value": "demand"}, "has known inputs, but no column 'demand'"),
        ([POWER, FORECASTS], {"issued": "made"}, "has no column 'made': name one with --issued"),
        ([POWER, FORECASTS.replace("issued,valid", "made,time")], {}, "several values for .* --issued"),
        ([POWER, FORECASTS.replace("\n,", "\nsoon,")], {}, "line 4: 'soon' in 'issued' is not a time of issue"),
        ([POWER, FORECASTS.replace(",21,", ",2x1,")], {}, "line 3: '2x1' in column 'temp' is not a number"),
        ([FORECASTS], {"value": "humidity", "channels": "temp"}, "--channels takes no account of when 'temp'"),
    ],
)
def test_what_could_mislead_is_refused(read, texts, settings, message):
    with pytest.raises(TercetError, match=message):
        read(*texts, **settings)


def test_a_weather_file_without_the_setting_points_to_it(read):
    with pytest.raises(TercetError, match=r"has no column 'demand'.* name them with --known"):
        read(POWER, FORECASTS, value="demand", known="")


def test_init_suggests_a_column_that_runs_ahead_and_keeps_what_it_is_told(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = [
        f"2024-01-0{day},{day**2 if day < 6 else ''},{day % 3}.5,{day % 2 if day < 6 else ''}" for day in range(1, 9)
    ]
    Path("power.csv").write_text("\n".join(["time,value,temp,load", *rows]))
    assert "after the last value still have temp. If" in run(capsys, "init", "power.csv")[2]
    assert '\n# known = ["temp"]\n' in Path("tercet.toml").read_text()
    assert run(capsys, "init", "power.csv", "--force", "--known", "temp", "--holidays", "de-by")[0] == 0
    assert tomllib.loads(Path("tercet.toml").read_text()).items() >= {"known": ["temp"], "holidays": "DE-BY"}.items()
    assert "has no column 'tmp'" in run(capsys, "init", "power.csv", "--force", "--known", "tmp")[2]


@pytest.mark.parametrize(
    "command",
    ["bars", "anomalies", "search --like 1,5,2", "watch replay --watches spike.json"],
    ids=lambda command: command.split()[0],
)
def test_a_command_that_uses_no_known_input_needs_none_and_passes_over_their_file(
    command, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    values = [99 if minute == 280 else minute % 10 for minute in range(300)]
    ticks = synthetic.frame(np.array(values, float))
    ticks.write_csv("ticks.csv")
    ticks.rename({"value": "temp"}).write_csv("weather.csv")
    make_watch(ticks, "spike", [9, 99, 1], within=0.1).save("spike.json")
    words = [*command.split(), "--step", "1m"] if command == "bars" else command.split()
    status, expected, _ = run(capsys, *words, "ticks.csv")
    assert status == 0
    assert expected

    Path("tercet.toml").write_text('known = "temp"')
    assert run(capsys, *words, "ticks.csv")[:2] == (0, expected)
    assert run(capsys, *words, "ticks.csv", "weather.csv")[:2] == (0, expected)
    assert "--known has no effect" in run(capsys, *words, "ticks.csv", "--known", "temp")[2]
