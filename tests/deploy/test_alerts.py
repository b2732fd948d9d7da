"""The Prometheus rules: their own unit tests, and their entries in the runbook."""

import shutil
import subprocess

import pytest
import yaml
from deploy.shipped import DEPLOY, ROOT, RULES, needs, read


def checks_of(name):
    return [check for case in read(f"prometheus/{name}")["tests"] for check in case["alert_rule_test"]]


RULE_TESTS = sorted(path.name for path in (DEPLOY / "prometheus").glob("*_test.yml"))
CHECKS = [check for name in RULE_TESTS for check in checks_of(name)]


def promtool(*words, folder=DEPLOY / "prometheus"):
    done = subprocess.run(["promtool", *words], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@needs("promtool")
def test_the_configuration_is_valid():
    promtool("check", "config", "--lint-fatal", "prometheus.yml")


@needs("promtool")
@pytest.mark.parametrize("name", RULE_TESTS)
def test_rules(name, tmp_path):
    """Only the groups of its alerts are loaded, as promtool evaluates every rule at every step of many days."""
    tested = {check["alertname"] for check in checks_of(name)}
    groups = read("prometheus/alerts.yml")["groups"]
    needed = [group for group in groups if tested & {rule.get("alert") for rule in group["rules"]}]
    (tmp_path / "alerts.yml").write_text(yaml.safe_dump({"groups": needed}))
    shutil.copy(DEPLOY / "prometheus" / name, tmp_path)
    promtool("test", "rules", name, folder=tmp_path)


@pytest.mark.parametrize("rule", [rule for rule in RULES if "alert" in rule], ids=lambda rule: rule["alert"])
def test_an_alert_is_shown_firing_and_quiet_and_has_a_runbook_entry(rule):
    name = rule["alert"]
    assert {bool(check["exp_alerts"]) for check in CHECKS if check["alertname"] == name} == {True, False}
    assert rule["annotations"]["page"].startswith("http://127.0.0.1:8050/")  # which the chart replaces
    page, anchor = rule["annotations"]["runbook"].split("#")
    assert anchor == name.lower()
    assert f"\n## {name}\n" in (ROOT / page).read_text()
