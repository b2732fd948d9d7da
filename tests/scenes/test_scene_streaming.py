"""The live method against the batch, and the model as stored data."""

from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest
from pydantic import ValidationError
from scenes.planted_scenes import Planted, bar_of, plant

from tercet.miner.job import MiningJob
from tercet.miner.runner import run_task
from tercet.miner.scenes import find_scenes
from tercet.models.history import lookbacks_of
from tercet.models.parallel import Communicator, SingleProcess
from tercet.models.scenes import SceneTask
from tercet.models.scenes.fit import fit_scenes
from tercet.models.scenes.linking import UsedSegments
from tercet.models.task import KeyedState
from tercet.reports.scenes import describe_scenes
from tercet.schemas.errors import TercetError
from tercet.schemas.library.scenes import SceneModel
from tercet.schemas.records import Scene
from tercet.schemas.settings import Options
from tercet.schemas.time import END_OF_DATA_US, iso

NAMES = ("value", "b", "c")


def fitted(source, team=None, check_from_us=END_OF_DATA_US, **options):
    given = {"layers": "1h,1h,1h", "channels": "b,c", "scenes": True, "scene_troughs": "c"} | options
    job = MiningJob.of(Options(given))
    history = job.read([source])
    return job, history, fit_scenes(history, check_from_us, job, team or SingleProcess())[1]


@cache
def planted_fit():
    return fitted(plant().frame(NAMES), patterns=3)


def streamed(job, history, model, memory=None):
    parts = run_task(history, job.layout, SceneTask(model, job.layout), memory)
    return [record for said in parts for record in said.records]


def crowded(seed, ground=0):
    """Two series of wild noise, so that chains compete for segments, with holes in single channels and in all."""
    random = np.random.default_rng(seed)
    frames = []
    for name in ("s0", "s1"):
        values = random.standard_t(4, (700, 3)) + ground * (np.arange(700) / 30 + np.arange(700) % 24 // 3)[:, None]
        values *= random.uniform(1, 100)
        values[:, 1:][random.random((700, 2)) < 0.01] = np.nan
        values[random.random(700) < 0.03] = np.nan
        values[400:430] = np.nan
        frames.append(Planted(values, None, None).frame(NAMES).with_columns(series=pl.lit(name)))
    return pl.concat(frames).with_columns(pl.col("time").dt.offset_by("2mo"))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scene_segments": "window", "scene_smoothing": 1},
        {"scene_gaps": 2, "scene_smoothing": 5, "scene_calendar": "day,year", "timezone": "America/New_York"},
        {"scene_channels": "c,value", "scene_gaps": 1},
        {"max_gap": "1h", "scene_gaps": 2},
        {"ground": 1, "max_gap": "1d", "timezone": "America/New_York"},
    ],
)
def test_streaming_gives_the_batch_however_batched_and_restarted(options):
    options = options | {"scene_reach": 3, "scene_threshold": 0.7}
    frame = crowded(len(options), ground := options.pop("ground", 0))
    job, history, model = fitted(frame, **options)
    batch = find_scenes(frame, channels="value,b,c", step="1h", scene_troughs="c", **options)
    assert batch.model == model
    assert all(scale.drifts == bool(scale.profile) == bool(ground) for scale in model.scales["s0"])
    final = [record for record in batch.records if "final" not in record]
    assert len(final) > 25
    assert streamed(job, history, model) == final

    model = SceneModel.model_validate_json(model.model_dump_json())
    names = np.array(list(history.series))
    companion = SceneTask(model, job.layout)
    random = np.random.default_rng(0)
    saved = {}
    records = []
    for rows, trails in lookbacks_of(history, job.layout, companion.lookback):
        for part in np.split(np.arange(len(rows)), np.flatnonzero(random.random(len(rows)) < 0.5)):
            memory = KeyedState()
            for series, state in saved.items():
                memory.load(series, state)
            records += companion.step(trails[part], names[rows[part]].tolist(), memory).records
            saved |= {series: memory.save(series) for series in memory.changed}
    assert records == final
    assert max(map(len, saved.values())) < 2000


def test_a_scene_whose_closing_bar_is_missing_comes_out_once_at_the_next_close():
    job, history, model = planted_fit()
    whole = streamed(job, history, model)
    closing = bar_of(whole[5]["time"]) - 1
    holed = replace(history, bars=history.bars[np.delete(np.arange(len(history.bars)), [closing, closing + 1])])
    (late,) = (record for record in streamed(job, holed, model) if record["channels"] == whole[5]["channels"])
    assert bar_of(late["time"]) == closing + 3


def test_a_new_library_does_not_tell_a_scene_again():
    job, history, slower = fitted(plant().frame(NAMES), scene_reach=14, scene_smoothing=5)
    model = planted_fit()[2]
    memory = KeyedState()
    records = []
    swap = bar_of(streamed(job, history, model)[5]["time"])
    ((_, trails),) = lookbacks_of(replace(history, bars=history.bars[: swap + 50]), job.layout, slower.lookback)
    for own, part in ((model, trails[:swap]), (slower, trails[swap:])):
        records += SceneTask(own, job.layout).step(part.latest(own.lookback), ["default"] * len(part), memory).records
    assert len(records) == 6
    unaware = SceneTask(slower, job.layout).step(trails[swap:], ["default"] * 50, KeyedState())
    assert len(unaware.records) == 1


def test_a_new_kind_of_scene_is_novel_and_each_scene_is_an_event():
    job, _, model = planted_fit()
    assert not any(record["novel"] for record in streamed(*planted_fit()))
    usual = streamed(job, job.read([plant(1).frame(NAMES)]), model)
    assert sum(record["novel"] for record in usual) < 15

    odd = job.read([plant(2, 6, kinds=[(4, 16)]).frame(NAMES).with_columns(series=pl.lit("any name"))])
    (said,) = run_task(odd, job.layout, SceneTask(model, job.layout))
    assert [Scene.model_validate(record).novel for record in said.records] == [True] * 6
    assert [(series, name, iso(time_us)) for series, name, time_us in said.events] == [
        ("any name", f"scene:{kind}", record["time"])
        for record in said.records
        for kind in (record["pattern"], "novel")
    ]


def test_a_series_that_was_not_mined_is_silent():
    frame = plant(events=6).frame(NAMES)
    job, _, model = fitted(frame.with_columns(series=pl.lit("known")))
    other = job.read([frame.with_columns(series=pl.lit("other"))])
    (said,) = run_task(other, job.layout, SceneTask(model, job.layout))
    assert (said.records, said.skipped) == ([], {"unknown_series": len(frame)})
    assert "Only the mined series" in describe_scenes(model)[-1]


def test_a_series_that_begins_in_the_check_gets_a_scale_of_its_own_and_shapes_no_pattern():
    old = plant(events=9)
    new = plant(1, events=6).frame(NAMES)
    new = new.with_columns(pl.col("time").dt.offset_by("1y"), pl.col("b") * 50, series=pl.lit("new"))
    frame = old.frame(NAMES).with_columns(series=pl.lit("old"))
    job, history, model = fitted(pl.concat([frame, new]), check_from_us=old.ends_us[-1])
    assert model.patterns == fitted(frame)[2].patterns
    assert sum(record["series"] == "new" for record in streamed(job, history, model)) == 6


def test_with_an_empty_library_every_scene_is_novel():
    job, _, model = fitted(plant().frame(NAMES).head(40), scene_threshold=6)
    records = streamed(job, planted_fit()[1], model)
    assert {(record["pattern"], record["novel"]) for record in records} == {(None, True)}


def test_the_order_in_which_ranks_work_changes_nothing():
    class Backwards(Communicator):
        def spread(self, task, count):
            return [task(number) for number in reversed(range(count))][::-1]

    options = {"scene_reach": 3, "scene_threshold": 0.7}
    models = (fitted(crowded(0), team, **options)[2] for team in (None, Backwards(shown=False)))
    assert len({model.model_dump_json() for model in models}) == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda model: model["means"].pop(),
        lambda model: model["patterns"][0]["centre"].pop(),
        lambda model: model["scales"]["default"].pop(),
        lambda model: model["scales"].clear(),
        lambda model: model["channels"][0].update(name="b"),
        lambda model: model.update(gaps=12),
        lambda model: model.update(calendar=["year"]),
    ],
)
def test_a_model_whose_parts_do_not_fit_is_refused(damage):
    damage(model := planted_fit()[2].model_dump())
    with pytest.raises(ValidationError):
        SceneModel.model_validate(model)


def test_other_channels_and_other_states_are_refused():
    job, _, model = planted_fit()
    with pytest.raises(ValueError, match="need the channel 'b'"):
        SceneTask(model, job.layout.model_copy(update={"channels": ()}))
    for state, cause in ((b"[2,[]]", "format 2"), (b"[1,[3]]", "damaged")):
        with pytest.raises(TercetError, match=cause):
            UsedSegments.read(state)
