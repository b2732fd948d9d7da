import pandas as pd
import polars as pl
import pytest
import synthetic
from mined import calls, later, records, wave_library

from tercet.miner import explain, mine, replay
from tercet.schemas.errors import TercetError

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


def test_an_explanation_is_of_the_very_record():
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
