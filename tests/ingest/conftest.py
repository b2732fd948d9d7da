"""A source topic and an app to relay it into, on a real broker."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack
from uuid import uuid4

import pytest
from ingest.registries import SmallRegistry

from tercet.cli.main import main
from tercet.schemas.settings import Kafka
from tercet.streams.ingest.decoders import registry as registry_client
from tercet.streams.kafka.admin import connect
from tercet.streams.kafka.produce import home_partition, produce
from tercet.streams.tail import read_messages

TIMEOUT_S = 200  # only a failing test waits this long


class RelayHarness(ExitStack):
    """An app of two partitions, a source topic of three, and ways to run `tercet ingest` between them."""

    def __init__(self, address, capsys):
        super().__init__()
        self.kafka = Kafka(broker=address, app=f"app-{uuid4().hex[:8]}", partitions=2)
        self.topic = uuid4().hex[:8]
        self.cluster = self.enter_context(connect(self.kafka))
        self._capsys = capsys
        self.cluster.admin.create_topics({self.topic: {"num_partitions": 3}})
        self.cluster.ensure_topics()
        self.cluster.end_offsets(self.topic, 3)  # waits until each partition has a leader
        self.arguments = ["ingest", self.topic, "--broker", address, "--app", self.kafka.app]

    def write(self, texts):
        """Writes unkeyed messages to the source, spread unevenly over its partitions."""
        produce(self.kafka, self.topic, ((number % 7 % 3, None, text) for number, text in enumerate(texts)))

    def relay(self, *flags, status=0):
        """Runs the relay to the end of the source, in this process. Returns its standard error."""
        exit_status = main([*self.arguments, "--exit", *flags])
        stderr = self._capsys.readouterr().err
        assert exit_status == status, stderr
        return stderr

    def start(self, *flags, program=("-m", "tercet.cli")):
        """Starts the relay in another process."""
        process = subprocess.Popen(
            [sys.executable, *program, *self.arguments, *flags], stderr=subprocess.PIPE, text=True
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def ticks(self):
        """Returns each series' relayed values, in the order in which a worker would meet them."""
        found = {}
        for message in read_messages(self.kafka, "ticks", lambda: True):
            assert message.partition == home_partition(message.key, 2)
            found.setdefault(message.key.decode(), []).append(int(json.loads(message.value)["value"]))
        return found

    def wait_for(self, ticks):
        deadline = time.monotonic() + TIMEOUT_S
        while self.ticks() != ticks:
            assert time.monotonic() < deadline, self.ticks()


@pytest.fixture
def harness(broker, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with RelayHarness(broker.address, capsys) as harness:
        yield harness


@pytest.fixture
def registry(monkeypatch):
    monkeypatch.setattr(registry_client, "_SECOND_LOOK_AFTER_S", 0)
    with SmallRegistry() as running:
        yield running
