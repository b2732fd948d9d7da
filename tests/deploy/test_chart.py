"""The Helm chart: linted, rendered, checked against the schemas of Kubernetes, and read by Tercet itself."""

import json
import os
import subprocess
import tomllib
from importlib.metadata import version

import jsonschema
import kubernetes_validate
import pytest
import yaml
from deploy.shipped import DEPLOY, ROOT, manifests, needs, read

from tercet.cli.main import build_parser
from tercet.cli.options import collect_options
from tercet.miner.questions import jobs_of
from tercet.schemas.settings import Kafka, Relay, Running, Source

pytestmark = needs("helm")

CHART = DEPLOY / "helm/tercet"
OPERATOR_SCHEMAS = ROOT / "build/operator-schemas.json"
OPERATOR_KINDS = ("ServiceMonitor", "PrometheusRule")
EVERYTHING = """
image: {tag: "1", pullSecrets: [registry]}
settings:
  partitions: 8
  max_series: 2500000
  forecasts: true
  client_settings: {client.rack: a}
  questions: {soon: {horizon: 3, min_confidence: 0.7}}
pod:
  labels: {team: data}
  annotations: {owner: data}
  nodeSelector: {pool: a}
  tolerations: [{key: spot, operator: Exists}]
  env: [{name: A, value: b}]
worker: {storage: {className: fast}, serviceAccountName: worker, settings: {forecasts: false}}
miner: {ranks: 4, secret: miner-login}
relays:
  trades: {topic: binance.trades, args: [--new], settings: {where: [e=trade], source_broker: "far:9092"}}
  quotes: {topic: binance.trades, settings: {relay: quotes}, resources: {limits: {memory: 1Gi}}}
ui: {enabled: true, url: "https://tercet.example/"}
serviceMonitor: {enabled: true, labels: {release: prometheus}}
prometheusRule: {enabled: true}
"""


def helm(command, values, release="load"):
    words = [command, *([release] if command == "template" else ["--strict"]), CHART, "--values", "-"]
    return subprocess.run(["helm", *words], input=values, capture_output=True, text=True)


def render(values, release="load"):
    """Returns the objects by kind and name."""
    done = helm("template", values, release)
    assert done.returncode == 0, done.stderr
    return {(item["kind"], item["metadata"]["name"]): item for item in yaml.safe_load_all(done.stdout) if item}


@pytest.fixture(scope="module")
def objects():
    return render(EVERYTHING)


def pod_of(item):
    return item["spec"]["template"]


@pytest.mark.parametrize("values", ["{}", EVERYTHING])
def test_it_passes_the_linter(values):
    done = helm("lint", values)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_plain_manifests_are_rendered_from_it():
    rendered = render((DEPLOY / "helm/plain.yaml").read_text(), release="tercet")
    assert {(item["kind"], item["metadata"]["name"]): item for item in manifests()} == rendered, "run `make manifests`"
    assert read("helm/tercet/Chart.yaml")["appVersion"] == version("tercet")


def test_the_objects_of_kubernetes_fit_their_schemas(objects):
    for (kind, _), item in objects.items():
        if kind not in OPERATOR_KINDS:
            kubernetes_validate.validate(item, "1.33", strict=True)


@pytest.mark.skipif(not OPERATOR_SCHEMAS.exists() and not os.environ.get("CI"), reason="needs `make operator-schemas`")
@pytest.mark.parametrize("kind", OPERATOR_KINDS)
def test_the_objects_of_the_prometheus_operator_fit_their_schemas(objects, kind):
    validator = jsonschema.Draft202012Validator(json.loads(OPERATOR_SCHEMAS.read_text())[kind])
    item = objects[kind, "tercet-load"]
    validator.validate(item)
    assert not validator.is_valid(item | {"spec": item["spec"] | {"misspelt": 1}})


def test_tercet_reads_each_pods_arguments_and_settings(objects, tmp_path, monkeypatch):
    def options_of(kind, name):
        (tmp_path / "tercet.toml").write_text(objects["ConfigMap", f"tercet-load-{name}"]["data"]["tercet.toml"])
        [container] = pod_of(objects[kind, f"tercet-load-{name}"])["spec"]["containers"]
        return collect_options(build_parser(container["args"][:1]).parse_args(container["args"]))

    monkeypatch.chdir(tmp_path)
    worker = options_of("StatefulSet", "worker")
    assert (worker.get(Kafka).partitions, worker.get(Running).max_series) == (8, 2_500_000)
    assert (worker.given["forecasts"], worker.get(Kafka).client_setting("client.rack")) == (False, "a")
    [job] = jobs_of(options_of("Deployment", "miner"))
    assert (job.question.name, job.question.horizon, job.tasks) == ("soon", 3, ("forecasts",))
    relay = options_of("Deployment", "relay-trades")
    assert (str(*relay.get(Relay).where), relay.get(Source).source_broker) == ("e=trade", "far:9092")
    assert options_of("Deployment", "ui").get(Kafka).broker == "kafka:9092"


def test_each_pod_has_its_own_login_and_the_volumes_that_it_mounts(objects):
    secrets = {}
    for (kind, name), item in objects.items():
        if kind in ("StatefulSet", "Deployment"):
            pod = pod_of(item)["spec"]
            volumes = {volume["name"]: volume for volume in pod["volumes"]}
            claims = [claim["metadata"]["name"] for claim in item["spec"].get("volumeClaimTemplates", [])]
            assert {mount["name"] for mount in pod["containers"][0]["volumeMounts"]} == {*volumes, *claims}
            assert ("ConfigMap", volumes["settings"]["configMap"]["name"]) in objects
            secrets[name] = volumes["kafka"]["secret"]["secretName"]
    assert secrets.pop("tercet-load-miner") == "miner-login"
    assert set(secrets.values()) == {"tercet-kafka"}


def test_the_service_monitor_reaches_each_worker_and_relay_once(objects):
    def selects(selector, item):
        return selector.items() <= item["metadata"]["labels"].items()

    monitor = objects["ServiceMonitor", "tercet-load"]["spec"]
    [endpoint] = monitor["endpoints"]
    scraped = [
        (service["metadata"]["labels"]["app.kubernetes.io/component"], name)
        for service in objects.values()
        if service["kind"] == "Service" and selects(monitor["selector"]["matchLabels"], service)
        if endpoint["port"] in [port["name"] for port in service["spec"]["ports"]]
        for (kind, name), item in objects.items()
        if kind in ("StatefulSet", "Deployment") and selects(service["spec"]["selector"], pod_of(item))
    ]
    assert sorted(scraped) == [
        ("relay", "tercet-load-relay-quotes"),
        ("relay", "tercet-load-relay-trades"),
        ("worker", "tercet-load-worker"),
    ]
    assert endpoint["relabelings"][0]["replacement"].startswith("tercet")


def test_the_rules_are_the_shipped_ones_with_links_to_the_page(objects):
    shipped = (DEPLOY / "prometheus/alerts.yml").read_text().replace("http://127.0.0.1:8050", "https://tercet.example")
    assert objects["PrometheusRule", "tercet-load"]["spec"] == yaml.safe_load(shipped)


def test_the_manuals_example_renders():
    example = (ROOT / "docs/deploying.md").read_text().split("```yaml\n")[1].split("```")[0]
    settings = render(example, release="tercet")["ConfigMap", "tercet-worker"]["data"]["tercet.toml"]
    assert tomllib.loads(settings)["sasl_username"] == "tercet-worker"


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ("worker: {replica: 3}", "replica"),
        ("settings: {sasl_password: x}", "sasl_password"),
        ("relays: {a: {}}", "topic"),
        ("relays: {a: {topic: t}, b: {topic: t}}", "would take over from each other"),
    ],
)
def test_values_that_cannot_work_are_refused(values, cause):
    done = helm("template", values)
    assert done.returncode
    assert cause in done.stderr
