"""What the site is made of: who may see it, its reader of topics, its cache, and its thinning of long charts."""

import json
from base64 import b64encode
from http.client import HTTPConnection
from urllib.parse import urlsplit

import mined
import numpy as np
import polars as pl
import pytest
import synthetic
from streams.rig import App, wait_for
from ui.sites import site_of

from tercet.cli.ui import outcomes
from tercet.cli.ui.access import TOKEN_VARIABLE, Access
from tercet.cli.ui.cache import INPUTS, RecordCache
from tercet.cli.ui.file_source import FileSource
from tercet.cli.ui.queries import Query
from tercet.cli.ui.series import chart
from tercet.cli.ui.server import Site
from tercet.cli.ui.topic_source import TopicSource
from tercet.models.bars import Bars
from tercet.schemas.settings import Layout, Options
from tercet.schemas.time import MINUTE_US, iso
from tercet.streams.bars_topic import encode_bars, encode_event
from tercet.streams.kafka.produce import produce
from tercet.streams.newest_first import NewestFirstReader

TOKEN = "0123456789abcdef"


def file_source(frame, folder):
    frame.write_parquet(folder / "ticks.parquet")
    return FileSource([folder / "ticks.parquet"], [], "1m", Options({}))


def test_the_host_and_the_token_are_checked_and_only_get_is_answered(tmp_path, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)
    with site_of(file_source(synthetic.wave(20), tmp_path), Access("127.0.0.1", "https://tercet.example.com")) as site:

        def status(path="/", method="GET", **headers):
            connection = HTTPConnection(urlsplit(site).netloc)
            connection.request(method, path, headers={"Authorization": f"Bearer {TOKEN}"} | headers)
            with connection.getresponse() as response:
                assert "default-src 'self'" in response.headers["Content-Security-Policy"]
            connection.close()
            return response.status

        assert status() == 200
        assert status(Authorization="Basic " + b64encode(f"anyone:{TOKEN}".encode()).decode()) == 200
        for wrong in ("", "Bearer", f"Bearer {TOKEN}0", "Basic !", "Basic é", f"Basic {TOKEN}"):
            assert status(Authorization=wrong) == status("/static/site.css", Authorization=wrong) == 401, wrong
        for host in ("localhost:1", "[::1]:8050", "Tercet.example.com"):
            assert status(Host=host) == 200, host
        for host in ("example.com", "localhost.example.com", "192.0.2.1", "["):
            assert status(Host=host) == 421, host
        assert status("/healthz", Host="example.com", Authorization="") == 200
        assert status(method="POST") == 405
        assert status("/static/../access.py") in (403, 404)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--host 0.0.0.0", f"other machines can reach this address, so {TOKEN_VARIABLE} must"),
        ("--url https://tercet.example.com", f"{TOKEN_VARIABLE} must"),
        ("--url tercet.example.com", "--url: write the address"),
        ("--port 70000", "--port must be"),
        ("--library a.tercet", "are for a FILE"),
        ("missing.csv", "missing.csv"),
    ],
)
def test_the_command_refuses_before_it_listens(words, message, capsys, monkeypatch):
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)
    status, _, err = mined.run(capsys, "ui", *words.split())
    assert status == 1
    assert message in err


def test_the_reader_gives_each_message_once_and_the_newest_first(broker, tmp_path):
    with App(broker.address, tmp_path, partitions=2) as app:

        def write(numbers):
            produce(app.kafka, app.topics.bars, [(number % 2, b"key", b"%d" % number) for number in numbers])

        def deliver(block):
            blocks.append([int(value) for messages in block.fetches for _, value in messages.items()])

        blocks = []
        resets = []
        write(range(30_000))
        reader = NewestFirstReader(app.kafka, ["bars", "scenes"], deliver, resets.append)
        reader.run(until=lambda: bool(blocks))
        write(range(30_000, 30_010))
        reader.run(until=lambda: reader.share_read == 1 and sum(map(len, blocks)) >= 30_010)
        assert sorted(number for block in blocks for number in block) == list(range(30_010))
        assert min(blocks[0]) > 25_000

        app.recreate(app.topics.bars)
        write([-2])
        reader.run(until=lambda: blocks[-1] == [-2])
        assert resets == ["bars"]


def bars(minutes, value=1.0, covariates=0):
    starts_us = np.array(minutes) * MINUTE_US
    values = np.full((len(starts_us), 6 + covariates), value)
    return Bars(np.zeros(len(starts_us), int), starts_us, starts_us + MINUTE_US, values)


def test_the_cache_gives_corrections_in_order_and_forgets_the_oldest_when_full():
    cache = RecordCache(max_bytes=1 << 20)
    cache.add_bars(["north"], bars(range(2000, 3000)), position=1)
    cache.add_bars(["north"], bars([2990, *range(600)], value=2.0), position=2)
    cache.add_bars(["gone"], bars([0], covariates=1), position=0, is_new=False)
    latest = cache.bars(["north"], 0, limit=20)
    assert latest.values[latest.start_us == 2990 * MINUTE_US, 0].tolist() == [1, 2]
    assert len(latest) < 1600
    assert 2100 * MINUTE_US in cache.bars(["north"], 0, 20, end_us=2100 * MINUTE_US).start_us
    assert cache.names == {"north", "gone"}
    assert set(cache.bars(["gone", "north"], 0, limit=20).series) == {1}
    assert len(cache.bars(["gone", "north"], 1, limit=20)) == 1

    for minute in range(3000, 4000):
        cache.add_bars(["north"], bars([minute], covariates=250), position=minute)
    kept = (cache.bars(["north"], 250, limit=10_000).start_us // MINUTE_US).tolist()
    assert 200 < len(kept) < 780
    assert kept == list(range(4000 - len(kept), 4000))
    assert cache.is_full
    cache.add_bars(["older"], bars([0]), position=-1, is_new=False)
    assert cache.names == {"north"}


def test_merged_chunks_keep_the_order_of_the_topic():
    rng = np.random.default_rng(0)
    blocks = [
        bars(rng.integers(900, size=rng.choice([1, 40, 600], p=[0.6, 0.35, 0.05])), value) for value in range(200)
    ]
    cache = RecordCache()
    for older, newer in zip(range(99, -1, -1), range(100, 200), strict=True):
        cache.add_bars(["north"], blocks[older], older, is_new=False)
        cache.add_bars(["north"], blocks[newer], newer)
    np.testing.assert_equal(vars(cache.bars(["north"], 0, limit=10**6)), vars(Bars.join(blocks)))
    assert len(cache._select("bars", "north", 10**6, 0, 900 * MINUTE_US)) < 120


def test_a_foreign_record_among_the_bars_is_reported_and_hides_no_other(broker, tmp_path):
    layout = Layout(layers="4m,2m,1m")
    records = [*encode_bars(bars([0, 1]), ["north"], layout), b"\xff", None, encode_event("north", "rain", 0)]
    with App(broker.address, tmp_path, partitions=1) as app:
        produce(app.kafka, app.topics.bars, [(0, b"north", record) for record in records])
        source = TopicSource(app.kafka)
        source.start()
        try:
            wait_for(lambda: source.cache.lines(INPUTS, "north", 9))
        finally:
            source.stopping.set()
    assert source.cache.lines(INPUTS, "north", 9) == records[-1:]
    assert source.cache.bars(["north"], 0, 9).start_us.tolist() == [0, MINUTE_US]
    assert "this Tercet did not write" in source.problem


def test_only_the_latest_outcomes_are_kept(monkeypatch):
    monkeypatch.setattr(outcomes, "MAX_CALLS", 100)
    log = outcomes.OutcomeLog()
    for minute in np.random.default_rng(0).permutation(1000).tolist():
        hit = None if minute == 999 else minute % 2 == 0
        log.add([json.dumps({"time": iso(minute * MINUTE_US), "called": "up", "confidence": 0.9, "hit": hit}).encode()])
    calls = log.of("default")
    assert (calls.time_us // MINUTE_US).tolist() == list(range(899, 999))
    (score,) = outcomes.scores_by_band(calls, MINUTE_US).values()
    assert (score.calls, score.hit_rate, score.falls_short) == (100, 0.5, True)


def test_each_column_of_numbers_in_a_file_is_a_series(tmp_path):
    wave = synthetic.wave(50)
    frame = wave.select("time", flow="value", heat=-wave["value"], row=pl.int_range(50))
    source = file_source(frame, tmp_path)
    source.start()
    wait_for(lambda: source.share_read == 1)
    assert source.names() == {"flow", "heat"}
    assert "--value=flow,heat" in source.command_words()


def test_a_search_waits_until_its_whole_stretch_has_been_read(tmp_path):
    frame = synthetic.wave(300)
    source = file_source(frame, tmp_path)
    site = Site(source)
    given = {"name": "default", "like": f"{frame['time'][100].isoformat()}..{frame['time'][130].isoformat()}"}
    assert "data-more" in site.render(site.views["/matches"], given).text
    source.start()
    wait_for(lambda: source.share_read == 1)
    assert "with 30 bars of 1m" in site.render(site.views["/matches"], given).text


def test_a_long_chart_is_thinned_and_keeps_its_spikes_and_its_gap(tmp_path):
    frame = synthetic.wave(12_000)
    frame[777, "value"] = 500.0
    frame[9999, "value"] = -500.0
    source = file_source(frame[:5000].vstack(frame[5100:]), tmp_path)
    source.start()
    wait_for(lambda: source.share_read == 1)
    times, values, _, _ = np.array(chart(source, Query(source, {"name": "default", "from": "2020-01-01"}))["bars"])
    assert len(values) < 4010
    assert (np.nanmin(values), np.nanmax(values)) == (-500, 500)
    assert np.isnan(values).sum() == 1
    assert (np.diff(times) > 0).all()
