"""A library that asks another question takes no series over without --force."""

import pytest
import synthetic
from mined import run, variant_of, wave_library

from tercet.cli.services.publish import publish_if_better
from tercet.schemas.control import Scope
from tercet.schemas.errors import TercetError
from tercet.schemas.settings import Question
from tercet.streams.registry import publish, read_registry, report_mining, select_libraries


def variant(serves="*", **question):
    library = wave_library()
    policy = library.policy.model_copy(update={"serves": serves})
    return variant_of(library, question=Question(**question), policy=policy)


def active_ids(app):
    return {library.id for library in select_libraries(read_registry(app.kafka), None).active.values()}


def test_a_change_to_any_part_of_the_question_is_refused_for_the_same_glob_and_a_narrower_one(app):
    publish(app.kafka, wave_library())
    changes = {"outcome": "bands:-1,1", "horizon": 2, "min_move": "1%", "entry": "next"}
    assert changes.keys() == Question.model_fields.keys() - {"question"}
    for (name, value), glob in zip(changes.items(), ["*", "s*", "*", "s1"], strict=True):
        with pytest.raises(TercetError, match=f"another question .--{name.replace('_', '-')} {value}.* --force"):
            publish_if_better(app.kafka, variant(glob, **{name: value}), force=False)
    assert active_ids(app) == {wave_library().id}


def test_another_question_is_refused_for_a_glob_that_only_overlaps(app):
    (series,) = wave_library().series
    publish(app.kafka, variant(f"{series[0]}*"))
    with pytest.raises(TercetError, match="another question"):
        publish_if_better(app.kafka, variant(f"*{series[1:]}", horizon=2), force=False)
    assert "Published" in publish_if_better(app.kafka, variant("elsewhere*", horizon=2), force=False)


def test_mine_publish_and_activate_report_another_question(app, capsys):
    publish(app.kafka, wave_library())
    status, _, err = run(
        capsys, "mine", "--layers", synthetic.LAYERS, "--outcome", "above:100", "--publish", *app.flags
    )
    assert status == 1
    assert "another question" in err  # before mining: the topic is empty

    other = variant(horizon=2)
    other.save(app.folder / "other")
    assert run(capsys, "library", "publish", "other", *app.flags)[0] == 1
    assert run(capsys, "library", "publish", "other", "--force", *app.flags)[0] == 0
    assert active_ids(app) == {other.id}
    status, _, err = run(capsys, "library", "activate", wave_library().id, *app.flags)
    assert status == 0
    assert "another question" in err


def test_a_miner_that_works_hides_none_that_has_failed_or_stopped(app):
    publish(app.kafka, variant(question="peak"))

    def shown_after(question, result, interval_s):
        report_mining(app.kafka, [Scope(question, "*")], result, result != "failed", interval_s)
        return read_registry(app.kafka).miner_report

    assert shown_after("mistyped", "failed", 0).result == "failed"
    succeeded = shown_after("peak", "hourly", 3600)
    assert succeeded.result == "hourly"
    assert shown_after("default", "daily", 86400).result == "hourly"
    assert shown_after("peak", "failed", 3600).last_success == succeeded.last_success
    assert shown_after("default", "daily", 86400).result == "failed"
