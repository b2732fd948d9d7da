"""Forecasts, regimes and scenes as parts of one library, in themes, and through a worker."""

import json
from datetime import timedelta
from functools import cache

import numpy as np
import polars as pl
import synthetic
from mined import calls, records, run, wave_library

from tercet.miner import explain, mine
from tercet.miner.runner import replay_sources
from tercet.reports.library import describe_library
from tercet.schemas.library import Library
from tercet.schemas.records import Forecast, Regime, Scene
from tercet.schemas.settings import Options
from tercet.schemas.tasks import OPTIONAL_TASKS
from tercet.schemas.time import END_OF_DATA_US, iso, to_us

DELAY = 36
"""From a scene's first peak to the bar that finishes it."""
PLAIN = {
    "layers": "1m,1m,1m",
    "channels": "rain,flow,hum",
    "episodes": 256,
    "clusters": 2,
    "motifs": 0,
    "event_window": "1m",
}
TASK_SETTINGS = {
    "label": "state",
    "regime_window": 8,
    "regime_samples": 60,
    "regime_members": "hmm",
    "scene_channels": "rain,flow",
    "scene_smoothing": 1,
    "patterns": 1,
    "gep_runs": 3,
    "gep_generations": 10,
}
"""For small forecasts, regimes and scenes of a `planted` series."""


def planted(events, seed, name, start=synthetic.START):
    """Returns ticks and the rows of their scenes' first peaks.

    The target is a random walk that rises just after each scene is finished. It falls one bar earlier, which only a
    model that looked ahead could predict.
    """
    rng = np.random.default_rng(seed)
    peaks = np.cumsum(rng.integers(60, 100, events))
    steps = rng.standard_normal(peaks[-1] + 60)
    rain, flow = rng.normal(0, 0.05, (2, peaks[-1] + 60))
    for peak in peaks:
        rain[peak - 4 : peak + 5] += 1 - np.abs(np.arange(-4, 5)) / 4
        flow[peak - 2 : peak + 7] += 1 - np.abs(np.arange(-4, 5)) / 4
    steps[peaks + DELAY] = -np.abs(steps[peaks + DELAY])
    steps[peaks + DELAY + 1] = np.abs(steps[peaks + DELAY + 1])
    humming = np.arange(len(steps)) // 300 % 2
    hum = humming * (-1.0) ** np.arange(len(steps)) + 0.3 * rng.standard_normal(len(steps))
    state = np.where(humming, "humming", "calm")
    return synthetic.frame(500 + steps.cumsum(), name, start, rain=rain, flow=flow, hum=hum, state=state), peaks


@cache
def history():
    return pl.concat([planted(70, seed, name)[0] for seed, name in enumerate("ab")])


@cache
def library():
    return mine(history(), **PLAIN, **dict.fromkeys(OPTIONAL_TASKS, True), **TASK_SETTINGS)


def future(events=8):
    later = synthetic.START + timedelta(days=30)
    parts = [planted(events, 10 + seed, name, later)[0] for seed, name in enumerate(["a", "b", "stranger"])]
    return pl.concat(parts).drop("state").sort("time", maintain_order=True)


def messages(frame):
    ticks = [(row.pop("series").encode(), row | {"time": iso(to_us(row["time"]))}) for row in frame.to_dicts()]
    return ticks + [
        (name.encode(), {"time": iso(END_OF_DATA_US), "heartbeat": True}) for name in frame["series"].unique()
    ]


def offline(frame, app):
    """Each task's records from a replay, by topic. It checks a sample of them against their schemas."""
    parts = list(replay_sources([frame], library(), Options({"app": app}), None, True, OPTIONAL_TASKS))
    found = {task: [record for part in parts for record in part[task].records] for task in OPTIONAL_TASKS}
    for task, schema in zip(OPTIONAL_TASKS, (Forecast, Regime, Scene), strict=True):
        assert len(found[task]) > 10
        assert found[task][-1].keys() <= schema.model_validate(found[task][-1]).model_fields_set
    return found | {"decisions": [record for part in parts for record in part["decisions"].records]}


def test_a_finished_scene_helps_from_its_own_bar_on_and_never_before():
    frame, peaks = planted(60, 5, "a", synthetic.START + timedelta(days=30))
    found = records(frame, library())
    called = {row: record["outcome"] for row, record in enumerate(found) if record["kind"] != "abstain"}
    assert sum(called.get(row) == "up" for row in peaks + DELAY) >= 50
    assert len(called.keys() - set(peaks + DELAY)) <= 3, "the fall before it cannot be known yet"
    assert any("scene:" in found[row]["evidence"]["theme"] for row in called if found[row]["kind"] == "theme")
    assert not calls(records(frame, mine(history(), **PLAIN))), "without scenes there is nothing to go by"

    cut = int(peaks[30]) + DELAY
    assert records(frame[: cut + 1], library()) == [*found[:cut], found[cut] | {"closed_by_heartbeat": True}]
    assert explain(found[cut]["id"], frame, library()).record == found[cut]


def test_regimes_are_events_and_their_labels_are_not():
    assert {"regime:calm", "regime:humming"} <= set(library().model.context.events)
    assert not any(name.startswith("label:") for name in library().model.context.events)


def test_a_library_stores_optional_tasks_only_if_it_has_them():
    assert Library.from_bytes(library().to_bytes()).id == library().id
    plain = wave_library().to_bytes()
    assert b"companions" not in plain
    assert b"trail" not in plain
    shown = "\n".join(describe_library(library()))
    assert all(text in shown for text in ("Grey window lengths", "humming", "rain"))


def test_a_tasks_topic_is_needed_only_once_it_is_switched_on(capsys):
    def planned(*flags):
        plan = json.loads(run(capsys, "topics", "plan", "--json", *flags)[1])
        return {each["name"] for each in plan["topics"]}, {(each["operation"], each["name"]) for each in plan["acls"]}

    topics, acls = planned("--scenes")
    default_topics, default_acls = planned()
    assert topics - default_topics == {"tercet.scenes"}
    assert acls - default_acls == {("Read", "tercet.scenes"), ("Write", "tercet.scenes")}
