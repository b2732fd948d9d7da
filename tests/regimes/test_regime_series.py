"""Regimes of a series with a label column: windows, gaps, labels, inferred settings and errors."""

import json
import subprocess
import sys
from collections import Counter
from functools import cache

import numpy as np
import polars as pl
import pytest
import synthetic
from mined import run
from regimes import labelled

from tercet.miner import classify_regimes, fit_regime_model
from tercet.miner.job import MiningJob
from tercet.miner.regimes import classify_sources, infer_settings, read_labels
from tercet.models.parallel import SingleProcess
from tercet.models.regimes import RegimeTask
from tercet.models.regimes.fit import RegimeDataset
from tercet.models.regimes.labels import LabelTimeline
from tercet.models.task import KeyedState, TaskInput
from tercet.reports.regimes import describe_regimes
from tercet.schemas.errors import TercetError
from tercet.schemas.records import Regime
from tercet.schemas.settings import Columns, Layout, Options, Regimes
from tercet.schemas.time import to_us

QUICK = {"regime_window": 8, "regime_samples": 210}
MINUTE_US = 60_000_000
START_US = to_us(synthetic.START)
LAYOUT = Layout.of_step("1m", Options({}))


@cache
def mood_model():
    return fit_regime_model(labelled.series(), **QUICK)


def test_a_series_gets_a_record_at_each_close_that_never_looks_ahead():
    ticks = labelled.series(300, seed=1)
    records = classify_regimes(ticks.drop("mood"), mood_model())
    first = Regime.model_validate(records[0])
    assert (first.start, first.time) == (ticks["time"][0], ticks["time"][8])
    assert np.mean(np.array([record["label"] for record in records]) == ticks["mood"][7:].to_numpy()) > 0.93
    assert classify_regimes(ticks[:100], mood_model()) == records[:93]
    assert len(mood_model().classifier.examples) <= 210


def test_a_wandering_level_is_removed_unless_it_predicts_the_label():
    ticks = labelled.series(1500)
    prices = ticks.with_columns((pl.col("value") + 0.5).cum_sum())
    records = classify_regimes(prices[893:], fit_regime_model(prices[:600], **QUICK))
    assert np.mean([record["label"] for record in records] == ticks["mood"][900:].to_numpy()) > 0.9
    assert np.mean([record["novel"] for record in records]) < 0.02
    banded = prices[:600].with_columns(
        mood=pl.when(pl.col("value") > 150).then(pl.lit("high")).otherwise(pl.lit("low"))
    )
    assert fit_regime_model(banded, **QUICK).classifier.wandering == []


def test_a_gap_is_waited_out_or_joined():
    ticks = labelled.series(60).filter(pl.int_range(60) != 30)
    summary = classify_sources([ticks], mood_model(), None, Options({}), len)
    assert summary.windows == 45
    assert summary.skipped == Counter(warming_up=7, gap=7)
    joined = fit_regime_model(ticks, regime_gaps="join", **QUICK)
    assert len(classify_regimes(ticks, joined)) == 52


def test_gaps_are_joined_by_default_if_most_windows_have_one():
    ticks = labelled.series(300).filter(pl.int_range(300) % 5 > 0)
    assert len(classify_regimes(ticks, fit_regime_model(ticks, **QUICK))) == len(ticks) - 7


def test_a_model_says_when_it_is_given_the_other_kind_of_file(tmp_path):
    (tmp_path / "rows.tsv").write_text("a\t1\t2\t3\nb\t3\t2\t1\n")
    labelled.series(30).write_csv(tmp_path / "ticks.csv")
    with pytest.raises(TercetError, match="fitted on a series"):
        classify_regimes(tmp_path / "rows.tsv", mood_model())
    with pytest.raises(TercetError, match="fitted on a file of windows"):
        classify_regimes(tmp_path / "ticks.csv", fit_regime_model(tmp_path / "rows.tsv"))


def test_a_missing_channel_is_counted_as_a_skip():
    ticks = labelled.series(40).with_columns(heat=pl.when(pl.int_range(40) != 20).then(1.0))
    model = fit_regime_model(ticks, channels="heat", **QUICK)
    summary = classify_sources([ticks], model, None, Options({}), len)
    assert summary.skipped == Counter(warming_up=7, missing_channel=8)


def test_the_fitted_task_does_not_depend_on_batching():
    job = MiningJob.of(Options({"layers": synthetic.LAYERS, "regimes": True, "label": "mood"} | QUICK))
    history = job.read([pl.concat([labelled.series(500, seed, name) for seed, name in enumerate("ab")])])
    model = RegimeDataset(history, job.layout, job.settings(Regimes), 0, SingleProcess()).fit_model()
    assert "last 8 B bars" in describe_regimes(model)[0]
    assert model.classifier.check.accuracy > 0.85

    task = RegimeTask(model, job.layout)
    closes = next(history.closes(job.layout, lookback=8, windows=False))
    names = ["ab"[index] for index in closes.series]
    whole = task.step(TaskInput(names, closes), KeyedState())
    one_by_one = [task.step(TaskInput([names[row]], closes[row : row + 1]), KeyedState()) for row in range(40)]
    assert [record for output in one_by_one for record in output.records] == whole.records[:26]
    assert whole.events[0] == ("a", "regime:calm", START_US + 16 * MINUTE_US)


def test_random_labels_on_a_random_walk_get_low_confidence():
    confidences = []
    for seed in range(3):
        labels = np.random.default_rng(seed).permutation(["a", "b"] * 8).repeat(50)
        model = fit_regime_model(synthetic.walk(800, seed).with_columns(label=labels), **QUICK)
        confidences += [record["confidence"] for record in classify_regimes(synthetic.walk(100, seed + 9), model)]
    assert np.mean(confidences) < 0.6


def test_labels_are_read_as_changes_in_any_order_of_rows():
    ticks = synthetic.frame(np.arange(6.0), "s", label=[None, "01", " 01", None, "b", "b"])
    expected = [("s", f"label:{text}", START_US + at * MINUTE_US) for at, text in ((1, "01"), (3, ""), (4, "b"))]
    for rows in (ticks, ticks.reverse(), ticks[[3, 0, 5, 1, 4, 2]]):
        assert read_labels([rows], Columns(), LAYOUT, "label") == expected


def test_a_label_holds_until_the_next_and_is_not_known_before_its_time():
    timeline = LabelTimeline(
        [("s", "label:a", 10), ("*", "label:b", 20), ("s", "label:", 30), ("s", "storm", 40)], None
    )
    series = np.array([0, 0, 0, 0, 1, 0])
    ends_us = np.array([10, 11, 21, 31, 31, 50])
    assert timeline.window_labels(["s", "t"], series, ends_us, LAYOUT, None).tolist() == ["", "a", "b", "", "b", ""]


def test_labelled_days_need_no_flags(tmp_path, capsys):
    file = tmp_path / "days.csv"
    labelled.days().write_csv(file)
    model = tmp_path / "model"
    split = "2020-02-03T05:00Z"
    run(capsys, "regimes", "fit", file, "--until", split, "--regime-versus", "weekday", "--out", model)
    _, out, err = run(capsys, "regimes", "classify", file, "--model", model, "--from", split)
    records = list(map(json.loads, out.splitlines()))
    assert [record["label"] for record in records] == (["weekday"] * 5 + ["not weekday"] * 2) * 2
    assert (records[0]["time"], list(records[0]["segments"])) == ("2020-02-04T05:00:00Z", ["value", "bells"])
    assert "Accuracy 100.0% on the 14" in err


def test_a_daily_rush_hour_is_not_taken_for_labelled_days():
    ticks = labelled.days(9).with_columns(label=pl.int_range(9 * 24) % 24 == 8)
    assert infer_settings([ticks], None, Options({"value": "trips"})) == {"label": "label", "step": "1h"}


@pytest.mark.parametrize(
    ("ticks", "options", "cause"),
    [
        (labelled.series(5), {}, "5 closes came before a window was full"),
        (labelled.series(90).filter(pl.int_range(90) % 5 > 0), {"regime_gaps": "wait"}, "regime_gaps='join'"),
        (labelled.series(12, run=9), {}, "too few"),
        (labelled.series(50).drop("mood"), {}, "name one with label="),
        (labelled.series(50).with_columns(label=pl.lit("")), {}, "regimes need labels"),
        (labelled.series(50), {"regime_every": "90s"}, "whole number of bars"),
        (labelled.series(50), {"regime_versus": "busy"}, "no window is labelled 'busy'"),
        (labelled.series(50, name="a"), {"serves": "b"}, "no series matches"),
    ],
)
def test_a_series_that_cannot_be_learnt_says_why(ticks, options, cause):
    with pytest.raises(TercetError, match=cause):
        fit_regime_model(ticks, **QUICK, **options)


def test_a_history_without_labels_says_how_to_give_them():
    job = MiningJob.of(Options({"layers": synthetic.LAYERS, "regimes": True}))
    with pytest.raises(TercetError, match="--label"):
        RegimeDataset(job.read([synthetic.wave(99)]), job.layout, job.settings(Regimes), 0, SingleProcess())


def test_ranks_give_the_same_bytes(tmp_path):
    labelled.series().write_csv(tmp_path / "ticks.csv")
    arguments = ["regimes", "fit", "ticks.csv", "--regime-window=8", "--regime-samples=210", "--ranks=2", "--out=two"]
    subprocess.run([sys.executable, "-m", "tercet.cli", *arguments], cwd=tmp_path, check=True, timeout=200)
    assert (tmp_path / "two").read_bytes() == mood_model().to_bytes()
