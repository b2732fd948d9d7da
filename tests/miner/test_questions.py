"""Named questions: their settings, mining them together, and running them side by side."""

import json
from pathlib import Path

import pytest
import synthetic
from mined import QUESTIONS, later, question_libraries, records, run, wave_library

from tercet.miner import backtest, explain, mine, replay
from tercet.miner.questions import jobs_of
from tercet.models.task_set import LibraryRouter, TaskSet
from tercet.schemas.errors import TercetError
from tercet.schemas.library import Library
from tercet.schemas.settings import Options

TICKS = later(synthetic.wave(500, seed=7))
TABLES = {"up": {"horizon": 2}, "peak": {"outcome": "above:5", "min-confidence": 0.9}}


def asked(given, explicit=()):
    jobs = jobs_of(Options({"layers": synthetic.LAYERS, "questions": TABLES} | given, explicit))
    return {job.question.name: (str(job.question.outcome), job.question.horizon) for job in jobs}


def test_a_table_overrides_the_file_and_keywords_but_not_a_flag():
    assert asked({"horizon": 5}) == {"peak": ("above:5", 5), "up": ("direction", 2)}
    assert asked({"horizon": 5}, ["horizon", "questions"]) == asked({"horizon": 5})
    assert asked({"horizon": 5, "question": "up"}, ["horizon", "question"]) == {"up": ("direction", 5)}
    assert asked({"horizon": 5, "question": "new"}, ["horizon", "question"]) == {"new": ("direction", 5)}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"question": "paek"}, "no table for 'paek'. The questions are peak, up"),
        ({"questions": {"a b": {}}}, "'a b' is no name"),
        ({"questions": {"a": {"horizn": 2}}}, "questions.a: .*Did you mean 'horizon'"),
        ({"questions": {"a": {"layers": "4h,2h,1h"}}}, "layers is the same for every question"),
        ({"questions": {"a": {"horizon": 0}}}, "question a: --horizon"),
        ({"questions": {"a": 3}}, "dictionary"),
        ({"questions": {f"q{number}": {} for number in range(33)}}, "at most 32"),
        ({"questions": {name: {"horizon": 700} for name in "abc"}}, "add up to 2,100"),
    ],
)
def test_a_mistake_in_the_tables_is_named(given, message):
    with pytest.raises(TercetError, match=message):
        asked(given)


def test_a_name_changes_only_the_name_and_the_id():
    named = mine(synthetic.wave(), layers=synthetic.LAYERS, question="wave")
    plain = wave_library()
    assert b'"question":"' not in plain.to_bytes()
    for ours, theirs in zip(records(TICKS, named), records(TICKS, plain), strict=True):
        assert {field for field in ours if ours[field] != theirs[field]} == {"question", "id", "library"}
    assert (ours["question"], theirs["question"]) == ("wave", "default")
    assert ours["asked"] == "direction after 1 bar of 2m"


@pytest.mark.parametrize("abstentions", [False, True])
def test_each_question_gets_the_records_that_it_gets_alone(abstentions):
    libraries = [wave_library(), *question_libraries().values()]
    together = records(TICKS, libraries, abstentions)
    for library in libraries:
        alone = records(TICKS, library, abstentions)
        assert sum(record["kind"] != "abstain" for record in alone) > 20
        assert [record for record in together if record["question"] == library.question.name] == alone
    assert len({record["id"] for record in together}) == len(together)
    assert [record["time"] for record in together] == sorted(record["time"] for record in together)


def test_questions_that_were_mined_together_share_one_search():
    router = LibraryRouter(
        *(TaskSet.of(each.layout, each) for each in (wave_library(), *question_libraries().values()))
    )
    searches = router.tasks_for("any").decisions.searches
    assert [[task.name for task in search.tasks] for search in searches] == [["default"], sorted(QUESTIONS)]


def test_mining_together_is_about_as_good_as_mining_apart():
    together = question_libraries()["soon"].validation.check
    apart = wave_library().validation.check
    assert together.hit_rate == pytest.approx(apart.hit_rate, abs=0.03)
    assert together.calls == pytest.approx(apart.calls, rel=0.1)


def test_a_question_with_too_little_history_is_named():
    with pytest.raises(TercetError, match="question far: too little history"):
        mine(synthetic.wave(), layers=synthetic.LAYERS, questions={"near": {}, "far": {"horizon": 500}})


def test_one_file_holds_every_question_for_every_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    libraries = question_libraries()
    Library.save_all(libraries.values(), "all.tercet")
    TICKS.write_csv("ticks.csv")

    _, out, _ = run(capsys, "replay", "ticks.csv", "--library", "all.tercet")
    calls = [json.loads(line) for line in out.splitlines()]
    assert calls == records(TICKS, list(libraries.values()), abstentions=False)
    _, out, _ = run(capsys, "replay", "ticks.csv", "--library", "all.tercet", "--question", "low", "--outcomes")
    assert {json.loads(line)["asked"] for line in out.splitlines()} == {"below:92 within 3 bars of 2m"}
    assert replay(TICKS, libraries)["id"].to_list() == [call["id"] for call in calls]

    call = next(call for call in calls if call["question"] == "size")
    explanation = explain(call["id"], TICKS, "all.tercet")
    assert explanation.record == call
    assert f"Question size: {call['asked']}" in str(explanation)
    _, out, _ = run(capsys, "library", "show", "all.tercet")
    assert all(library.id in out for library in libraries.values())

    assert Library.load("all.tercet", "low").id == libraries["low"].id
    with pytest.raises(TercetError, match="name one question"):
        Library.load("all.tercet")
    with pytest.raises(TercetError, match="no library is for 'lwo'"):
        replay(TICKS, "all.tercet", question="lwo")
    with pytest.raises(TercetError, match=r"^question \w+: .* is not one of the outcomes"):
        replay(TICKS, "all.tercet", min_confidence="crosses=0.9")
    with pytest.raises(TercetError, match="both for question high"):
        replay(TICKS, ["all.tercet", "all.tercet"])


def test_a_backtest_tests_each_question_on_libraries_that_were_mined_together(tmp_path):
    tables = {name: QUESTIONS[name] for name in ("soon", "low")}
    results = backtest(synthetic.wave(), layers=synthetic.LAYERS, questions=tables, refits=1)
    assert list(results) == ["low", "soon"]
    low, soon = (result.run for result in results.values())
    assert low.split_us == soon.split_us
    assert low.libraries[0].model.layers[0].shapes is soon.libraries[0].model.layers[0].shapes
    assert set(results["low"].frame()["actual"]) == {"below", "not_below"}
    assert set(results["soon"].frame()["actual"]) >= {"up", "down"}
    results.save(tmp_path / "report.html")
    assert Path(tmp_path / "report.html").read_text().count("<iframe") == 2
