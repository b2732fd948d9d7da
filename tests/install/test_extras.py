"""Each extra, installed alone, does its job. Without it, the command says what to install."""

import json
import os
import shlex
import shutil
import subprocess
import sys

import pytest
import synthetic
from ingest.registries import SmallRegistry
from ingest.serializers import TIME, avro_record, confluent, gauge_data, influx_line, otlp_binary, proto_class
from install.conftest import ROOT, uv
from security.conftest import made_up_aws_account  # noqa: F401
from streams.rig import App

from tercet.streams.kafka.produce import produce

pytestmark = [pytest.mark.wheel, pytest.mark.timeout(1800)]

FORMATS = ("avro", "protobuf", "otlp")
PROTO = 'syntax = "proto3"; message Reading { string sensor = 1; int64 time = 2; double speed = 3; }'


@pytest.fixture(scope="module")
def dry_runs(broker, workspace):
    """By format, the arguments that show the tick of a topic's one message."""
    reading = {"sensor": "a", "time": 60, "speed": 7.5}
    with App(broker.address, workspace) as app, SmallRegistry() as registry:
        fields = ["--value", "speed", "--series", "sensor"]
        by_registry = ["--registry", registry.url, *fields]
        avro = avro_record("Reading", sensor="string", time="long", speed="double")
        cases = {
            "avro": (confluent(registry.url, "a", avro)(reading), by_registry),
            "protobuf": (confluent(registry.url, "p", proto_class(PROTO, "Reading"))(reading), by_registry),
            "otlp": (otlp_binary(gauge_data("a", TIME, 7.5)), ["--format", "otlp", "--series", "sensor.id"]),
            "influx": (influx_line("a", TIME, 7.5), ["--format", "influx", *fields]),
        }
        arguments = {}
        for name, (message, flags) in cases.items():
            topic = f"{app.kafka.app}-{name}"
            app.admin.create_topics({topic: {"num_partitions": 1}})
            app.cluster.end_offsets(topic, 1)
            produce(app.kafka, topic, [(0, None, message)])
            arguments[name] = ["ingest", topic, *app.flags, *flags, "--dry-run"]
        yield arguments


class Installation:
    """A new environment, always in one place, so that the kernels are compiled once. It sees no other MPI."""

    def __init__(self, folder):
        self.folder = folder
        self.python = folder / "extras/bin/python"
        uv("venv", "--clear", "--python", sys.executable, folder / "extras")

    def install(self, *requirements):
        uv("pip", "install", "--python", self.python, *requirements)

    def run(self, *arguments):
        variables = os.environ | {"PATH": str(self.python.parent), "NUMBA_CACHE_DIR": str(self.folder / "kernels")}
        variables.pop("PYTHONPATH", None)
        command = [self.python.with_name("tercet"), *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=self.folder, env=variables)

    def error_of(self, *arguments):
        done = self.run(*arguments)
        assert (done.returncode, len(done.stderr.splitlines())) == (1, 1), done.stderr
        return done.stderr

    def check_relays(self, arguments):
        done = self.run(*arguments)
        assert done.returncode == 0, done.stderr
        assert json.loads(done.stdout).items() >= {"series": "a", "value": 7.5}.items()


def check_extras(installation, extras, dry_runs, broker):
    installation.check_relays(dry_runs["influx"])
    for name in FORMATS:
        if name in extras or "formats" in extras:
            installation.check_relays(dry_runs[name])
        else:
            assert f"extra `{name}`" in installation.error_of(*dry_runs[name])

    # With a token in hand, it finds that this broker has no TLS.
    error = installation.error_of("status", "--broker", broker.address, "--sasl-mechanism", "AWS_MSK_IAM")
    assert ("SASL_SSL" if "aws" in extras else "extra `aws`") in error

    synthetic.wave(1000).write_csv(installation.folder / "wave.csv")
    mine = ["mine", "wave.csv", "--layers", synthetic.LAYERS, "--rule", "unanimous", "--ranks", "2"]
    if "mpich" in extras:
        done = installation.run(*mine)
        assert done.returncode == 0, done.stderr
    else:
        assert "extra `mpich`" in installation.error_of(*mine)


@pytest.mark.parametrize("extra", [*FORMATS, "formats", "aws", "mpich"])
def test_the_wheel_with_one_extra(extra, wheel, workspace, dry_runs, broker):
    installation = Installation(workspace)
    installation.install(f"{wheel}[{extra}]")
    check_extras(installation, [extra], dry_runs, broker)


@pytest.mark.skipif(not (ROOT / ".git").exists() or not shutil.which("git"), reason="needs a clone")
@pytest.mark.parametrize("extras", [[], ["mpich", "formats", "aws"]], ids=["none", "all"])
def test_a_git_url(extras, workspace, dry_runs, broker):
    """It installs the last commit."""
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()
    installation = Installation(workspace)
    installation.install(f"tercet[{','.join(extras)}] @ git+{ROOT.as_uri()}@{commit}")
    check_extras(installation, extras, dry_runs, broker)


def test_the_command_in_each_error_installs_what_is_missing(wheel, workspace, dry_runs, broker):
    installation = Installation(workspace)
    installation.install(wheel)
    check_extras(installation, [], dry_runs, broker)
    for name in FORMATS:
        installation.install(*shlex.split(installation.error_of(*dry_runs[name]).partition("pip install")[2]))
        installation.check_relays(dry_runs[name])
