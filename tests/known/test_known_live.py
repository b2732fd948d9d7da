"""Known inputs through a real broker and worker: from feed and backfill to decisions, and back to the miner."""

import polars as pl
import synthetic
from known.pushed import forecasts_of, pushed_library, pushed_walk
from mined import calls, later, run
from streams.rig import App
from streams.scenario import by_series

from tercet.miner.runner import replay_sources
from tercet.schemas.library import Library
from tercet.schemas.settings import Options
from tercet.streams.registry import publish

TICKS = later(pl.concat([pushed_walk(700, seed, name) for seed, name in enumerate("ab", 5)])).sort("time", "series")
# Each series has its own `push`, which is revised. `decoy` is for every series, and has no time of issue.
FORECASTS = forecasts_of(TICKS).drop("decoy")
SHARED = TICKS.filter(series="a").select("time", "decoy")
VALUES = TICKS.select("time", "series", "value")


def test_a_worker_equals_replay_across_a_backfill_and_a_kill_and_the_miner_learns(
    broker, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)

    def feed(*frames, flags=()):
        for number, frame in enumerate(frames):
            frame.write_parquet(f"{number}.parquet")
        status, _, err = run(
            capsys, "feed", *(f"{number}.parquet" for number in range(len(frames))), *flags, *app.flags
        )
        assert status == 0, err
        app.catch_up()
        return err

    with App(broker.address, tmp_path, partitions=2) as app:
        publish(app.kafka, pushed_library())
        worker = app.worker("--evict-after", "1ms")
        worker.wait_for(worker.is_ready)
        is_early = pl.col("time") < VALUES["time"][220]
        history = VALUES[:200], FORECASTS.filter(is_early), SHARED.filter(is_early)
        assert "200 bars and 770 known values" in feed(*history, flags=["--backfill"])
        assert "Backfilled 0 bars, so nothing has changed" in feed(*history, flags=["--backfill"])
        feed(SHARED.filter(~is_early))
        feed(VALUES[200:700], FORECASTS.filter(~is_early), flags=["--keep-open"])
        worker.kill()
        worker.start()
        feed(VALUES[700:])

        batches = replay_sources(
            [VALUES, FORECASTS, SHARED], pushed_library(), Options({"app": app.kafka.app}), abstentions=True
        )
        expected = by_series([record for batch in batches for record in batch["decisions"].records])
        found = by_series(app.read("decisions"))
        for name in "ab":
            assert found[name][-300:] == expected[name][-300:]
            assert len(calls(found[name])) > 150
        assert not app.read("rejects")

        flags = "--layers", synthetic.LAYERS, "--known", "push", "--episodes", 128, "--out", "mined"
        status, _, err = run(capsys, "mine", *flags, *app.flags)
        assert status == 0, err
        assert any(Library.load("mined").policy.proven)
