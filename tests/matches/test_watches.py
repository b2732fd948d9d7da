import json

import numpy as np
import pytest
from matches.awkward import CHANNELS, awkward_series, frame_of, hour, spike
from matches.naive_search import firings

from tercet.miner import explain_match, find_matches, make_watch, search
from tercet.miner.history import read_history
from tercet.models.matches.task import WatchTask
from tercet.models.standalone import BarInput, TaskSetup
from tercet.models.task import KeyedState
from tercet.schemas.errors import TercetError
from tercet.schemas.settings import Columns, Extras, Layout
from tercet.schemas.watches import MAX_WATCHES, Watch

LAYOUT = Layout(layers="4h,2h,1h")


def watch_of(name, values, within=0.3, step="1h", **fields):
    values = np.reshape(values, (len(values), -1)).tolist()
    return Watch(version=1, name=name, values=values, within=within, step=step, **fields)


def bars_of(values):
    return read_history([frame_of({"a": values})], LAYOUT, Columns(), Extras()).bars


def fired(watches, bars, state):
    records = WatchTask.of(watches, LAYOUT).step(BarInput(bars, ["a"]), state).records
    return [(record["watch"], record["start"]) for record in records]


def with_spikes(firsts, bars, noise=0.03):
    values = np.random.default_rng(0).normal(0, noise, bars)
    for first in firsts:
        values[first : first + 24] += spike()
    return values


@pytest.mark.parametrize(("channels", "within"), [(1, 0.4), (2, 0.8)])
def test_watches_fire_as_brute_force_does(channels, within):
    series = awkward_series(1, channels, bars=460)
    cases = {"w0": (5, 0, "shape"), "w1": (24, 3, "shape"), "w2": (17, 2, "size"), "w3": (10, 1, "level")}
    watches = [
        watch_of(
            name, series["plain"][:length], within, warp=radius / length, compare=compare, channels=CHANNELS[1:channels]
        )
        for name, (length, radius, compare) in cases.items()
    ]
    found = find_matches(frame_of(series), watches).sort("watch", "series", "time")
    expected = [
        (watch, name, hour(first), pytest.approx(distance, abs=1e-6))
        for watch, (length, radius, compare) in cases.items()
        for name, values in series.items()
        for first, distance in firings(values, series["plain"][:length], compare, radius, within)
    ]
    assert {watch for watch, *_ in expected} == set(cases)
    starts = found["start"].dt.to_string("%Y-%m-%dT%H:%M:%SZ")
    assert list(zip(found["watch"], found["series"], starts, found["distance"], strict=True)) == expected


def test_a_longer_step_is_made_from_c_bars_as_a_search_makes_it():
    frame = frame_of({"a": with_spikes([48, 240], 400)}).filter(np.arange(400) % 7 != 3)
    trial = make_watch(frame, "slow", f"{hour(48)}..{hour(72)}", step="4h", warp=0, within=0.3)
    nearest = search(frame, f"{hour(48)}..{hour(72)}", step="4h", warp=0, top=1).records[0]
    found = find_matches(frame, trial, layers="4h,2h,1h")
    assert found["distance"].to_list() == pytest.approx([0, nearest["distance"]], abs=1e-5)


def test_other_watches_may_come_and_go_during_an_occurrence():
    bars = bars_of(with_spikes([50], 150))
    kept = watch_of("kept", spike(), within=0.6)
    expected = fired([kept], bars, KeyedState())
    assert len(expected) == 1
    others = [[watch_of("a-long", np.sin(np.arange(90)), 0)], [], [watch_of("slow", spike(5), 0, "2h")]]
    state = KeyedState()
    found = []
    for first in range(0, len(bars), 2):
        found += fired([kept, *others[first % 3]], bars[first : first + 2], state)
        state.load("a", state.save("a"))
    assert found == expected


def test_a_clock_that_was_ahead_holds_no_later_match_back():
    bars = bars_of(with_spikes([30, 130], 200))
    watches = [watch_of("spike", spike())]
    state = KeyedState()
    assert len(fired(watches, bars[100:], state)) == 1
    assert fired(watches, bars, state) == fired(watches, bars, KeyedState())


def test_a_watch_keeps_to_its_series():
    values = with_spikes([30], 100)
    found = find_matches(frame_of({"web-1": values, "db-1": values}), watch_of("spike", spike(), among="web-*"))
    assert found["series"].to_list() == ["web-1"]


def test_a_worker_skips_watches_that_it_cannot_run(caplog):
    usable = watch_of("spike", spike())
    others = [watch_of("fine", spike(), step="1m"), watch_of("wide", np.c_[spike(), spike()], channels=["load"])]
    control = {watch.name.encode(): watch.model_dump_json().encode() for watch in (usable, *others)}
    control |= {b"torn": b'{"version": 1', b"renamed": control[b"spike"]}
    output = WatchTask(TaskSetup(LAYOUT, control=control)).step(
        BarInput(bars_of(with_spikes([9], 50)), ["a"]), KeyedState()
    )
    assert [record["watch"] for record in output.records] == ["spike"]
    assert len(caplog.records) == 4


def test_too_many_watches_are_refused():
    with pytest.raises(TercetError, match="at most 256 watches"):
        WatchTask.of([watch_of(f"w{number}", [0, 1, 0]) for number in range(MAX_WATCHES + 1)], LAYOUT)


def test_the_default_threshold_takes_in_every_real_occurrence():
    firsts = range(100, 3000, 250)
    frame = frame_of({"a": with_spikes(firsts, 3000)})
    trial = make_watch(frame, "spike", f"{hour(100)}..{hour(124)}", step="1h")
    assert len(trial.records) == len(firsts) - 1
    assert "would have fired 11 times" in str(trial)
    assert find_matches(frame, trial)["id"].to_list()[1:] == [record["id"] for record in trial.records]


@pytest.mark.parametrize("is_walk", [False, True])
def test_the_default_threshold_is_quiet_on_noise(is_walk):
    values = np.random.default_rng(1).standard_normal(20_000)
    past, future = np.split(values.cumsum() if is_walk else values, 2)
    trial = make_watch(frame_of({"a": past}), "spike", spike(), step="1h")
    assert trial.records == []
    assert len(find_matches(frame_of({"a": future}), trial)) <= 1


def test_a_saved_watch_explains_its_match(tmp_path):
    frame = frame_of({"a": with_spikes([30, 130], 200)})
    make_watch(frame, "spike", f"{hour(30)}..{hour(54)}", step="1h").save(tmp_path / "spike.json")
    assert json.loads((tmp_path / "spike.json").read_text())["name"] == "spike"
    match_id = find_matches(frame, tmp_path / "spike.json")["id"][-1]
    assert "matched spike, at distance" in str(explain_match(match_id, frame, tmp_path / "spike.json"))
    with pytest.raises(TercetError, match="no match has the id"):
        explain_match("f00d", frame, tmp_path / "spike.json")
    with pytest.raises(TercetError, match="the watch: String should match"):
        make_watch(frame, "a/b", spike(), step="1h")
