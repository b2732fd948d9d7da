"""Regimes as events in themes."""

from datetime import timedelta

import numpy as np
import polars as pl
import synthetic
from mined import calls, records

from tercet.miner import mine, mining
from tercet.miner.job import MiningJob
from tercet.miner.optional_tasks import fit_optional_tasks
from tercet.models.parallel import SingleProcess
from tercet.models.regimes import Labeller
from tercet.schemas.settings import Options
from tercet.schemas.time import DAY_US, END_OF_DATA_US, to_us

PLAIN = {"layers": "1m,1m,1m", "channels": "hum", "episodes": 256, "clusters": 2, "motifs": 0, "event_window": "1m"}
REGIMES = {"regimes": True, "label": "state", "regime_samples": 1000, "regime_members": "dtw"}
WINDOW = 40
DELAY = 30
MINUTE_US = 60_000_000
START_US = to_us(synthetic.START)


def planted(alerts, seed, start=synthetic.START):
    """A walk that rises in an alert, which follows a surge by longer than the layers can see."""
    rng = np.random.default_rng(seed)
    surges = np.cumsum(rng.integers(80, 110, alerts))
    steps, hum = rng.standard_normal((2, surges[-1] + 60))
    state = np.full(len(steps), "quiet")
    for surge in surges:
        hum[surge : surge + 3] += 30
        state[surge + DELAY : surge + WINDOW] = "alert"
        steps[surge + DELAY + 1 : surge + WINDOW + 1] = np.abs(steps[surge + DELAY + 1 : surge + WINDOW + 1]) / 20
    return synthetic.frame(500 + steps.cumsum(), None, start, hum=hum, state=state)


def test_a_regime_helps_the_decisions_and_depends_only_on_past_bars():
    history = planted(40, 0)
    later = planted(30, 1, synthetic.START + timedelta(days=30))
    library = mine(history, **PLAIN, **REGIMES, regime_window=WINDOW)
    decisions = records(later.drop("state"), library)
    rises = np.diff(later["value"].to_numpy()) > 0
    hits = [
        rises[row] == (record["outcome"] == "up")
        for row, record in enumerate(decisions[:-1])
        if record["kind"] != "abstain"
    ]
    first_alerts = np.flatnonzero(np.diff((later["state"] == "alert").to_numpy().astype(int)) > 0) + 1
    assert np.mean(hits) > 0.8
    assert sum(decisions[row]["kind"] != "abstain" for row in first_alerts) >= 24
    assert any(
        "regime:alert" in record["evidence"]["theme"] for record in calls(decisions) if record["kind"] == "theme"
    )
    unaided = records(later.drop("state"), mine(history, **PLAIN))
    assert sum(unaided[row]["kind"] != "abstain" for row in first_alerts) <= 5

    cut = int(first_alerts[15])
    assert records(later[: cut + 1], library) == [*decisions[:cut], decisions[cut] | {"closed_by_heartbeat": True}]


def test_labelling_only_the_windows_that_an_example_can_see_gives_the_same_library(monkeypatch):
    hours = pl.duration(hours=4 * pl.int_range(pl.len()))
    history = pl.concat(planted(100, seed).with_columns(series=pl.lit(f"s{seed}")) for seed in range(2))
    history = history.with_columns(time=(pl.lit(synthetic.START) + hours).over("series"))
    options = PLAIN | REGIMES | {"layers": "4h,4h,4h", "event_window": "8h", "examples": 600, "regime_window": 12}
    predict = Labeller.predict
    counts = []
    monkeypatch.setattr(Labeller, "predict", lambda self, given: counts.append(len(given)) or predict(self, given))

    library = mine(history, **options)
    labelled = sum(counts)
    counts.clear()
    monkeypatch.setattr(mining, "event_reach_us", lambda *_: 10_000 * DAY_US)
    assert mine(history, **options).id == library.id
    assert "regime:alert" in library.model.context.events
    assert labelled < sum(counts) / 2


def fit_regimes(frame, holdout_from_minute):
    """Returns the models, and the history with the regimes as events."""
    job = MiningJob.of(Options(PLAIN | REGIMES | {"regime_window": 8}))
    holdout_from_us = START_US + holdout_from_minute * MINUTE_US
    return fit_optional_tasks(job.read([frame]), END_OF_DATA_US, holdout_from_us, job, SingleProcess())


def test_labels_that_hold_hindsight_do_not_reach_the_themes():
    frame = synthetic.walk(500).with_columns(hum=0.0)
    frame = frame.with_columns(
        state=pl.when(pl.col("value").diff().shift(-1) > 0).then(pl.lit("up")).otherwise(pl.lit("down"))
    )
    _, history = fit_regimes(frame, 400)
    is_correct = [
        name == f"regime:{frame['state'][(time_us - START_US) // MINUTE_US]}" for _, name, time_us in history.events
    ]
    assert len(is_correct) > 300
    assert np.mean(is_correct) < 0.58


def test_the_newest_labels_are_learnt_but_do_not_change_the_events():
    frame = planted(6, 0)
    renamed = frame.with_columns(state=pl.when(pl.int_range(len(frame)) > 450).then(pl.lit("new")).otherwise("state"))
    models, history = fit_regimes(renamed, 450)
    assert "new" in models.regimes.classifier.labels
    _, original = fit_regimes(frame, 450)
    assert history.events == original.events != []
