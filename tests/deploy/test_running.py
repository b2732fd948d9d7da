"""One deployment, from an empty broker to scored calls, watched by a real Prometheus."""

import math
import re
import shutil
import subprocess
import sys
from collections import Counter
from string import Template

import jsonschema
import pytest
import synthetic
import yaml
from deploy.shipped import DASHBOARD, DEPLOY, ROOT, RULES, needs
from deploy.stack import Stack
from streams.rig import PATIENCE_S

from tercet.schemas.library import Library
from tercet.streams.tail import read_messages

pytestmark = needs("prometheus")

TICKS = [f"wave,{time.isoformat()},{value}\n" for time, value in synthetic.wave(2400).iter_rows()]
HISTORY = TICKS[:2000]
LIVE = TICKS[2000:]


def example(name, stack):
    return sys.executable, ROOT / "examples" / f"{name}.py", stack.kafka.broker, stack.kafka.app


def produce(stack, lines):
    subprocess.run(example("producer", stack), input="".join(lines), text=True, check=True, timeout=PATIENCE_S)
    stack.wait_for(lambda: stack.cluster.lag() == 0)


@pytest.fixture(scope="module")
def stack(broker, tmp_path_factory):
    with Stack(broker.address, tmp_path_factory.mktemp("stack")) as stack:
        stack.start_prometheus()
        stack.start_service("worker")
        stack.start_service("relay")
        stack.write_source([b'{"series": "relayed", "time": 60, "value": 1}'])
        produce(stack, HISTORY)
        stack.start_service("miner")
        stack.wait_for(lambda: stack.query("tercet_library_info == 1"))
        produce(stack, [HISTORY[0], *LIVE])  # one late tick
        stack.wait_for(lambda: stack.query("tercet_rejected_series == 1"))
        stack.wait_for(lambda: stack.query("tercet_promised_hits_total > 0"))
        stack.wait_for(lambda: stack.query("tercet_forecast_promised_total > 0"))
        stack.wait_for(lambda: stack.query("tercet_miner_last_success_timestamp_seconds > 0"))
        stack.wait_for(lambda: stack.query("rate(tercet_relay_ticks_total[1h])"))
        yield stack


def test_the_consumer_example_prints_the_calls_on_the_producer_examples_ticks(stack):
    def printed():
        return re.findall(r"^wave (\S+): (\w+) by", stack.log("consumer"), re.MULTILINE)

    calls = [(call["time"], call["outcome"]) for call in stack.read("decisions")]
    consumer = stack.start("consumer", *example("consumer", stack))
    stack.wait_for(lambda: consumer.poll() is not None or len(printed()) >= len(calls))
    assert printed() == calls != [], stack.log("consumer")


@pytest.mark.parametrize("name", ["worker", "relay"])
def test_the_paths_of_the_probes_answer(stack, name):
    paths = set(re.findall(r"path: (/\w+)", (DEPLOY / f"kubernetes/{name}s.yaml").read_text()))
    assert len(paths) == 2
    for path in paths:
        stack.get(stack.ports[name], path)


@pytest.mark.parametrize("panel", DASHBOARD["panels"], ids=lambda panel: panel["title"])
def test_every_query_of_the_dashboard_has_data(stack, panel):
    for target in panel["targets"]:
        expression = Template(target["expr"]).substitute(job="tercet", question=".*", window="1d", __rate_interval="1h")
        values = stack.query(expression)
        assert values, expression
        assert all(map(math.isfinite, values)), expression


def test_every_metric_of_the_rules_exists(stack):
    labelled_on_first_use = {"tercet_alarm_open", "tercet_matches_total"}  # the tests of alarms and watches show them
    for selector in set(re.findall(r"(?<!:)\b(?:tercet|process)_\w+(?:\{.*?\})?", str(RULES))) - labelled_on_first_use:
        assert stack.query(selector), selector
    for name, windows in Counter(rule["record"] for rule in RULES if "record" in rule).items():
        stack.wait_for(lambda name=name, windows=windows: len(stack.query(name)) == windows)


@pytest.mark.parametrize("name", ["worker", "relay"])
def test_the_metrics_keep_to_the_conventions_of_prometheus(stack, name):
    page = stack.get(stack.ports[name], "/metrics")
    linted = subprocess.run(["promtool", "check", "metrics"], input=page, capture_output=True, text=True)
    assert linted.returncode == 0, linted.stdout + linted.stderr
    assert "_created" not in page


def test_bad_ticks_and_bad_messages_fire_alerts_and_nothing_else_does(stack):
    def firing():
        return [alert["labels"]["alertname"] for alert in stack.api("alerts")["alerts"] if alert["state"] == "firing"]

    assert not firing()
    produce(stack, ["wave,soon,1\n"] * 200)
    assert stack.wait_for(firing) == ["TercetRejecting"]
    stack.write_source([b"not JSON"] * 200)
    stack.wait_for(lambda: len(firing()) > 1)
    assert sorted(firing()) == ["TercetRejecting", "TercetRelayRejecting"]


def test_the_topics_hold_what_the_asyncapi_document_says(stack):
    document = yaml.safe_load((ROOT / "docs/reference/asyncapi.yaml").read_text())
    for topic in ("decisions", "outcomes", "bars"):
        payloads = [message["payload"] for message in document["channels"][topic]["messages"].values()]
        jsonschema.validate(stack.read(topic)[-1], {"oneOf": payloads, "components": document["components"]})
    stack.send([(b"wave", b"not JSON")])
    stack.wait_for(lambda: stack.cluster.lag() == 0)
    *_, reject = read_messages(stack.kafka, "rejects", until=lambda: True)
    described = document["channels"]["rejects"]["messages"]["Reject"]["headers"]
    headers = {name: value.decode() for name, value in reject.headers}
    jsonschema.validate(headers, described | {"additionalProperties": False})


def test_the_scrontab_entry_mines_with_nothing_of_the_users_environment(stack):
    """The job's folder is also its home, and mpiexec takes the place of srun."""
    folder = stack.folder
    shutil.copytree(DEPLOY / "slurm", folder, dirs_exist_ok=True)
    (folder / "tercet").mkdir()
    (folder / "tercet/.venv").symlink_to(sys.prefix)
    (folder / ".bash_profile").write_text('srun() { shift 2; mpiexec -n 2 "$@"; }')
    settings = {"broker": stack.kafka.broker, "app": stack.kafka.app, "layers": synthetic.LAYERS, "rule": "unanimous"}
    (folder / "tercet.toml").write_text("".join(f"{name} = '{value}'\n" for name, value in settings.items()))
    entry = (folder / "scrontab").read_text()
    assert set(re.findall("#SBATCH (.*)", (folder / "mine.sbatch").read_text())) - set(entry.split()) == {
        "--dependency=singleton"  # scrontab never overlaps an entry's runs
    }
    given = {"PATH": "/usr/bin:/bin", "HOME": str(folder), "SLURM_JOB_ID": "7"}
    given |= {name: value for name, value in stack.environment.items() if name.startswith("NUMBA_")}
    job = stack.start("slurm", *entry.split("@daily")[1].split(), "--horizon", "2", "--force", environment=given)
    assert job.wait(PATIENCE_S) == 0, stack.log("slurm")
    library = Library.load(folder / "library-7.tercet")
    assert library.question.horizon == 2
    stack.wait_for(lambda: stack.query(f'tercet_library_info{{id="{library.id}"}} == 1'))
