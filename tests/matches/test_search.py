import json

import numpy as np
import polars as pl
import pytest
from matches.awkward import CHANNELS, awkward_series, frame_of, hour, spike
from matches.naive_search import nearest_stretches, window_distances

from tercet.cli.main import main
from tercet.miner import make_watch, search
from tercet.schemas.errors import TercetError


def places(result):
    return [(record["series"], record["start"]) for record in result.records]


@pytest.mark.parametrize(
    ("length", "radius", "channels", "compare", "top"),
    [
        (3, 0, 1, "size", 5),
        (7, 1, 1, "shape", 1000),
        (31, 3, 1, "shape", 1),
        (32, 2, 1, "level", 10),
        (33, 32, 1, "shape", 10),
        (70, 7, 1, "shape", 3),
        (70, 4, 1, "size", 2),
        (20, 2, 3, "shape", 10),
        (45, 5, 2, "level", 4),
    ],
)
def test_the_matches_are_those_of_brute_force(length, radius, channels, compare, top):
    series = awkward_series(length, channels)
    example = series["plain"][40 : 40 + length]
    expected = nearest_stretches(series, example, compare, radius, top, left_out=("plain", 40))
    like = f"plain@{hour(40)}..{hour(40 + length)}"
    settings = {"compare": compare, "warp": radius / length, "channels": CHANNELS[1:channels]}
    result = search(frame_of(series), like, step="1h", top=top, **settings)
    # The windows of one wild value have equal distances, in an order that only rounding decides.
    assert [record["distance"] for record in result.records[:50]] == pytest.approx(
        [distance for *_, distance in expected[:50]], abs=1e-5
    )
    assert {place for place in places(result) if place[0] != "glitch"} == {
        (name, hour(first)) for name, first, _ in expected if name != "glitch"
    }


@pytest.mark.parametrize("seed", range(4))
def test_the_bounds_rule_out_no_window_that_is_within_the_limit(seed):
    random = np.random.default_rng(seed)
    values = random.standard_normal((1500, 1)).cumsum(axis=0) if seed % 2 else random.standard_t(2, (1500, 1))
    example = values[:40] + random.normal(0, 0.3, (40, 1))
    distances = np.sort(window_distances(values, example, "shape", 3 + seed, usual_moves=0))
    result = search(frame_of({"a": values}), example, step="1h", warp=(3 + seed) / 40, top=8)
    as_close = [np.searchsorted(distances, record["distance"] + 2e-6) for record in result.records]
    shares = [record["share_as_close"] for record in result.records]
    assert shares == pytest.approx(np.divide(as_close, len(distances)), rel=0.005)
    assert result.median_distance == pytest.approx(np.median(distances), rel=0.15)


@pytest.fixture(scope="module")
def spikes():
    """A spike in each series: the example, a larger one, one of its size at another level, and a true repeat."""
    random = np.random.default_rng(0)
    series = {name: random.normal(level, 0.02, 200) for name, level in zip("abcd", (0, 0, 50, 0), strict=True)}
    for (name, values), size, noise in zip(series.items(), (1, 9, 1, 1), (0, 0, 0, 0.1), strict=True):
        values[100:124] += size * spike() + random.normal(0, noise, 24)
        values[124:] -= 5 * (name == "b")
    return frame_of(series)


EXAMPLE = f"a@{hour(100)}..{hour(124)}"


@pytest.mark.parametrize(("compare", "found"), [("shape", "bcd"), ("size", "cd"), ("level", "d")])
def test_size_and_level_count_only_on_request(spikes, compare, found):
    result = search(spikes, EXAMPLE, compare=compare, within=0.3)
    assert sorted(result.frame["series"]) == list(found)


def test_a_match_says_what_followed_it_and_how_unusual_it_is(spikes):
    (record,) = search(spikes, EXAMPLE, step="1h", among="b", top=1, ahead=10).records
    assert record["end"] == hour(124)
    assert record["followed"] == pytest.approx({"bars": 10, "change": -5.25, "low": -5, "high": -5}, abs=0.1)
    assert record["share_as_close"] == pytest.approx(1 / 177, rel=0.01)
    assert record["relative_distance"] < 0.05


def test_noise_is_said_to_be_no_match():
    result = search(frame_of({"a": np.random.default_rng(0).standard_normal(2000)}), spike(64), step="1h")
    assert "not much like the example" in str(result)


def test_a_blip_in_a_flat_stretch_is_not_blown_up():
    values = np.r_[np.random.default_rng(0).standard_normal(300), 5 + 1e-4 * spike()]
    assert search(frame_of({"a": values}), spike(), step="1h", top=1).records[0]["distance"] > 0.3


def test_a_gap_is_spanned_on_request_or_if_the_example_has_one(spikes):
    holed = spikes.filter((pl.col("series") != "b") | (pl.int_range(pl.len()) != 315))
    assert search(holed, EXAMPLE, step="1h", among="b", within=0.2).records == []
    assert len(search(holed, EXAMPLE, step="1h", among="b", within=0.2, max_gap="1h").records) == 1
    like = f"b@{hour(100)}..{hour(124)}"
    unasked = search(holed, like, step="1h", top=100)
    assert str(unasked.example.max_gap) == "1h"
    assert unasked.records == search(holed, like, step="1h", top=100, max_gap="1h").records
    assert unasked.windows == search(holed, like, step="1h", max_gap="1h").windows
    assert (
        make_watch(holed, "spike", like, step="1h").watch
        == make_watch(holed, "spike", like, step="1h", max_gap="1h").watch
    )
    with pytest.raises(TercetError, match="has a gap of 1h, which is longer than max_gap"):
        search(holed, like, step="1h", max_gap="30m")


def test_a_direction_is_followed_through_north():
    turning = np.linspace(0, 60, 12)
    headings = np.r_[100 + turning, np.full(12, 300), (330 + turning) % 360]
    frame = frame_of({"a": np.column_stack([np.tile(spike(12), 3), headings])})
    result = search(frame, f"{hour(0)}..{hour(12)}", step="1h", channels="load:angle", compare="size", top=1)
    assert result.records[0]["distance"] < 1e-4


def test_an_example_may_be_numbers_a_file_or_a_frame(spikes, tmp_path):
    ticks = spikes.filter(pl.col("series") == "a")[100:124]
    numbers = ticks["value"].to_list()
    ticks.write_csv(tmp_path / "ticks.csv")
    (tmp_path / "numbers.txt").write_text("\n".join(map(str, numbers)))
    forms = [numbers, ticks["value"], ",".join(map(str, numbers)), ticks, *tmp_path.iterdir()]
    for like in forms:
        assert places(search(spikes, like, step="1h", top=2)) == [("a", hour(100)), ("b", hour(100))]


def test_a_longer_step_merges_bars(spikes):
    frame = search(spikes.to_pandas(), EXAMPLE, step="2h", top=1).frame
    assert (frame["end"] - frame["start"]).dt.total_seconds().tolist() == [24 * 3600]
    assert frame["series"].tolist() == ["b"]


@pytest.mark.parametrize(
    ("like", "keywords", "message"),
    [
        (f"{hour(0)}..{hour(9)}", {}, "say which series"),
        (f"z@{hour(0)}..{hour(9)}", {}, "no series 'z'"),
        (f"a@{hour(9)}..{hour(0)}", {}, "must come after"),
        ("a@2030-01-01..2030-02-01", {}, "has no bars from"),
        ("a@2024-13-01..2024-14-01", {}, "is not a time"),
        ("nonsense", {}, "not a file, a list of numbers"),
        ([1, 2], {}, "from 3 to 8,192 bars"),
        ([1, np.nan, 2], {}, "finite numbers"),
        ([4, 4, 4], {}, "flat.*compare='size'"),
        (np.ones((5, 2)), {}, "a number for each of value"),
        (EXAMPLE, {"top": 0}, "^top: "),
        (EXAMPLE, {"warp": 5}, "^warp: "),
        (EXAMPLE, {"among": "x*"}, "no series matches"),
    ],
)
def test_unusable_input_is_named(spikes, like, keywords, message):
    with pytest.raises(TercetError, match=message):
        search(spikes, like, step="1h", **keywords)


def test_an_example_longer_than_every_series_matches_nothing(spikes):
    result = search(spikes, spike(300), step="1h")
    assert result.frame.is_empty()
    assert "No other stretch is that long" in str(result)


def test_the_command_prints_the_same_records(spikes, tmp_path, capsys):
    spikes.write_csv(tmp_path / "spikes.csv")
    assert main(["search", str(tmp_path / "spikes.csv"), "--like", EXAMPLE, "--top", "3"]) == 0
    assert list(map(json.loads, capsys.readouterr().out.splitlines())) == search(spikes, EXAMPLE, top=3).records
