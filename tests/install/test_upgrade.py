"""Release 0.2.0, installed from the history: an app that it runs is taken over, and its manual still holds."""

import json
import subprocess
import sys
from datetime import datetime, timedelta

import pytest
import synthetic
from formats.test_stored_formats import ADDED_SINCE, TOPICS, within_rounding, without
from install.conftest import ROOT, uv
from loop.test_tasks import PLAIN, TASK_SETTINGS, future, history, messages
from mined import later
from streams.rig import TERCET, App, Worker, parts, wait_for
from streams.scenario import assert_same, by_series

from tercet.miner.runner import replay_sources
from tercet.schemas.library import Library
from tercet.schemas.settings import Options
from tercet.streams.kafka.produce import produce

pytestmark = [pytest.mark.wheel, pytest.mark.timeout(3600)]

RELEASE = "e6c8ead"
FOLDER = ROOT / "build" / f"release-{RELEASE}"  # kept, with its compiled kernels
TASKS = ("forecasts", "regimes", "scenes")
MINING = PLAIN | {
    "horizon": 3,
    **TASK_SETTINGS,
    "min_confidence": 0.55,
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The release's files."""
    folder = tmp_path_factory.mktemp("release")
    archive = folder / "source.tar"
    if subprocess.run(["git", "archive", "--output", archive, RELEASE], cwd=ROOT).returncode:
        pytest.skip("needs a clone with its history")
    subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
    return folder


@pytest.fixture(scope="module")
def released(source):
    """The release's command."""
    command = FOLDER / "bin/tercet"
    if not command.exists():
        uv("venv", "--clear", "--python", sys.executable, FOLDER)
        uv("pip", "install", "--compile-bytecode", "--python", FOLDER / "bin/python", source)
    return [command]


def succeed(*words, folder):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def as_released(records):
    """By series, and with only the fields that the release wrote."""
    return by_series(without(record, ADDED_SINCE) for record in records)


def test_a_running_app_is_taken_over_with_nothing_lost_or_doubled(released, broker, tmp_path):
    """One old worker is stopped and keeps its folder. The other is killed, as is the relay, and loses its folder."""

    def start_worker(program, name):
        flags = ["--all", "--session-timeout", "6s", "--idle", "1h", "--data-dir", tmp_path / f"data-{name}"]
        worker = Worker([*program, "worker", *app.flags, *flags], tmp_path / f"worker-{len(app.workers)}")
        app.workers.append(worker)
        app.callback(worker.kill)
        return worker

    def write(ticks):
        encoded = (json.dumps(tick | {"sensor": key.decode()}).encode() for key, tick in ticks)
        produce(app.kafka, "readings", ((0, None, message) for message in encoded))

    def read_all():
        return {topic: app.read(topic) for topic in (*TOPICS, "bars")}

    history().write_csv(tmp_path / "history.csv")
    frame = future(events=12)
    ticks = messages(frame)
    cluster = ["--broker", broker.address, "--app", "upgraded"]
    settings = [word for name, value in MINING.items() for word in (f"--{name.replace('_', '-')}", value)]
    switches = [f"--{task}" for task in TASKS]
    succeed(*released, "topics", "create", *cluster, "--partitions", 2, *switches, folder=tmp_path)
    mine = ["mine", "history.csv", *cluster, *settings, *switches, "--publish"]
    succeed(*released, *mine, folder=tmp_path)
    library = Library.load(tmp_path / "library.tercet")
    assert library.format_version == 2
    replayed = list(replay_sources([frame], library, Options({"app": "upgraded"}), None, True, TASKS))
    expected = {task: [record for part in replayed for record in part[task].records] for task in ("decisions", *TASKS)}
    expected["outcomes"] = [record for part in replayed for record in part["decisions"].outcomes]
    calls = [record for record in expected["decisions"] if record["kind"] != "abstain"]
    open_call = calls[len(calls) // 3]
    cut = (frame["time"] <= datetime.fromisoformat(open_call["time"]) + timedelta(minutes=1)).sum()
    first = ticks[:cut]
    second, third, last = parts(ticks[cut : len(frame)], 3)
    relay = ["ingest", "readings", *cluster, "--series", "sensor", "--channels", PLAIN["channels"]]

    with App(broker.address, tmp_path, partitions=2, name="upgraded") as app:
        app.admin.create_topics({"readings": {"num_partitions": 1}})
        app.cluster.end_offsets("readings", 1)
        stopped, killed = (start_worker(released, name) for name in ("kept", "lost"))
        old_relay = app.enter_context(subprocess.Popen([*released, *relay], cwd=tmp_path))
        app.callback(old_relay.kill)
        for worker in (stopped, killed):
            worker.wait_for(worker.is_ready)
        write(first)
        stopped.wait_for(lambda: len(app.read("ticks")) == len(first))
        app.catch_up()
        killed.kill()
        stopped.stop()
        write(second)  # which wait in the ticks topic
        wait_for(lambda: len(app.read("ticks")) == len(first + second))
        old_relay.kill()
        write(third)  # and these in the source
        before = read_all()
        assert all(before.values())
        assert open_call["id"] in {each["id"] for each in before["decisions"]} - {
            each["id"] for each in before["outcomes"]
        }

        workers = [start_worker(TERCET, name) for name in ("kept", "new")]
        succeed(*TERCET, *relay, "--exit", folder=tmp_path)
        app.catch_up()
        for worker in workers:
            worker.kill()
        write(last)
        succeed(*TERCET, *relay, "--exit", folder=tmp_path)
        start_worker(released, "late").wait_for_failure()  # as in a rolling upgrade
        for worker in workers:
            worker.start()
        app.send(ticks[len(frame) :])
        app.catch_up()

        after = read_all()
        for topic in TOPICS:
            assert_same(topic, as_released(after[topic]), within_rounding(as_released(expected[topic])))
        closes = {series: [bar["close"] for bar in bars] for series, bars in by_series(after["bars"]).items()}
        assert closes == dict(frame.group_by("series").agg("value").rows())
        assert len(app.read("ticks")) == len(ticks)
        assert not app.read("rejects")
        assert not any("ERROR" in worker.log for worker in workers)

        succeed(*TERCET, "topics", "check", *cluster, *switches, folder=tmp_path)
        succeed(*TERCET, *mine, folder=tmp_path)
        successor = Library.load(tmp_path / "library.tercet").id
        workers[0].wait_for(lambda: successor in workers[0].log)
        succeed(*TERCET, "library", "activate", library.id, *cluster, folder=tmp_path)


@pytest.mark.parametrize(
    "test",
    ["test_a_page", "test_a_walkthrough", "test_every_command_line_parses", "test_the_example_of_a_theme_is_valid"],
)
def test_the_releases_manual_passes_its_own(test, source):
    """The release's test runs its examples, on today's package, and compares what they print."""
    # As the changelog says, the verdict on `below:` is now about that outcome alone.
    page = source / "docs/walkthroughs/road-sensors.md"
    page.write_text(
        page.read_text().replace("It works on this data, and kept its word.", "It works for calls of below")
    )
    succeed(sys.executable, "-m", "pytest", "--timeout", 3000, f"tests/test_docs.py::{test}", folder=source)


def test_the_releases_live_commands_and_clients(source, broker, tmp_path, monkeypatch):
    """These are the commands that its manual's test only parses."""

    def tercet(line):
        return succeed(*TERCET, *line.split(), folder=tmp_path)

    def start(*command):
        process = app.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=tmp_path))
        app.callback(process.wait)
        app.callback(process.terminate)
        return process

    synthetic.wave(2000).write_csv(tmp_path / "history.csv")
    later(synthetic.wave(200, seed=1)).write_csv(tmp_path / "new-ticks.csv")
    with App(broker.address, tmp_path) as app:
        clients = [broker.address, app.kafka.app]
        for name, value in zip(("BROKER", "APP", "LAYERS"), (*clients, synthetic.LAYERS), strict=True):
            monkeypatch.setenv(f"TERCET_{name}", value)
        worker = app.worker(abstentions=False)
        worker.wait_for(worker.is_ready)
        tercet("feed history.csv --backfill")
        start(*TERCET, *["mine", "--every", "1d", "--publish", "--ranks", "2"])
        worker.wait_for(lambda: "deciding with library" in worker.log)
        tercet("feed new-ticks.csv --keep-open")
        producer = [sys.executable, source / "examples/producer.py", *clients]
        subprocess.run(producer, input=b"north,2024-03-01T10:00:00Z,5120.5\n", check=True)
        tercet("status --wait")
        assert "north" in tercet("status north")

        first, *_ = map(json.loads, tercet("tail --exit").splitlines())
        consumer = start(sys.executable, source / "examples/consumer.py", *clients)
        assert consumer.stdout.readline().startswith(f"default {first['time']}: {first['outcome']} by")
        assert first["outcome"] in tercet(f"explain {first['id']}")
        assert first["id"] in tercet("tail outcomes --exit")
        assert tercet("tail rejects --exit") == ""
        assert first["library"] in tercet("library list")
        tercet(f"library activate {first['library']}")
        tercet("library release")
