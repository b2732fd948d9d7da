"""Backtests from end to end: their calls, their verdicts and the report."""

import json
import os
import shutil

import polars as pl
import pytest
import synthetic
from mined import calls, records, run
from playwright.sync_api import sync_playwright
from synthetic import LAYERS

from tercet.miner import backtest
from tercet.schemas.backtest import Findings
from tercet.schemas.time import to_us

HOSTILE = "<img src=x onerror=alert(1)> $\\frac$ {{7*7}}"


def test_a_backtest_makes_the_calls_of_a_replay_with_libraries_that_saw_only_the_past():
    ticks = synthetic.wave(3000)
    result = backtest(ticks, layers=LAYERS, refits=2)
    first, second = result.run.libraries
    assert first.mined_until_us == to_us(result.findings.split) < second.mined_until_us
    replayed = {
        record["time"]: record
        for library in (first, second)
        for record in records(ticks, library)
        if record.get("reason") != "mined_period"
    }
    assert {record["library"] for record in calls(replayed.values())} == {first.id, second.id}
    for time, outcome, probabilities in result.frame()["time", "outcome", "probabilities"].rows():
        record = replayed[f"{time:%Y-%m-%dT%H:%M:%SZ}"]
        if record["library"] == first.id:
            assert (record.get("outcome"), record["probabilities"]) == (outcome, probabilities)
        else:  # the backtest has also recalibrated on the first library's outcomes
            assert record["probabilities"] == pytest.approx(probabilities, abs=0.05)
    assert result.frame()["probabilities"].struct.unnest().sum_horizontal().to_numpy() == pytest.approx(1, abs=1e-3)
    made = result.frame().drop_nulls("outcome")
    assert result.findings.calls.hit_rate == pytest.approx((made["outcome"] == made["actual"]).mean())
    rates = {method.name: method.on_all.rate for method in result.findings.methods}
    published = ["F3 ARIMA", "F4 layer B alone", "F5 wavelet ARIMA"]
    assert list(rates) == ["Tercet", "base rate", "persistence", *published, "same time yesterday"]
    assert min(rates["F3 ARIMA"], rates["F4 layer B alone"], rates["F5 wavelet ARIMA"]) > rates["persistence"] > 0.55


def test_the_verdict_on_noise(tmp_path, capsys):
    synthetic.walk(1500).write_csv(tmp_path / "walk.csv")
    words = "backtest", tmp_path / "walk.csv", "--layers", LAYERS, "--refits", "1"
    assert " ".join(run(capsys, *words)[1].split("\n\n")[-1].split()).startswith("No skill was found")
    assert Findings.model_validate(json.loads(run(capsys, *words, "--json")[1])).finding == "no_skill"
    assert "give an earlier --split" in run(capsys, *words, "--split", "2030-01-01")[2]


def test_the_verdict_when_the_series_changes():
    ticks = pl.concat([synthetic.wave(3000)[:2000], synthetic.walk(3000)[2000:]])
    assert backtest(ticks, layers=LAYERS, refits=1, split=ticks["time"][2000]).findings.finding == "failed"


def test_bid_ask_bounce_is_exposed_by_the_next_entry():
    walk = synthetic.walk(9000)
    bounce = pl.Series(synthetic.walk(9000, 1)["value"].diff().fill_null(1).sign() * 4)
    ticks = walk.with_columns(pl.col("value") + bounce)
    found = backtest(ticks, layers="8m,4m,1m", refits=1).findings
    assert found.hit_rate_by_entry["last"] > 0.7 > 0.6 > found.hit_rate_by_entry["next"]
    assert (found.finding, found.calls.calls) == ("no_skill", 0)
    assert "gone by the next tick" in found.verdict


@pytest.mark.skipif(not shutil.which("chromium") and not os.environ.get("CI"), reason="needs chromium on the PATH")
@pytest.mark.parametrize(("make", "headline"), [(synthetic.wave, "It works"), (synthetic.walk, "No skill")])
def test_the_report_in_a_browser(make, headline, tmp_path):
    ticks = make(1500, name=HOSTILE).rename({"value": HOSTILE})
    backtest(ticks, value=HOSTILE, layers=LAYERS, refits=1, cost="0.1%", report=tmp_path / "report.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 400, "height": 800})
        fetched = []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert page.inner_text("h1").startswith(headline)
        assert HOSTILE in page.inner_text("header")
        has_trades = make is synthetic.wave
        assert page.locator("h2").count() == 7 + has_trades
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * (4 + has_trades)
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        assert [url for url in fetched if not url.startswith("data:")] == [page.url]
        browser.close()
