"""What the site is made of: who may see it, its reader of topics, its cache, and its thinning of long charts."""

import json
import os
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
from tercet.cli.ui.cache import RecordCache
from tercet.cli.ui.file_source import FileSource
from tercet.cli.ui.queries import Query
from tercet.cli.ui.series import chart
from tercet.cli.ui.server import Site
from tercet.schemas.settings import Options
from tercet.schemas.time import MINUTE_US, iso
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


def bar(minute, text=""):
    return json.dumps({"time": iso(minute * MINUTE_US), "end": iso((minute + 1) * MINUTE_US), "text": text}).encode()


def test_the_cache_gives_corrections_in_order_and_forgets_the_oldest_when_full():
    cache = RecordCache(max_bytes=1 << 20)
    cache.add("bars", {"north": [bar(minute) for minute in range(2000, 3000)]}, position=1)
    cache.add("bars", {"north": [bar(2990, "corrected"), *map(bar, range(600))]}, position=2)
    cache.add("bars", {"gone": [bar(0)]}, position=0, is_new=False)
    latest = cache.lines("bars", "north", limit=20)
    assert latest.index(bar(2990)) < latest.index(bar(2990, "corrected"))
    assert len(latest) < 1600
    assert bar(2100) in cache.lines("bars", "north", 20, end_us=2100 * MINUTE_US)
    assert cache.names == {"north", "gone"}

    for minute in range(3000, 4000):
        cache.add("bars", {"north": [bar(minute, os.urandom(2000).hex())]}, position=minute)
    kept = [json.loads(line)["time"] for line in cache.lines("bars", "north", limit=10_000)]
    assert 200 < len(kept) < 520
    assert kept == [iso(minute * MINUTE_US) for minute in range(4000 - len(kept), 4000)]
    assert cache.is_full
    assert cache.names == {"north"}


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
