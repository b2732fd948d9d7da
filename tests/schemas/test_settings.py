"""Settings are parsed, validated and taken from the right place."""

import pytest

from tercet.cli.main import build_parser
from tercet.cli.options import collect_options
from tercet.schemas.errors import TercetError
from tercet.schemas.settings import Layout, Mining, Options, Question
from tercet.schemas.settings.uses import SETTINGS
from tercet.schemas.time import Span


@pytest.mark.parametrize(
    ("text", "canonical"),
    [("120m", "2h"), ("1.5h", "90m"), ("250ms", "250ms"), ("7d", "7d"), ("2w", "2w"), ("24mo", "2y"), ("0", "0s")],
)
def test_a_span_has_one_canonical_form(text, canonical):
    assert str(Span.parse(text)) == canonical
    assert Span.parse(canonical) == Span.parse(text)


@pytest.mark.parametrize(
    "layers", ["6d,1d,2h", "6d+3d,1d+12h,2h+4h", "1y,1mo,1d", "4w,1w,1d", "5d,1d,1d", "2s,1s,100ms"]
)
def test_a_layout_survives_json(layers):
    layout = Layout(layers=layers, channels="temp,rain:sum,a:b:mean", timezone="Asia/Kolkata", session_start="17:00")
    assert str(layout.layers) == layers
    assert Layout.model_validate_json(layout.model_dump_json()) == layout


@pytest.mark.parametrize(
    ("group", "given", "cause"),
    [
        (Layout, {}, "--layers is needed"),
        (Layout, {"layers": "1h,2h,1d"}, "out of order"),
        (Layout, {"layers": "5h,2h,1h"}, r"A \(5h\) must be a whole number of B bars"),
        (Layout, {"layers": "6h,2h,45m"}, r"B \(2h\) must be a whole number of C bars"),
        (Layout, {"layers": "1mo,1d,1h"}, "whole number of B bars"),
        (Layout, {"layers": "1y,1mo,1w"}, "whole number of C bars"),
        (Layout, {"layers": "4w,1w,7h"}, "whole number of C bars"),
        (Layout, {"layers": "6d,1d"}, "not three layers"),
        (Layout, {"layers": "6d,1d,0"}, "no length"),
        (Layout, {"layers": "6 days,1d,2h"}, "not a length of time"),
        (Layout, {"layers": "365d,1s,1s"}, "too many"),
        (Layout, {"layers": "6d,1d,2h", "timezone": "../etc"}, "--timezone: .* not a time zone"),
        (Layout, {"layers": "6d,1d,2h", "channels": "a:median"}, "unknown aggregate"),
        (Layout, {"layers": "6d,1d,2h", "channels": "a,a:sum"}, "named twice"),
        (Question, {"horizon": "0"}, "--horizon"),
        (Question, {"outcome": "bands:1%,-1%"}, "must rise"),
        (Question, {"outcome": "below:nan"}, "not a number"),
        (Question, {"outcome": "below:4%"}, "not a percentage"),
        (Question, {"outcome": "sideways"}, "not an outcome"),
        (Mining, {"min_confidence": "70"}, "between 0 and 0.999"),
        (Mining, {"themes": {"empty": {}}}, "at least one"),
    ],
)
def test_an_invalid_setting_is_refused_with_the_cause(group, given, cause):
    with pytest.raises(TercetError, match=cause):
        Options(given).get(group)


def test_flags_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tercet.toml").write_text('horizon = 2\nmin-move = 0.5\nentry = "next"\n', encoding="utf-8-sig")
    monkeypatch.setenv("TERCET_HORIZON", "3")
    monkeypatch.setenv("TERCET_MIN_MOVE", "1%")
    question = collect_options(build_parser().parse_args(["mine", "file", "--horizon", "4"])).get(Question)
    assert (question.horizon, str(question.min_move), question.entry) == (4, "1%", "next")


def test_a_misspelled_setting_is_not_ignored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tercet.toml").write_text("horizn = 2")
    with pytest.raises(TercetError, match="Did you mean 'horizon'"):
        collect_options(build_parser().parse_args(["mine", "file"]))


def test_every_setting_is_described():
    assert [name for name, field in SETTINGS.items() if not field.description] == []
