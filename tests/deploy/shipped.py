"""The files of deploy/, as the tests read them."""

import json
import os
import shutil
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def needs(program):
    """A mark that skips a test if the program is missing, except in CI."""
    return pytest.mark.skipif(not shutil.which(program) and not os.environ.get("CI"), reason=f"needs {program}")


def read(name):
    """The contents of a YAML file."""
    return yaml.safe_load((DEPLOY / name).read_text())


def manifests():
    """The objects of the plain Kubernetes manifests."""
    paths = [path for path in (DEPLOY / "kubernetes").glob("*.yaml") if path.stem != "kustomization"]
    return [item for path in sorted(paths) for item in yaml.safe_load_all(path.read_text()) if item]


def variables(name):
    """The variables of an environment file."""
    return dict(line.split("=", 1) for line in (DEPLOY / name).read_text().splitlines() if not line.startswith("#"))


COMPOSE = read("compose.yaml")
RULES = [rule for group in read("prometheus/alerts.yml")["groups"] for rule in group["rules"]]
DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/tercet.json").read_text())
