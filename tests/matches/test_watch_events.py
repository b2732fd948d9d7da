"""Watches as events for decisions: in mining and replay, in the registry, and in a worker's partition."""

from functools import cache
from uuid import uuid4

import numpy as np
import pytest
import synthetic
from loop.test_tasks import messages
from mined import calls, later, records, run
from streams.harness import PartitionHarness
from streams.scenario import assert_same, by_series

from tercet.miner import make_watch, mine
from tercet.models.matches.task import WatchTask
from tercet.models.standalone import EventsOnly
from tercet.schemas.errors import TercetError
from tercet.schemas.library import Library
from tercet.schemas.settings import Kafka
from tercet.streams.registry import publish
from tercet.streams.worker.partition import PartitionConfig

SHAPE = 8 * np.sin(np.linspace(0, 3 * np.pi, 30)) * np.linspace(1, 0, 30)
"""It is longer than the library's windows, and dies away, so only a watch can tell that it has ended."""


def planted(count, seed):
    """Noise, with a rise after each occurrence of the shape."""
    random = np.random.default_rng(seed)
    ends = np.cumsum(random.integers(50, 70, count))
    values = random.normal(100, 0.3, ends[-1] + 20)
    for end in ends:
        values[end - 30 : end] += SHAPE
        values[end] += 2
    return synthetic.frame(values, "a")


@cache
def library():
    history = planted(90, 0)
    trial = make_watch(history, "ring", SHAPE, step="1m", warp=0, within=0.2)
    settings = {"points": 8, "episodes": 256, "clusters": 2, "motifs": 0, "event_window": "1m"}
    themes = {"after-ring": {"events": ["watch:ring"]}}
    return mine(history, layers="1m,1m,1m", horizon=1, watches=trial, themes=themes, **settings)


def test_a_theme_can_be_an_experts_own_shape():
    stored = Library.from_bytes(library().to_bytes())
    themed = [call for call in calls(records(later(planted(10, 1)), stored)) if call["evidence"]["theme"]]
    assert [call["outcome"] for call in themed if call["evidence"]["theme"] == "after-ring"].count("up") >= 9


def test_a_worker_decides_as_replay_does_even_if_it_writes_no_matches(tmp_path):
    ticks = later(planted(4, 1))
    layout = library().layout
    standalone = {"matches": EventsOnly(WatchTask.of(library().watches, layout))}
    config = PartitionConfig("app", layout, 0, 1, 100, abstentions=True)
    harness = PartitionHarness(tmp_path, config, library(), standalone=standalone)
    waiting = messages(ticks)
    for first in range(0, len(waiting), 37):
        harness.take(*waiting[first : first + 37])
        harness.restart()
    assert_same("decisions", by_series(harness.records("decisions")), by_series(records(ticks, library(), app="app")))
    assert not harness.records("matches")


def test_a_published_library_brings_its_watch_and_keeps_it(broker, tmp_path, capsys):
    kafka = Kafka(broker=broker.address, app=f"app-{uuid4().hex[:8]}")
    (watch,) = library().watches
    (tmp_path / "wider.json").write_text(watch.model_copy(update={"within": 0.9}).model_dump_json())
    add_wider = ("add", "ring", "--file", tmp_path / "wider.json")

    def command(*words):
        return run(capsys, "watch", *words, "--broker", kafka.broker, "--app", kafka.app)

    assert command(*add_wider)[0] == 0
    with pytest.raises(TercetError, match="another watch ring"):
        publish(kafka, library())
    assert command("remove", "ring")[0] == 0
    assert "there is no watch" in command("remove", "ring")[2]

    publish(kafka, library())
    assert command("list", "--json")[1] == watch.model_dump_json() + "\n"
    assert "give --replace" in command(*add_wider)[2]
    assert "decides with the watch ring" in command(*add_wider, "--replace")[2]
    assert "decides with the watch ring" in command("remove", "ring")[2]
