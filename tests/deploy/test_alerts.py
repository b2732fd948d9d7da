"""The Prometheus rules: their own unit tests, and their entries in the runbook."""

import subprocess

import pytest
from deploy.shipped import DEPLOY, ROOT, RULES, needs, read

RULE_TESTS = sorted(path.name for path in (DEPLOY / "prometheus").glob("*_test.yml"))
CHECKS = [
    check for name in RULE_TESTS for case in read(f"prometheus/{name}")["tests"] for check in case["alert_rule_test"]
]


def promtool(*words):
    done = subprocess.run(["promtool", *words], cwd=DEPLOY / "prometheus", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@needs("promtool")
def test_the_configuration_is_valid():
    promtool("check", "config", "--lint-fatal", "prometheus.yml")


@needs("promtool")
@pytest.mark.parametrize("name", RULE_TESTS)
def test_rules(name):
    promtool("test", "rules", name)


@pytest.mark.parametrize("rule", [rule for rule in RULES if "alert" in rule], ids=lambda rule: rule["alert"])
def test_an_alert_is_shown_firing_and_quiet_and_has_a_runbook_entry(rule):
    name = rule["alert"]
    assert {bool(check["exp_alerts"]) for check in CHECKS if check["alertname"] == name} == {True, False}
    page, anchor = rule["annotations"]["runbook"].split("#")
    assert anchor == name.lower()
    assert f"\n## {name}\n" in (ROOT / page).read_text()
