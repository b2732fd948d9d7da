"""Several questions in one app: a worker equals replay, and each question is managed without touching the others."""

import json
from itertools import pairwise

import pytest
import synthetic
from mined import question_libraries, run, variant_of
from streams.producers import ending, harness_of, later_wave
from streams.scenario import Scenario, replayed

from tercet.cli.services.publish import publish_if_better
from tercet.models.task_set import TaskSet
from tercet.schemas.errors import TercetError
from tercet.schemas.library import Library
from tercet.streams.registry import publish, read_registry, select_libraries


def active_ids(app):
    active = select_libraries(read_registry(app.kafka), None).active
    return {scope.question: library.id for scope, library in active.items()}


def ask(harness, libraries):
    harness.task_set, *harness.other_task_sets = (TaskSet.of(each.layout, each) for each in libraries)


def test_a_worker_with_five_questions_equals_replay_across_a_kill(app, capsys):
    libraries = question_libraries()
    scenario = Scenario(list(libraries.values()), busy=2, ticks=200)
    Library.save_all(libraries.values(), "all.tercet")
    assert run(capsys, "library", "publish", "all.tercet", *app.flags)[0] == 0
    third = len(scenario.messages) // 3
    app.send(scenario.messages[:third])
    worker = app.worker()
    app.catch_up()
    app.send(scenario.messages[third : 2 * third])
    worker.kill()
    worker.start()
    app.send(scenario.messages[2 * third :])
    app.catch_up()
    scenario.audit(app)

    for name, library in libraries.items():
        assert worker.metric("tercet_library_info", id=library.id, question=name) == 1
        assert worker.metric("tercet_outcomes_total", question=name, result="hit") > 0
    assert worker.metric("tercet_abstentions_total", question="default") == 0

    scored = [each for each in app.read("outcomes") if each["question"] == "low" and not each["void"]]
    _, out, _ = run(capsys, "status", "--question", "low", *app.flags)
    assert f"Record    {len(scored)} calls scored" in out
    assert libraries["low"].id in out
    assert libraries["high"].id not in out
    _, out, _ = run(capsys, "tail", "--question", "low", "--exit", *app.flags)
    assert {json.loads(line)["question"] for line in out.splitlines()} == {"low"}


def test_one_question_is_published_rolled_back_and_retired_without_touching_the_others(app, capsys):
    libraries = question_libraries()
    ids = {name: library.id for name, library in libraries.items()}
    for library in libraries.values():
        assert "Published" in publish_if_better(app.kafka, library, force=False)
    first = libraries["low"]
    second = variant_of(first, mined_from_us=first.mined_from_us + 1)
    publish_if_better(app.kafka, second, force=False)
    assert active_ids(app) == ids | {"low": second.id}

    assert run(capsys, "library", "activate", first.id, *app.flags)[0] == 0
    assert active_ids(app) == ids
    with pytest.raises(TercetError, match="is held"):
        publish_if_better(app.kafka, second, force=True)
    for number in range(1, 10):  # more than are kept
        newer = variant_of(libraries["high"], mined_from_us=first.mined_from_us + number)
        publish(app.kafka, newer)
    assert active_ids(app) == ids | {"high": newer.id}

    other_layout = variant_of(newer, layout=newer.layout.model_copy(update={"trail": 100}))
    with pytest.raises(TercetError, match="questions share one layout"):
        publish_if_better(app.kafka, other_layout, force=True)
    publish(app.kafka, other_layout)
    publish(app.kafka, newer)
    assert run(capsys, "library", "activate", other_layout.id, *app.flags)[0] == 1

    assert run(capsys, "library", "retire", "*", *app.flags)[0] == 1
    assert "no library is for question hihg" in run(capsys, "library", "retire", "--question", "hihg", *app.flags)[2]
    assert "is for 'hihg'" in run(capsys, "tail", "libraries", "--exit", "--question", "hihg", *app.flags)[2]
    assert run(capsys, "library", "retire", "--question", "high", *app.flags)[0] == 0
    del ids["high"]
    assert active_ids(app) == ids


def test_mine_publishes_each_table_and_one_refusal_stops_no_other(app, capsys):
    low = question_libraries()["low"]
    publish(app.kafka, low)
    synthetic.wave().write_csv("wave.csv")
    tables = "[questions.low]\noutcome = 'below:95'\n[questions.soon]\nhorizon = 1\n"
    (app.folder / "tercet.toml").write_text(f"layers = '{synthetic.LAYERS}'\n{tables}")
    status, _, err = run(capsys, "mine", "wave.csv", "--publish", *app.flags)
    assert status == 1
    assert "(low) was not published: it asks another question" in err
    assert active_ids(app) == {"low": low.id, "soon": Library.load("library.tercet", "soon").id}


def test_every_published_call_gets_one_outcome_through_early_closes_and_changes_of_question(tmp_path):
    libraries = question_libraries()
    frame, messages = later_wave()
    harness = harness_of(tmp_path, libraries["low"].layout)
    turns = [("low", "later"), ("low", "later"), ("low", "high"), ("low",), ("low", "later"), ("low",)]
    cuts = [0, 701, 851, 1001, 1101, 1201, len(messages)]  # each inside a B bar
    for names, (first, end) in zip(turns, pairwise(cuts), strict=True):
        ask(harness, [libraries[name] for name in names])
        harness.take(*messages[first:end], ending("a"))
        harness.restart()

    decisions = harness.records("decisions")
    expected, _ = replayed(frame, libraries["low"])
    kept = [record for record in decisions if record["question"] == "low"]
    assert all(ours == theirs for ours, theirs in zip(kept, expected, strict=True) if "closed_by_heartbeat" not in ours)
    for name in ("later", "high"):
        calls = [record["id"] for record in decisions if record["question"] == name and record["kind"] != "abstain"]
        outcomes = [record for record in harness.records("outcomes") if record["question"] == name]
        assert len(calls) > 10
        assert [record["id"] for record in outcomes] == calls
        assert not any(record["void"] for record in outcomes)
    (stored,) = (value for _, value in harness.store.scan(b"standing/"))
    assert b"later" not in stored
