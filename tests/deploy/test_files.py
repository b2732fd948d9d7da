"""What can be checked of Compose and Kubernetes with no container engine."""

import json
import os
import subprocess
import tomllib
from importlib.metadata import distribution

import kubernetes_validate
import pytest
from deploy.shipped import COMPOSE, DEPLOY, ROOT, manifests, needs, read, variables
from jsonschema import validate

from tercet.schemas.settings.uses import SETTINGS
from tercet.streams.broker import KAFKA_VERSION

SERVICES = COMPOSE["services"]
OBJECTS = manifests()
WORKLOADS = [item["spec"] for item in OBJECTS if "template" in item["spec"]]


def test_compose_fits_its_schema():
    # Read, not imported: the package's code needs a newer click than Faust allows.
    schema = distribution("check-jsonschema").locate_file("check_jsonschema/builtin_schemas/vendor/compose-spec.json")
    validate(COMPOSE, json.loads(schema.read_text()))


def test_compose_opens_ports_on_loopback_only():
    assert {port.split(":")[0] for service in SERVICES.values() for port in service.get("ports", [])} == {"127.0.0.1"}


@needs("docker-compose")
def test_only_the_first_start_of_grafana_needs_a_password(tmp_path):
    def starts(password):
        variables = {"GF_SECURITY_ADMIN_PASSWORD": password, "GF_PATHS_DATA": str(tmp_path)}
        return subprocess.run(["/bin/sh", "-c", script], env=variables, capture_output=True).returncode == 0

    command = ["docker-compose", "--file", DEPLOY / "compose.yaml", "--profile", "relay", "config", "--format", "json"]
    services = json.loads(subprocess.check_output(command, env={"PATH": os.environ["PATH"], "HOME": tmp_path}))[
        "services"
    ]
    assert services["relay"]["command"][:2] == ["ingest", "readings"]
    assert services["grafana"]["environment"]["GF_SECURITY_ADMIN_PASSWORD"] == ""
    script = services["grafana"]["entrypoint"][-1].replace("$$", "$").replace("exec /run.sh", "true")
    assert [starts(""), starts("chosen")] == [False, True]
    (tmp_path / "grafana.db").touch()
    assert starts("")


def test_the_image_is_built_from_every_package_and_with_real_extras():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    admitted = {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    assert set(project["tool"]["setuptools"]["package-dir"].values()) <= admitted
    extras = (DEPLOY / "Dockerfile").read_text().split("ARG EXTRAS=")[1].split()[0]
    assert set(extras.split(",")) <= project["project"]["optional-dependencies"].keys()


def test_compose_mounts_what_exists():
    for source in (volume.split(":")[0] for service in SERVICES.values() for volume in service["volumes"]):
        assert (DEPLOY / source).is_dir() if source.startswith("./") else source in COMPOSE["volumes"]


def test_compose_runs_the_kafka_that_the_tests_do():
    assert SERVICES["kafka"]["image"] == f"apache/kafka:{KAFKA_VERSION}"


def test_prometheus_looks_for_workers_and_relays_where_they_listen():
    [job] = read("prometheus/prometheus.yml")["scrape_configs"]
    for lookup in job["dns_sd_configs"]:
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
    command = SERVICES[container["name"]]["command"]
    assert container["args"] == [word.replace("${RELAY_TOPIC:-readings}", "$(RELAY_TOPIC)") for word in command]
    volumes = pod["volumes"] + [claim["metadata"] for claim in workload.get("volumeClaimTemplates", [])]
    assert {mount["name"] for mount in container["volumeMounts"]} == {volume["name"] for volume in volumes}


@pytest.mark.parametrize("name", ["tercet.env", "relay.env", "kubernetes/tercet.env", "kubernetes/relay.env"])
def test_variables_name_real_settings(name):
    """Tercet would ignore a misspelt one."""
    assert set(variables(name)) - {"RELAY_TOPIC"} <= {f"TERCET_{setting.upper()}" for setting in SETTINGS}
