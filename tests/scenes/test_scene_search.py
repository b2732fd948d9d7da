"""`tercet scenes` and `find_scenes`."""

import json

import numpy as np
import polars as pl
import pytest
from mined import run
from scenes.planted_scenes import BASELINES, OPTIONS, SHAPES, hourly_frame, plant, score, spans_of

from tercet.miner import find_scenes
from tercet.schemas.errors import TercetError
from tercet.schemas.records import Scene


def search(source, **options):
    return find_scenes(source, **OPTIONS | options)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("apart", [(60, 100), (200, 600)])
def test_planted_events_are_found_and_sorted(shape, apart):
    scores = []
    for seed in range(3):
        planted = plant(seed, shape=shape, apart=apart)
        found = search(planted.frame(), patterns=3)
        assert 60 <= len(found.records) <= 62
        assert "is more than chance" in str(found)
        scores.append(score(planted, found.records))
    assert (np.mean(scores, axis=0) >= (0.85, 0.9)).all()


def test_patterns_have_the_planted_lags():
    patterns = search(plant().frame(), patterns=3).model.patterns
    assert sorted(pattern.lags for pattern in patterns) == [[0, 2, 4], [0, 4, 8], [0, 9, 18]]
    assert [pattern.count for pattern in patterns] == [20] * 3


def test_the_command_prints_records_and_draws_each_pattern(tmp_path, capsys):
    planted = plant(events=12)
    names = ["value", "<b>$x$", "c"]
    planted.frame(names).write_csv(tmp_path / "ticks.csv")
    flags = ["--channels", ",".join(names), "--step", "1h", "--scene-troughs", "c", "--patterns", 3]
    status, out, err = run(capsys, "scenes", tmp_path / "ticks.csv", *flags, "--report", tmp_path / "page.html")
    scenes = [Scene.model_validate(json.loads(line)) for line in out.splitlines()]
    assert (status, len(scenes), list(scenes[0].channels)) == (0, 12, names)
    assert "12 scenes in 3 patterns" in err
    assert "Chance alone would give about" in err
    page = (tmp_path / "page.html").read_text()
    assert all(text in page for text in ("data:image/svg+xml", "<b>S3</b>", "&lt;b&gt;$x$"))
    assert names[1] not in page


def test_a_bar_that_lacks_the_first_channel_keeps_the_others():
    planted = plant(events=9, kinds=[(6, 20)])
    whole = search(planted.frame()).records
    for first, last in planted.spans[:, 2]:
        planted.values[first : last - 3, 0] = np.nan
    assert len(whole) == 9
    with_gaps = search(planted.frame()).records
    assert [record["channels"]["c"] for record in with_gaps] == [record["channels"]["c"] for record in whole]


def test_events_at_the_very_ends_of_a_file_are_found_and_the_last_is_not_final():
    planted = plant(events=9, kinds=[(6, 2)])
    found = search(planted.frame()[planted.spans[0, 0, 0] - 2 : planted.spans[-1, 2, 1] + 4])
    whole = search(planted.frame())
    assert [record["time"] for record in found.records] == [record["time"] for record in whole.records]
    assert [Scene.model_validate(record).final for record in found.records] == [True] * 8 + [False]
    assert "Not final: 1 scene" in str(found)


@pytest.mark.parametrize("baseline", BASELINES)
def test_events_are_found_on_a_drift_or_a_cycle(baseline):
    planted = plant(baseline=baseline)
    found = search(planted.frame(), patterns=3)
    assert min(score(planted, found.records)) > 0.8
    assert f"a is measured from its {'usual day' if 'daily' in baseline else 'recent level'}." in str(found)
    assert len(search(planted.frame(), scene_baseline="fixed").records) < 50


@pytest.mark.parametrize("apart", [48, 56, 84, 168])
def test_periodic_events_are_not_taken_for_a_cycle(apart):
    found = search(plant(apart=(apart, apart + 1), kinds=[(8, 3)]).frame())
    assert len(found.records) == 60
    assert "measured from" not in str(found)


def test_irregular_samples_need_no_setting():
    planted = plant(events=30)
    found = search(planted.frame().filter(np.random.default_rng(0).random(len(planted.values)) > 0.15))
    assert len(found.records) >= 27
    assert "missing bars within its reach" in str(found)


def test_events_wider_than_the_reach_bring_advice():
    assert "try --scene-reach 24" in str(search(plant(events=9, kinds=[(25, 3)], apart=(200, 300)).frame()))
    assert "--scene-reach" not in str(search(plant(events=9).frame()))


def test_channels_may_be_named_as_for_mining():
    frame = plant(events=9).frame(["value", "b", "c"])
    assert len(search(frame, channels="value:max,b,c").records) == 9
    assert len(find_scenes(frame, step="1h", scene_channels="value,b").records) >= 9


def test_a_shared_stormy_season_does_not_pass_for_a_link():
    storminess = np.exp(0.7 * np.sin(2 * np.pi * np.arange(6000) / 4000))[:, None]
    sets = (np.random.default_rng(seed).standard_t(3, (6000, 3)) * storminess for seed in range(10))
    assert sum(search(hourly_frame(values), scene_reach=6).model.chance.p_value <= 0.05 for values in sets) <= 1


def test_unrelated_channels_are_called_no_more_than_chance():
    """Though they share a daily cycle and their gaps, either of which could pass for a link."""
    verdicts = []
    ratios = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        bars = np.arange(6000)
        values = rng.standard_t(3, (6000, 3)) + np.sin(2 * np.pi * bars / 24)[:, None] * [1, 1, -1]
        values[(bars > 1000) & (bars < 3500)] = np.nan
        found = search(hourly_frame(values), scene_reach=4, scene_threshold=1.5, patterns=1)
        verdicts.append("no more than chance" in str(found))
        ratios.append(found.model.chance.found / found.model.chance.expected)
    assert sum(verdicts) >= 18
    assert np.mean(ratios) == pytest.approx(1, abs=0.2)


def test_season_and_position_separate_patterns(tmp_path):
    frames = [plant(seed, 20, kinds=[(8, 3)]).frame().with_columns(series=pl.lit(f"s{seed}")) for seed in (0, 1)]
    (tmp_path / "stations.csv").write_text("Station,Lat,Lon\ns0,38.5,-76.2\ns1,37.1,-77.0\n")
    placed = search(frames, patterns=2, scene_stations=tmp_path / "stations.csv").records
    assert len({(record["series"], record["pattern"]) for record in placed}) == 2

    summer = frames[1].with_columns(pl.col("time").dt.offset_by("6mo"), series=pl.lit("s0"))
    dated = search([frames[0], summer], patterns=2, scene_calendar="year").records
    assert len({(record["time"] > "2020-06", record["pattern"]) for record in dated}) == 2

    with pytest.raises(TercetError, match="no position for the series s2"):
        search(frames[0].with_columns(series=pl.lit("s2")), scene_stations=tmp_path / "stations.csv")


def test_logarithms_make_the_scenes_of_a_concentration_those_of_its_exponent():
    planted = plant(events=9)
    logged = search(hourly_frame(np.exp(5 * planted.values)), scene_logs="a,b,c").records
    assert np.array_equal(spans_of(logged), spans_of(search(planted.frame()).records))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda frame: frame.with_columns(b=0.1), {}, "b is constant or empty"),
        (lambda frame: frame.with_columns(a=pl.lit(None, pl.Float64)), {}, "a is constant or empty"),
        (lambda frame: frame.with_columns(b=(pl.int_range(pl.len()) * np.pi / 12).sin()), {}, "b is constant or empty"),
        (lambda frame: frame.head(1), {}, "A scene takes 25 bars, and there are 1"),
        (lambda frame: frame.filter(pl.int_range(pl.len()) % 20 > 0), {"scene_gaps": 0}, "Missing bars cancelled"),
        (lambda frame: frame, {"scene_troughs": "", "scene_threshold": 3}, "name it in --scene-troughs"),
        (lambda frame: frame, {"scene_logs": "a"}, "a is 0 or less in"),
        (lambda frame: frame, {"scene_threshold": 99}, "try a lower --scene-threshold"),
    ],
)
def test_no_scenes_is_a_result_with_its_cause(change, options, message):
    found = search(change(plant(events=20).frame()), **options)
    assert found.records == found.model.patterns == []
    assert message in str(found)
    assert "0 scenes" in found.html()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"channels": "c"}, "two or more channels"),
        ({"channels": "a,nope,c"}, "no column 'nope': name one with channels="),
        ({"scene_troughs": "d"}, "scene_troughs: 'd' is not one of the channels a, b, c"),
        ({"scene_channels": "c,c"}, "named twice"),
        ({"scene_gaps": 12}, "scene_gaps= must be less"),
        ({"scene_segments": "window", "scene_reach": 49}, "at most 48"),
        ({"patterns": 0}, "patterns: Input should be greater"),
        ({"step": None}, "step= is needed"),
    ],
)
def test_bad_settings_are_refused_with_the_cause(options, cause):
    with pytest.raises(TercetError, match=cause):
        search(plant(events=3).frame(), **options)
