"""The Python API: its keywords, frames and errors, and that the commands go through it."""

import inspect
import io
import json
import pkgutil
import subprocess
import sys
from typing import get_type_hints

import pandas as pd
import polars as pl
import pytest
import synthetic
from mined import calls, later, records, run, wave_library

from tercet import miner
from tercet.miner import api, explain, mine, replay
from tercet.miner.keywords import flags_to_keywords
from tercet.schemas.errors import TercetError
from tercet.schemas.settings import Layout, Question, uses

TICKS = later(synthetic.wave(300, seed=3))


def test_a_path_and_both_kinds_of_frame_give_one_library(tmp_path):
    synthetic.wave().write_parquet(tmp_path / "ticks.parquet")
    indexed = synthetic.wave().to_pandas().set_index("time")
    assert mine(tmp_path / "ticks.parquet", layers=synthetic.LAYERS).id == wave_library().id
    assert mine(indexed, layers=synthetic.LAYERS, out=tmp_path / "library").id == wave_library().id
    assert (tmp_path / "library").read_bytes() == wave_library().to_bytes()


def test_replay_gives_back_the_kind_of_frame_that_it_was_given():
    made = calls(records(TICKS, wave_library()))
    frame = replay(TICKS, wave_library())
    other = replay(TICKS.to_pandas(), wave_library())
    assert isinstance(frame, pl.DataFrame)
    assert isinstance(other, pd.DataFrame)
    assert frame["evidence"].to_list() == [call["evidence"] for call in made]
    assert other["confidence"].tolist() == [call["confidence"] for call in made]
    assert replay(TICKS, wave_library(), all=True, from_=TICKS["time"][200])["time"][0] == TICKS["time"][200]
    assert replay(TICKS[:10], wave_library()).schema == frame.schema


def test_an_unknown_option_is_refused():
    with pytest.raises(TercetError, match="Did you mean 'horizon'"):
        mine(TICKS, layers=synthetic.LAYERS, horizons=2)


def test_an_explanation_has_the_record_that_replay_gave():
    found = records(TICKS, wave_library())
    call = next(record for record in found if record["kind"] == "theme")
    explanation = explain(call["id"], TICKS, wave_library())
    assert explanation.record == call
    for word in (call["evidence"]["theme"], call["evidence"]["episodes"][0]["time"], f"{call['confidence']:.1%}"):
        assert word in str(explanation)
    assert "<svg" in explanation._repr_svg_()
    assert "not yet full" in str(explain(found[0]["id"], TICKS, wave_library()))
    with pytest.raises(TercetError, match="no decision has the id"):
        explain("0" * 24, TICKS, wave_library())


def test_bars_and_backtests_give_the_kind_of_frame_that_they_were_given():
    def frames(source):
        result = miner.backtest(source, layers=synthetic.LAYERS, rule="unanimous", refits=1)
        return [miner.bars(source, step="2m"), result.frame()]

    ticks = synthetic.wave()
    for from_polars, from_pandas in zip(frames(ticks), frames(ticks.to_pandas()), strict=True):
        assert from_polars.schema["time"] == pl.Datetime("us", "UTC")
        pd.testing.assert_frame_equal(from_pandas, from_polars.to_pandas())


def test_the_frame_of_bars_has_the_rows_that_are_written_as_csv():
    ticks = synthetic.waves(2, 50).with_columns(rain=1.5, count=2.0)
    written = io.BytesIO()
    miner.write_bars(ticks, written, step="5m", channels="rain:sum,count")
    frame = miner.bars(ticks, step="5m", channels=["rain:sum", "count"])
    assert len(frame) == 20
    assert frame.equals(pl.read_csv(written.getvalue(), try_parse_dates=True))


def test_a_streamed_replay_gives_the_records_and_counts_the_abstentions():
    decisions = records(TICKS, wave_library())
    streamed = []
    counts = miner.stream_replay(TICKS, wave_library(), streamed.extend)
    texts = []
    miner.stream_replay(TICKS, wave_library(), texts.extend, as_json=True)
    assert list(map(json.loads, texts)) == streamed
    assert streamed == calls(decisions) != []
    assert counts.records == len(streamed)
    assert counts.abstentions.total() == len(decisions) - len(streamed)
    with pytest.raises(TercetError, match="'calls' is not one of decisions, outcomes"):
        miner.stream_replay(TICKS, wave_library(), streamed.extend, topic="calls")


def test_from_is_accepted_under_its_flags_name_too():
    since = TICKS["time"][200]
    assert replay(TICKS, wave_library(), **{"from": since}).equals(replay(TICKS, wave_library(), from_=since))


FIXED_BY_LIBRARY = uses.setting_names(Layout, Question)


@pytest.mark.parametrize(
    ("functions", "accepted"),
    [
        ([api.propose_settings], uses.PROPOSE),
        ([api.bars, api.write_bars], uses.BARS),
        ([api.mine], uses.MINE),
        ([api.backtest], uses.BACKTEST),
        ([api.replay, api.stream_replay], uses.REPLAY + FIXED_BY_LIBRARY),
        ([api.explain], uses.EXPLAIN + FIXED_BY_LIBRARY),
        ([api.forecast, api.stream_forecasts], uses.FORECAST),
        ([api.fit_regime_model], uses.FIT_REGIMES),
        ([api.classify_regimes, api.stream_regimes], uses.CLASSIFY_REGIMES),
        ([api.find_scenes], uses.FIND_SCENES),
    ],
)
def test_every_accepted_setting_is_a_parameter_or_a_typed_keyword(functions, accepted):
    for function in functions:
        keyword_type = getattr(api, function.__annotations__["options"].removeprefix("Unpack[").removesuffix("]"))
        keywords = get_type_hints(keyword_type).keys() - {"command_options"}
        parameters = inspect.signature(function).parameters.keys() & uses.SETTINGS.keys()
        assert keywords | parameters == set(accepted)
        assert not keywords & parameters


def test_no_module_of_the_miner_can_replace_a_function():
    assert not {module.name for module in pkgutil.iter_modules(miner.__path__)} & set(miner.__all__)


def test_importing_the_api_or_the_reports_loads_nothing_heavy():
    script = "import sys, tercet.reports; from tercet.miner import mine; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "tercet.miner.api" in loaded
    assert not loaded & {"numpy", "polars", "matplotlib", "jinja2"}


@pytest.mark.parametrize(
    ("command", "function"),
    [
        ("init t.csv", "propose_settings"),
        ("bars t.csv", "write_bars"),
        ("mine t.csv", "mine"),
        ("replay t.csv --library library", "stream_replay"),
        ("backtest t.csv", "backtest"),
        ("explain ID --file t.csv --library library", "explain"),
        ("forecast t.csv", "stream_forecasts"),
        ("regimes fit t.csv", "fit_regime_model"),
        ("regimes classify t.csv --model model", "stream_regimes"),
        ("scenes t.csv", "find_scenes"),
        ("library show library", "show_library"),
    ],
)
def test_each_offline_command_calls_its_function(command, function, tmp_path, monkeypatch, capsys):
    def fail(*_, **__):
        raise TercetError(f"{function} was called")

    monkeypatch.chdir(tmp_path)
    wave_library().save("library")
    monkeypatch.setattr(miner, function, fail)
    assert run(capsys, *command.split()) == (1, "", f"tercet: {function} was called\n")


def test_an_error_names_keywords_in_python_and_flags_on_the_command_line(tmp_path, monkeypatch, capsys):
    with pytest.raises(TercetError, match=r"^min_confidence: .* with that min_confidence=$"):
        replay(TICKS, wave_library(), min_confidence=0.6)
    with pytest.raises(TercetError, match=r"^layers= is needed"):
        mine(TICKS)

    monkeypatch.chdir(tmp_path)
    TICKS.write_csv("ticks.csv")
    assert run(capsys, "mine", "ticks.csv")[2].startswith("tercet: --layers is needed")


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("--until is for a series", "until= is for a series"),
        ("--horizon: it must be 1 or more", "horizon: it must be 1 or more"),
        ("give an earlier --split.", "give an earlier split=."),
        ("--entry next leaves no move: use --horizon 2", "entry='next' leaves no move: use horizon=2"),
        ("with --decimal point or --decimal comma", "with decimal='point' or decimal='comma'"),
        ("as in --timezone America/Chicago.", "as in timezone='America/Chicago'."),
        ("give --value '*'", "give value='*'"),
        ("give --missing=n/a", "give missing='n/a'"),
        ("give --merge-rows, or not", "give merge_rows=True, or not"),
        ("depends on the --app (tercet)", "depends on the app= (tercet)"),
        ("--scene-gaps --scene-reach", "scene_gaps= scene_reach="),
    ],
)
def test_flags_become_keywords(message, expected):
    assert flags_to_keywords(message) == expected


@pytest.mark.parametrize(
    "message", ["give srun the --mpi that suits it", "cannot read a--time.csv", "no column '--time'"]
)
def test_text_that_is_not_a_flag_of_ours_is_left_alone(message):
    assert flags_to_keywords(message) == message
