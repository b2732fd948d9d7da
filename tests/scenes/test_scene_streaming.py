"""The live scene task against the batch search, and the model as stored data."""

from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest
from pydantic import ValidationError
from scenes.planted_scenes import bar_of, hourly_frame, plant

from tercet.miner import find_scenes
from tercet.miner.job import MiningJob
from tercet.miner.runner import run_task
from tercet.models.parallel import SingleProcess
from tercet.models.scenes import SceneTask
from tercet.models.scenes.fit import fit
from tercet.models.scenes.linking import UsedSegments
from tercet.models.task import FitInput, KeyedState, TaskInput
from tercet.reports.scenes import describe_scenes
from tercet.schemas.errors import TercetError
from tercet.schemas.library.scenes import SceneModel
from tercet.schemas.records import Scene
from tercet.schemas.settings import Options, Scenes
from tercet.schemas.time import END_OF_DATA_US, iso

NAMES = ("value", "b", "c")
SETTINGS = {"layers": "1h,1h,1h", "channels": "b,c", "scenes": True, "scene_troughs": "c"}


def fit_frame(frame, comm=None, holdout_from_us=END_OF_DATA_US, **options):
    """Returns the mining job, the frame's history, and the scene model that a library would hold."""
    job = MiningJob.of(Options(SETTINGS | options))
    history = job.read([frame])
    given = FitInput(history, holdout_from_us, job.layout, (job.settings(Scenes),), 0, comm or SingleProcess())
    return job, history, fit(given).model


@cache
def planted_fit():
    return fit_frame(plant().frame(NAMES), patterns=3)


def stream(job, history, model):
    """Returns the records that the live task writes."""
    outputs = run_task(history, job.layout, SceneTask(model, job.layout))
    return [record for output in outputs for record in output.records]


def crowded(seed, with_baseline=False):
    """Returns two series of heavy-tailed noise, so that chains compete for segments.

    There are gaps in single channels and in all. The baseline is a trend with a daily cycle.
    """
    rng = np.random.default_rng(seed)
    bars = np.arange(700)
    frames = []
    for name in ("s0", "s1"):
        values = rng.standard_t(4, (700, 3))
        if with_baseline:
            values += (bars / 30 + bars % 24 // 3)[:, None]
        values *= rng.uniform(1, 100)
        values[:, 1:][rng.random((700, 2)) < 0.01] = np.nan
        values[rng.random(700) < 0.03] = np.nan
        values[400:430] = np.nan
        frames.append(hourly_frame(values, NAMES).with_columns(series=pl.lit(name)))
    return pl.concat(frames).with_columns(pl.col("time").dt.offset_by("2mo"))


@pytest.mark.parametrize(
    ("seed", "with_baseline", "options"),
    [
        (2, False, {}),
        (4, False, {"scene_segments": "window", "scene_smoothing": 1}),
        (
            6,
            False,
            {"scene_gaps": 2, "scene_smoothing": 5, "scene_calendar": "day,year", "timezone": "America/New_York"},
        ),
        (4, False, {"scene_channels": "c,value", "scene_gaps": 1}),
        (4, False, {"max_gap": "1h", "scene_gaps": 2}),
        (5, True, {"max_gap": "1d", "timezone": "America/New_York"}),
    ],
)
def test_streaming_equals_the_batch_search_however_batched_and_restarted(seed, with_baseline, options):
    options = options | {"scene_reach": 3, "scene_threshold": 0.7}
    frame = crowded(seed, with_baseline)
    job, history, model = fit_frame(frame, **options)
    search = find_scenes(frame, channels="value,b,c", step="1h", scene_troughs="c", **options)
    assert search.model == model
    assert all(scale.drifts == bool(scale.profile) == with_baseline for scale in model.scales["s0"])
    final = [record for record in search.records if "final" not in record]
    assert len(final) > 25
    assert stream(job, history, model) == final

    # Again from the stored model, in random batches, restoring the state before each.
    task = SceneTask(SceneModel.model_validate_json(model.model_dump_json()), job.layout)
    names = np.array(list(history.series))
    rng = np.random.default_rng(0)
    saved = {}
    records = []
    for closes in history.closes(job.layout, lookback=task.lookback, windows=False):
        for rows in np.split(np.arange(len(closes)), np.flatnonzero(rng.random(len(closes)) < 0.5)):
            state = KeyedState()
            for series, data in saved.items():
                state.load(series, data)
            records += task.step(TaskInput(names[closes.series[rows]].tolist(), closes[rows]), state).records
            saved |= {series: state.save(series) for series in state.changed}
    assert records == final
    assert max(map(len, saved.values())) < 2000


def test_a_scene_whose_closing_bar_is_missing_comes_out_once_at_the_next_close():
    job, history, model = planted_fit()
    scene = stream(job, history, model)[5]
    closing = bar_of(scene["time"]) - 1
    with_gap = replace(history, bars=history.bars[np.delete(np.arange(len(history.bars)), [closing, closing + 1])])
    (late,) = (record for record in stream(job, with_gap, model) if record["channels"] == scene["channels"])
    assert bar_of(late["time"]) == closing + 3


def test_a_new_library_does_not_repeat_a_scene():
    job, history, slower_model = fit_frame(plant().frame(NAMES), scene_reach=14, scene_smoothing=5)
    _, _, first_model = planted_fit()
    swap = bar_of(stream(job, history, first_model)[5]["time"])
    history = replace(history, bars=history.bars[: swap + 50])

    def step(model, rows, state):
        (closes,) = history.closes(job.layout, lookback=model.lookback, windows=False)
        batch = TaskInput(["default"] * len(closes[rows]), closes[rows])
        return SceneTask(model, job.layout).step(batch, state).records

    state = KeyedState()
    records = step(first_model, slice(swap), state) + step(slower_model, slice(swap, None), state)
    assert len(records) == 6
    assert len(step(slower_model, slice(swap, None), KeyedState())) == 1, "without the state, it would"


def test_a_new_kind_of_scene_is_novel_and_each_scene_is_an_event():
    job, history, model = planted_fit()
    assert not any(record["novel"] for record in stream(job, history, model))
    usual = stream(job, job.read([plant(1).frame(NAMES)]), model)
    assert sum(record["novel"] for record in usual) < 15

    odd = job.read([plant(2, 6, kinds=[(4, 16)]).frame(NAMES).with_columns(series=pl.lit("any name"))])
    (output,) = run_task(odd, job.layout, SceneTask(model, job.layout))
    assert [Scene.model_validate(record).novel for record in output.records] == [True] * 6
    assert [(series, name, iso(time_us)) for series, name, time_us in output.events] == [
        ("any name", f"scene:{kind}", record["time"])
        for record in output.records
        for kind in (record["pattern"], "novel")
    ]


def test_a_series_that_was_not_mined_is_skipped():
    frame = plant(events=6).frame(NAMES)
    job, _, model = fit_frame(frame.with_columns(series=pl.lit("known")))
    other = job.read([frame.with_columns(series=pl.lit("other"))])
    (output,) = run_task(other, job.layout, SceneTask(model, job.layout))
    assert output.records == []
    assert output.skipped == {"unknown_series": len(frame)}
    assert "Only the mined series" in describe_scenes(model)[-1]


def test_a_series_that_begins_in_the_holdout_gets_its_own_scale_and_changes_no_pattern():
    planted = plant(events=9)
    old = planted.frame(NAMES).with_columns(series=pl.lit("old"))
    new = plant(1, events=6).frame(NAMES)
    new = new.with_columns(pl.col("time").dt.offset_by("1y"), pl.col("b") * 50, series=pl.lit("new"))
    job, history, model = fit_frame(pl.concat([old, new]), holdout_from_us=planted.ends_us[-1])
    _, _, old_model = fit_frame(old)
    assert model.patterns == old_model.patterns
    assert sum(record["series"] == "new" for record in stream(job, history, model)) == 6


def test_with_no_patterns_every_scene_is_novel():
    job, _, model = fit_frame(plant().frame(NAMES).head(40), scene_threshold=6)
    _, history, _ = planted_fit()
    assert {(record["pattern"], record["novel"]) for record in stream(job, history, model)} == {(None, True)}


def test_the_order_in_which_ranks_work_changes_nothing():
    class Backwards(SingleProcess):
        def parallel_map(self, function, count):
            return [function(number) for number in reversed(range(count))][::-1]

    options = {"scene_reach": 3, "scene_threshold": 0.7}
    _, _, forwards = fit_frame(crowded(0), **options)
    _, _, backwards = fit_frame(crowded(0), Backwards(), **options)
    assert forwards.model_dump_json() == backwards.model_dump_json()


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: stored["means"].pop(),
        lambda stored: stored["patterns"][0]["centre"].pop(),
        lambda stored: stored["scales"]["default"].pop(),
        lambda stored: stored["scales"].clear(),
        lambda stored: stored["channels"][0].update(name="b"),
        lambda stored: stored.update(gaps=12),
        lambda stored: stored.update(calendar=["year"]),
    ],
)
def test_an_inconsistent_model_is_refused(damage):
    _, _, model = planted_fit()
    stored = model.model_dump()
    damage(stored)
    with pytest.raises(ValidationError):
        SceneModel.model_validate(stored)


def test_a_layout_without_the_models_channels_is_refused():
    job, _, model = planted_fit()
    with pytest.raises(ValueError, match="need the channel 'b'"):
        SceneTask(model, job.layout.model_copy(update={"channels": ()}))


@pytest.mark.parametrize(("saved", "cause"), [(b"[2,[]]", "format 2"), (b"[1,[3]]", "damaged")])
def test_a_newer_or_damaged_state_is_refused(saved, cause):
    with pytest.raises(TercetError, match=cause):
        UsedSegments.read(saved)
