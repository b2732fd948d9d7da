"""Each view in Chromium, on a real broker and worker, and on files."""

import json
import re
import shlex
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from urllib.parse import parse_qs, urlsplit

import mined
import polars as pl
import pytest
import synthetic
from playwright.sync_api import expect
from streams.rig import TERCET, App, wait_for
from ui.sites import DRAWN_PANEL, PHONE, chart_data, drag, open_series, pixels_of, site_of

from tercet.cli.main import main
from tercet.cli.ui.queries import link
from tercet.cli.ui.topic_source import TopicSource
from tercet.miner import search
from tercet.schemas.records import REASONS, Forecast, Regime, Scene
from tercet.schemas.settings import Kafka
from tercet.streams.broker import LocalBroker
from tercet.streams.kafka.admin import connect
from tercet.streams.kafka.produce import home_partition, produce
from tercet.streams.registry import publish

ODD = "<img src=x onerror=alert(1)>/../a&b #'\"ü"
"""A name that would be markup, a path or a query if it were not kept as text."""
QUESTIONS = ("soon", "high")
TICKS = 700
SPIKE = 640


def wave(name, seed):
    return mined.later(synthetic.wave(TICKS + 20, seed, name))


def ticks_of(frame):
    return [(name.encode(), {"time": time.isoformat(), "value": value}) for time, value, name in frame.iter_rows()]


def minute(number):
    return (mined.LATER + timedelta(minutes=number)).strftime("%Y-%m-%dT%H:%M:%SZ")


def seconds(record):
    return datetime.fromisoformat(record["time"]).timestamp()


def run_in_thread(function, *arguments):
    """Playwright keeps an event loop running in this thread, and Tercet's blocking calls need their own."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *arguments).result()


def write_task_records(app):
    """Records of the tasks whose models would take long to mine."""
    head = {"version": 1, "series": "north", "time": minute(TICKS - 2)}
    steps = {"value": [100, 104], "lower": [95, 96], "upper": [105, 112], "mean": [100, 104], "quantiles": {}}
    path = {"target_time": [minute(TICKS - 2), minute(TICKS)], **steps}
    first_step = {"target_time": minute(TICKS - 2), "value": 100, "lower": 95, "upper": 105, "members": {}}
    regime = {"start": minute(0), "confidence": 1, "probabilities": {}, "novel": False, "segments": {}}
    segment = {"start": minute(TICKS - 50), "peak": minute(TICKS - 40), "end": minute(TICKS - 30)}
    records = {
        "forecasts": [Forecast(**head, **first_step, step="2m", of="close", coverage=0.9, path=path)],
        "regimes": [Regime(**head | {"time": minute(TICKS - ago)}, **regime, label=ODD) for ago in (60, 2)],
        "scenes": [Scene(**head, pattern="S1", novel=False, channels={"value": segment})],
    }
    with connect(app.kafka, list(records)) as cluster:
        cluster.ensure_topics()
    partition = home_partition(b"north", app.partitions)
    for kind, own in records.items():
        lines = [b"not a record", *(record.model_dump_json().encode() for record in own)]
        produce(app.kafka, f"{app.kafka.app}.{kind}", [(partition, b"north", line) for line in lines])


def start_app(app):
    """One series has a spike, one stops early, and one is too young for a call. The worker stores no abstentions.

    The one that stops is `default`, like the series that was mined.
    """
    for question in QUESTIONS:
        publish(app.kafka, mined.question_libraries()[question])
    north = wave("north", 1)[:TICKS]
    north[SPIKE, "value"] = 300.0
    north.write_csv(app.folder / "north.csv")
    watch = ["watch", "add", "dip", str(app.folder / "north.csv"), "--like", f"{minute(100)}..{minute(120)}"]
    assert main([*watch, "--within", "0.3", *app.flags]) == 0
    app.worker("--anomalies", abstentions=False)
    app.send(ticks_of(pl.concat([north, wave(ODD, 2)[:TICKS], wave("default", 3)[:300], wave("young", 4)[690:TICKS]])))
    app.catch_up()
    app.send([(b"young", b"{")] * 3)
    app.catch_up()
    write_task_records(app)


@pytest.fixture(scope="module")
def app(broker, tmp_path_factory):
    with run_in_thread(App, broker.address, tmp_path_factory.mktemp("ui"), 2) as started:
        run_in_thread(start_app, started)
        yield started


@pytest.fixture(scope="module")
def site(app):
    source = TopicSource(app.kafka)
    with site_of(source) as address:
        wait_for(lambda: source.share_read == 1 and source.status and source.published, lambda: source.problem)
        yield address


def stored(app, kind, series="north", **fields):
    wanted = {"series": series, **fields}
    return [record for record in run_in_thread(app.read, kind) if wanted.items() <= record.items()]


def test_the_overview_puts_trouble_first_and_keeps_names_as_text(page, site):
    page.goto(site)
    attention = page.locator("#attention")
    expect(attention).to_contain_text(re.compile(r"north:\s+300 is outside the range"))
    expect(attention).to_contain_text("stopped ticking: default")
    expect(attention).to_contain_text("were all rejected: young")
    rows = page.locator("table.series tbody tr")
    expect(rows.locator("th a")).to_have_text([ODD, "default", "north", "young"])
    expect(rows.last).to_contain_text("No call: warming up")
    assert re.search(r"soon\s+. (up|down) \d+%", rows.first.inner_text())
    assert len(rows.first.locator("polyline").get_attribute("points").split()) == 60

    page.get_by_role("searchbox").fill("ORT")
    expect(rows.locator("th a")).to_have_text(["north"])
    assert page.url.endswith("?q=ORT")
    page.get_by_role("searchbox").fill("nobody")
    expect(page.locator("#series")).to_contain_text("No series matches")

    page.goto(site + "?only=series_stopped")
    expect(rows.locator("th")).to_have_text([re.compile(r"default\s.*■ silent", re.S)])
    attention.get_by_role("link", name="north").last.click()
    expect(page.locator("#panel h2")).to_contain_text(re.compile("outside the range|unlike any"))

    page.goto(site)
    rows.first.get_by_role("link", name=ODD).click()
    page.wait_for_selector(DRAWN_PANEL)
    expect(page.locator("h1 .name")).to_have_text(ODD)
    assert page.locator("main img").count() == 0


def test_a_series_shows_all_that_was_written_about_it(page, site, app):
    open_series(page, site + link("series", name="north", question="high", **{"from": minute(0)}))
    data = chart_data(page)
    calls = stored(app, "decisions", question="high")
    hits = {each["id"]: each["hit"] for each in stored(app, "outcomes", question="high")}
    results = {True: "hit", False: "miss", None: "open"}
    assert [(call["time"], call["outcome"], call["result"]) for call in data["calls"]] == [
        (seconds(call), call["outcome"], results[hits.get(call["id"])]) for call in calls
    ]
    assert data["bars"][1] == [bar["close"] for bar in stored(app, "bars")]
    assert data["level"] == 108
    assert data["forecast"]["upper"] == [105, 112]
    assert all(pixels_of(page, colour) > 10 for colour in ("ink", "good", "bad", "accent"))

    def lane(name):
        return page.locator(f".lane[data-name={name}] :is(a, span)")

    expect(lane("Alarms")).to_have_count(len({call["alarm"] for call in calls if "alarm" in call}))
    expect(lane("Anomalies")).to_have_count(len(stored(app, "anomalies")))
    expect(lane("Regimes")).to_have_text([ODD])
    expect(lane("Scenes")).to_have_text(["S1: value"])
    lane("Matches").last.click()
    expect(page.locator("#panel")).to_contain_text(stored(app, "matches")[-1]["id"])
    expect(page.locator("#panel .large polyline")).to_have_count(3)
    lane("Alarms").first.click()
    expect(page.locator("#panel h2")).to_contain_text(re.compile(r"crosses with .*alarm", re.S))
    expect(page.locator("#panel")).to_contain_text("it will rise above 108 by")


def test_a_click_explains_a_call_or_a_silence_at_an_address_of_its_own(page, site, app):
    open_series(page, site + link("series", name="north", question="soon", to=minute(400), span="1h"))
    start = chart_data(page)["from"]
    call = next(each for each in stored(app, "decisions", question="soon") if seconds(each) > start + 600)
    drag(page, *[(seconds(call) - start) / 3600] * 2)
    panel = page.locator("#panel")
    expect(panel).to_contain_text(call["id"])
    expect(panel.locator("h2")).to_contain_text(f"{call['outcome']} with {call['confidence']:.1%} confidence")
    expect(panel.locator("figure .now")).to_have_count(6)
    expect(panel.locator(".episodes .outcome")).to_contain_text(
        [each["outcome"] for each in call["evidence"]["episodes"]]
    )
    shown = panel.inner_html()
    open_series(page, page.url)
    assert panel.inner_html() == shown

    replayed = mined.records(pl.read_csv(app.folder / "north.csv"), mined.question_libraries()["high"])
    silences = {each["reason"]: each["time"] for each in replayed[:250] if each["kind"] == "abstain"}
    assert len(silences) > 1
    for reason, time in silences.items():
        html = page.request.get(site + link("explanation", name="north", question="high", at=time)).text()
        assert f"No call, because {REASONS[reason]}" in html.replace("&#39;", "'")


def test_a_drag_finds_what_search_finds_and_gives_a_command_that_works(page, site, app, capsys):
    open_series(page, site + link("series", name=ODD, to=minute(400)))
    drag(page, 0.3, 0.5)
    expect(page.locator("#panel")).to_contain_text("Compared")
    (like,) = parse_qs(urlsplit(page.url).query)["like"]
    bars = pl.DataFrame(run_in_thread(app.read, "bars")).select("time", "series", value="mean")
    expected = search(bars, f"{ODD}@{like}", step="1m", top=12).records
    links = [parse_qs(urlsplit(each.get_attribute("href")).query) for each in page.locator(".matches a").all()]
    assert [(*each["name"], *each["like"]) for each in links] == [
        (each["series"], f"{each['start']}..{each['end']}") for each in expected
    ]
    assert len({each["series"] for each in expected}) > 1

    _, *words = shlex.split(page.locator("#command").inner_text())
    assert run_in_thread(main, [*words, "--dry-run"]) == 0
    assert "my-watch: 24 bars of 1m" in capsys.readouterr().err

    drag(page, 0.3, 0.309)
    expect(page.locator("#panel .failure")).to_contain_text("needs from 3 to")


def test_the_keyboard_does_all_that_the_pointer_does(page, site):
    open_series(page, site + link("series", name=ODD, question="soon"))
    for _ in range(30):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.id") == "chart":
            break
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#panel")).to_contain_text(re.compile("The close of 2021-01-01 11:36"))
    for key in ["Shift+ArrowLeft"] * 8 + ["Enter"]:
        page.keyboard.press(key)
    expect(page.locator("#panel")).to_contain_text("with 16 bars of 1m")
    page.keyboard.press("End")
    expect(page.locator("#panel")).to_contain_text("The latest close")
    page.keyboard.press("+")
    page.wait_for_url(re.compile("span=3600000ms"))
    page.go_back()
    expect(page.locator("#panel")).to_contain_text("with 16 bars of 1m")


def test_a_question_shows_its_record_and_its_library(page, site, app):
    page.goto(site + link("question", name="high"))
    outcomes = pl.DataFrame(run_in_thread(app.read, "outcomes")).filter(question="high", void=False)
    expect(page.locator("#record dd")).to_have_text(
        [f"{len(outcomes):,}", f"{outcomes['confidence'].mean():.1%}", f"{outcomes['hit'].mean():.1%}"]
    )
    band = outcomes.filter(pl.col("confidence").is_between(0.8, 0.9, "left"))
    expect(page.locator("#bands tr", has_text="80 to 90%").locator(".number")).to_have_text(
        [f"{len(band)}", f"{band['confidence'].mean():.1%}", f"{band['hit'].mean():.1%}"]
    )
    page.wait_for_selector("#curves canvas")
    assert pixels_of(page, "accent") > 100
    library = mined.question_libraries()["high"]
    expect(page.locator("#libraries tr", has_text=library.id)).to_contain_text("active")
    expect(page.locator(".patterns li")).to_have_count(sum(len(layer.shapes) for layer in library.model.layers))
    expect(page.locator("#libraries .shapes")).to_have_count(len(library.model.themes))


def test_every_view_fits_a_phone_in_the_dark(page, site):
    stretch = f"{minute(600)}..{minute(630)}"
    addresses = ["", link("question", name="soon"), link("series", name=ODD), link("series", name=ODD, like=stretch)]
    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme="dark")
    for address in addresses:
        if address.startswith("series"):
            open_series(page, site + address)
        else:
            page.goto(site + address)
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"], address
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(15, 20, 26)"
    light_line = pixels_of(page, "ink")
    page.emulate_media(color_scheme="light")
    wait_for(lambda: pixels_of(page, "ink") > light_line / 2 > 10)


def test_loading_and_failed_states(page, site):
    held = []
    page.route(re.compile(r"/(chart|explanation)\?"), lambda route: held.append(route))
    page.goto(site + link("series", name="north"))
    expect(page.locator("#chart-note")).to_have_text("Loading the chart…")
    expect(page.locator("#panel")).to_have_text("Loading…")

    page.route("**/*", lambda route: route.abort())
    expect(page.locator("#offline")).to_be_visible()
    page.unroute_all()
    expect(page.locator("#offline")).to_be_hidden()
    page.wait_for_selector("#chart canvas")

    assert page.goto(site + link("series", name="nobody")).status == 404
    expect(page.locator(".failure")).to_contain_text("There is no series 'nobody'")
    page.goto(site + link("series", name="north", at="noon"))
    expect(page.locator("#chart-note")).to_contain_text("'noon' is not a time")
    for address in ("?page=x", "?only=x", "question?called=x", "chart?name=north&span=0", "matches?name=north&like=1"):
        assert page.request.get(site + address).status == 400, address
    for time in ("0001-01-01", "9999-12-31"):
        for view in ("chart", "explanation", "matches"):
            address = site + link(view, name="north", at=time, like=f"{time}..{time}")
            assert page.request.get(address).status < 500, address


def test_a_series_follows_the_stream_without_a_reload(page, site, app):
    open_series(page, site + link("series", name=ODD, question="soon"))
    page.evaluate("window.isFirstLoad = true")
    run_in_thread(app.send, ticks_of(wave(ODD, 2)[TICKS:]))
    expect(page.locator("#readout")).to_contain_text("2021-01-01 11:58")
    expect(page.locator("#panel")).to_contain_text(re.compile(r"The latest close,\s+2021-01-01 11:58"))
    expect(page.locator("#calls tbody tr").first).to_contain_text("2021-01-01 11:5")
    assert page.evaluate("window.isFirstLoad")


def test_a_deleted_series_leaves_every_view(page, site, app):
    call = stored(app, "decisions", question="soon")[100]
    explanation = site + link("explanation", name="north", question="soon", at=call["time"])
    assert "default" in page.request.get(explanation).text()
    open_series(page, site + link("series", name="default"))
    assert run_in_thread(main, ["series", "delete", "default", "--yes", *app.flags]) == 0
    expect(page.locator("#failure")).to_contain_text("There is no series 'default'")
    page.goto(site)
    expect(page.locator("#source")).to_contain_text("live")
    expect(page.locator("table.series .name")).to_have_text([ODD, "north", "young"])
    wait_for(lambda: page.request.get(explanation).text().count("<figure") == 6)
    assert "default" not in page.request.get(explanation).text() + page.content()


def test_an_empty_app_and_a_broker_that_is_away(page, broker, tmp_path):
    with run_in_thread(App, broker.address, tmp_path, 1) as empty:
        source = TopicSource(empty.kafka)
        start = source.start
        source.start = lambda: None
        with site_of(source) as address:
            page.goto(address)
            expect(page.locator("#series")).to_contain_text("Reading the series…")
            start()
            expect(page.locator("#series")).to_contain_text("There are no series yet")
            expect(page.locator("#attention")).to_contain_text("No worker is running")

    with socket.socket() as closed:  # it has a port, and does not listen
        closed.bind(("127.0.0.1", 0))
        with site_of(TopicSource(Kafka(broker=f"127.0.0.1:{closed.getsockname()[1]}"))) as address:
            page.goto(address)
            expect(page.locator("#problem")).to_contain_text("No Kafka broker answers")
            expect(page.locator("#attention")).to_contain_text("status is not known")


def test_the_site_keeps_its_data_while_the_broker_is_away_and_then_goes_on(page, tmp_path):
    with LocalBroker(tmp_path / "broker") as broker, run_in_thread(App, broker.address, tmp_path, 2) as app:
        run_in_thread(start_app, app)
        with site_of(TopicSource(app.kafka)) as address:
            open_series(page, address + link("series", name=ODD))
            expect(page.locator("#source")).to_contain_text("live")
            app.workers[0].stop()
            broker.stop(grace_s=0)
            expect(page.locator("#problem")).to_contain_text("Not current")
            open_series(page, page.url)
            expect(page.locator("#panel")).to_contain_text("The latest close")

            broker.start()
            broker.wait_until_ready()
            app.workers[0].start()
            run_in_thread(app.send, ticks_of(wave(ODD, 2)[TICKS:]))
            expect(page.locator("#readout")).to_contain_text("2021-01-01 11:58")
            expect(page.locator("#source")).to_contain_text("live")


def test_the_command_shows_files_with_no_broker(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    frame = wave("north", 1).rename({"series": "site"})
    frame.write_csv("ticks.csv")
    library = mined.question_libraries()["soon"]
    library.save("soon.tercet")
    command = [*TERCET, "ui", "ticks.csv", "--series", "site", "--library", "soon.tercet", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(match[0] for line in server.stderr if (match := re.search(r"http://\S+", line)))
            page.goto(address)
            expect(page.locator("table.series")).to_contain_text(re.compile(r"(up|down) \d+%"))
            call = mined.calls(mined.records(frame, library, series="site"))[-5]
            open_series(page, address + link("series", name="north", at=call["time"]))
            expect(page.locator("#panel")).to_contain_text(call["id"])
            expect(page.locator("#panel figure")).to_have_count(6)
            drag(page, 0.2, 0.4)
            _, *words = shlex.split(page.locator("#command").inner_text())
            assert main(words) == 0, capsys.readouterr().err
            assert json.loads((tmp_path / "my-watch.json").read_text())["origin"].startswith("north@")
        finally:
            server.terminate()
        assert server.wait() == 0
