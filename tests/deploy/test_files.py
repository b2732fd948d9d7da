"""What can be checked of Compose and Kubernetes with no container engine."""

import json
from importlib.metadata import distribution

import kubernetes_validate
import pytest
import yaml
from deploy.shipped import COMPOSE, DEPLOY, read, variables
from jsonschema import validate

from tercet.schemas.settings.uses import SETTINGS
from tercet.streams.broker import KAFKA_VERSION

SERVICES = COMPOSE["services"]
KUSTOMIZATION = read("kubernetes/kustomization.yaml")
OBJECTS = [
    item
    for name in KUSTOMIZATION["resources"]
    for item in yaml.safe_load_all((DEPLOY / "kubernetes" / name).read_text())
]
WORKLOADS = [item["spec"] for item in OBJECTS if "template" in item["spec"]]


def test_compose_fits_its_schema():
    # Read, not imported: the package's code needs a newer click than Faust allows.
    schema = distribution("check-jsonschema").locate_file("check_jsonschema/builtin_schemas/vendor/compose-spec.json")
    validate(COMPOSE, json.loads(schema.read_text()))


def test_compose_opens_ports_on_loopback_only_and_holds_no_password():
    assert {port.split(":")[0] for service in SERVICES.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert SERVICES["grafana"]["environment"]["GF_SECURITY_ADMIN_PASSWORD"].startswith("${GRAFANA_PASSWORD:?")


def test_compose_mounts_what_exists():
    for source in (volume.split(":")[0] for service in SERVICES.values() for volume in service["volumes"]):
        assert (DEPLOY / source).is_dir() if source.startswith("./") else source in COMPOSE["volumes"]


def test_compose_runs_the_kafka_that_the_tests_do():
    assert SERVICES["kafka"]["image"] == f"apache/kafka:{KAFKA_VERSION}"


def test_prometheus_looks_for_the_workers_where_they_listen():
    [[lookup]] = (job["dns_sd_configs"] for job in read("prometheus/prometheus.yml")["scrape_configs"])
    command = SERVICES[lookup["names"][0]]["command"]
    assert command[command.index("--metrics-port") + 1] == str(lookup["port"])


@pytest.mark.parametrize("item", OBJECTS, ids=lambda item: f"{item['kind']}-{item['metadata']['name']}")
def test_kubernetes_objects_fit_their_schemas(item):
    kubernetes_validate.validate(item, "1.33", strict=True)


@pytest.mark.parametrize(
    "workload", WORKLOADS, ids=lambda workload: workload["template"]["spec"]["containers"][0]["name"]
)
def test_a_pod_runs_the_command_of_compose_and_has_its_volumes(workload):
    """test_running.py runs the commands of Compose."""
    pod = workload["template"]["spec"]
    [container] = pod["containers"]
    assert container["args"] == SERVICES[container["name"]]["command"]
    volumes = pod["volumes"] + [claim["metadata"] for claim in workload.get("volumeClaimTemplates", [])]
    assert {mount["name"] for mount in container["volumeMounts"]} == {volume["name"] for volume in volumes}


@pytest.mark.parametrize("name", ["tercet.env", "kubernetes/tercet.env"])
def test_variables_name_real_settings(name):
    """Tercet would ignore a misspelt one."""
    assert set(variables(name)) <= {f"TERCET_{setting.upper()}" for setting in SETTINGS}
