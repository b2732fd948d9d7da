"""One app on a real broker, with real worker processes."""

import json
import math
import subprocess
import sys
import time
import zlib
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from urllib.request import ProxyHandler, build_opener
from uuid import uuid4

from kafka.admin import ConfigResource, ConfigResourceType
from prometheus_client.parser import text_string_to_metric_families

from tercet.schemas.settings import Kafka
from tercet.streams.broker import free_port
from tercet.streams.kafka.admin import connect
from tercet.streams.kafka.produce import home_partition, produce
from tercet.streams.tail import follow

TERCET = [sys.executable, "-m", "tercet.cli"]
PATIENCE_S = 200  # only a failing test waits this long


def wait_for(condition, describe=lambda: ""):
    """Polls a condition until it is true, and returns its value. On a timeout, `describe` adds to the message."""
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting\n{describe()}"
        time.sleep(0.05)
    return result


def tercet(*words, **settings):
    """Runs the command in a process of its own."""
    return subprocess.run([*TERCET, *map(str, words)], capture_output=True, text=True, timeout=PATIENCE_S, **settings)


def crc32_partition(key, partitions):
    """librdkafka's default partitioner, which puts most keys on another partition than Tercet's."""
    return zlib.crc32(key) % partitions


def parts(messages, count):
    """Cuts a list into at most `count` consecutive parts."""
    size = math.ceil(len(messages) / count)
    return [messages[first : first + size] for first in range(0, len(messages), size)]


class Worker:
    """A `tercet worker` process, with its log and its HTTP endpoints. It can be started again in the same folder."""

    def __init__(self, command, folder):
        self.command = command
        self.folder = folder
        self.data_dir = folder / "tercet-data"
        folder.mkdir()
        self.start()

    def start(self):
        self.port = free_port()
        with (self.folder / "log").open("a") as log:
            self.log_start = len(self.log)
            command = [*self.command, "--metrics-port", str(self.port)]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self.folder)

    @property
    def log(self):
        return (self.folder / "log").read_text()

    @property
    def is_running(self):
        return self.process.poll() is None

    def get(self, path):
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{self.port}{path}", timeout=PATIENCE_S) as page:
            return page.read().decode()

    def is_ready(self):
        with suppress(OSError):
            return self.get("/readyz")

    def metric(self, name, **labels):
        """The sum of a metric's samples that have these labels."""
        families = text_string_to_metric_families(self.get("/metrics"))
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def wait_for(self, condition):
        """Waits for a condition, and fails at once if the worker exits."""
        wait_for(lambda: not self.is_running or condition(), lambda: self.log)
        assert self.is_running, self.log

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE_S) == 0, self.log

    def wait_for_failure(self):
        """Waits for it to exit with 1, and returns the last line of its log."""
        wait_for(lambda: not self.is_running, lambda: self.log)
        assert self.process.returncode == 1, self.log
        return self.log.splitlines()[-1]


class App(ExitStack):
    """An app and its topics, by default with a unique name. Its workers are killed when the context ends."""

    def __init__(self, address, folder, partitions=3, name=None):
        super().__init__()
        self.kafka = Kafka(broker=address, app=name or f"app-{uuid4().hex[:8]}", partitions=partitions)
        self.folder = folder
        self.partitions = partitions
        self.workers = []
        self._numbers = count()
        self.flags = ["--broker", address, "--app", self.kafka.app]
        self.cluster = self.enter_context(connect(self.kafka))
        self.cluster.ensure_topics()
        self.topics = self.cluster.topics

    @property
    def admin(self):
        return self.cluster.admin

    def worker(self, *flags, faults=(), abstentions=True):
        """Starts a worker. `faults` names functions of `faults.py`."""
        program = [sys.executable, Path(__file__).with_name("faults.py"), ",".join(faults)] if faults else TERCET
        command = [*program, "worker", *["--all"] * abstentions, *self.flags, *map(str, flags)]
        for name, default in ("--session-timeout", "2s"), ("--idle", "1h"):
            if name not in flags:
                command += [name, default]
        worker = Worker(command, self.folder / f"{self.kafka.app}-{next(self._numbers)}")
        self.workers.append(worker)
        self.callback(worker.kill)
        return worker

    def send(self, messages, partitioner=home_partition):
        """Writes to the ticks topic. A message is a key and a value, as bytes or as what JSON can hold."""
        encoded = ((key, value if isinstance(value, bytes) else json.dumps(value).encode()) for key, value in messages)
        records = ((partitioner(key or b"", self.partitions), key, value) for key, value in encoded)
        produce(self.kafka, self.topics.ticks, records)

    def read(self, kind):
        """All committed records of a topic, decoded."""
        return list(follow(self.kafka, kind, until=lambda: True))

    def catch_up(self, each_time=None):
        """Waits until the group has no lag. One worker must stay alive, unless `each_time` supervises them."""

        def is_caught_up():
            if each_time:
                each_time()
            else:
                assert any(worker.is_running for worker in self.workers), self.logs()
            return self.cluster.lag() == 0

        wait_for(is_caught_up, self.logs)

    def logs(self):
        return "\n\n".join(worker.log[-3000:] for worker in self.workers)

    def configure(self, topic, settings):
        """Changes a topic's settings, and waits until they apply."""
        self.admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, topic, settings)])
        # The controller answers before the broker has applied the change.
        wait_for(
            lambda: all(self.cluster.settings([topic])[topic][name]["value"] == settings[name] for name in settings)
        )

    def recreate(self, *topics):
        """Deletes topics and creates them again."""
        self.admin.delete_topics(list(topics))
        wait_for(lambda: not set(topics) & set(self.cluster.describe()))
        self.cluster.ensure_topics()
