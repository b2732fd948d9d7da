"""`tercet broker`: a single-node Apache Kafka on loopback, run from Apache's own jars."""

import fcntl
import os
import re
import shutil
import socket
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

import jgo
from jgo.constants import default_jgo_cache

from ..schemas.errors import TercetError
from .folder_lock import try_lock

KAFKA_VERSION = "4.4.0"
HOST = "127.0.0.1"

_LOGGER_ARTIFACT = "org.slf4j:slf4j-simple:1.7.36"
_OLDEST_JAVA = 17
_JAVA_OPTIONS = ["-Xmx1g", "-XX:+UseSerialGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
_CLUSTER_ID = "VGVyY2V0TG9jYWxLYWZrYQ"
_START_TIMEOUT_S = 120


class LocalBroker:
    """A Kafka broker in a child process, with its data and its `broker.log` in one directory.

    As a context manager, it is ready for clients on entry and stopped on exit. `settings` override those of its
    `server.properties`.
    """

    def __init__(self, directory: Path, port: int | None = None, settings: Mapping[str, object] | None = None) -> None:
        self.directory = directory.absolute()
        self.port = port or free_port()
        self.address = f"{HOST}:{self.port}"
        self.process: subprocess.Popen | None = None
        self._lock_descriptor: int | None = None
        controller = f"{HOST}:{free_port()}"
        self.settings = {
            "node.id": 1,
            "process.roles": "broker,controller",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": self.directory / "log",
            "auto.create.topics.enable": "false",
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            **(settings or {}),
        }

    def __enter__(self) -> Self:
        try:
            self.start()
            self.wait_until_ready()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def prepare(self) -> list[str]:
        """Fetches the jars, locks the directory, formats it if it is new, and returns the command that runs Kafka."""
        java = [find_java(), *_JAVA_OPTIONS]
        self._check_port()
        java += ["-cp", fetch_jars()]
        self._lock_directory()
        properties = self.directory / "server.properties"
        properties.write_text("".join(f"{name}={_escape_property(value)}\n" for name, value in self.settings.items()))
        if not (self.directory / "log" / "meta.properties").exists():
            command = [*java, "kafka.tools.StorageTool", "format", "-t", _CLUSTER_ID, "-c", str(properties)]
            result = subprocess.run(command, capture_output=True, text=True)
            if result.returncode:
                raise TercetError(f"cannot set up a broker in {self.directory}: {result.stderr.strip()[:300]}")
        return [*java, "kafka.Kafka", str(properties)]

    def start(self) -> None:
        """Starts the process without waiting for it to be ready, so that other work can overlap its start."""
        command = self.prepare()
        with (self.directory / "broker.log").open("a") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def wait_until_ready(self) -> None:
        """Blocks until the port is open, which is the last step of Kafka's start."""
        deadline = time.monotonic() + _START_TIMEOUT_S
        while self.process and self.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection((HOST, self.port), timeout=1):
                return
            time.sleep(0.1)
        raise TercetError(f"the broker did not start: see {self.directory / 'broker.log'}")

    def stop(self, grace_s: float = 20) -> None:
        """Stops the broker, and kills it if that takes over `grace_s`. Give 0 if its data is to be thrown away."""
        if self.process:
            self.process.terminate()
            try:
                with suppress(subprocess.TimeoutExpired):
                    self.process.wait(grace_s)
            finally:
                self.process.kill()
                self.process.wait()
        if self._lock_descriptor is not None:
            os.close(self._lock_descriptor)
            self._lock_descriptor = None

    def _check_port(self) -> None:
        try:
            socket.create_server((HOST, self.port)).close()
        except OSError as error:
            reason = os.strerror(error.errno or 0)
            raise TercetError(f"cannot listen on {self.address} ({reason}): choose another --port") from None

    def _lock_directory(self) -> None:
        """Kafka has a lock of its own, but takes it only after it has written to the metadata log."""
        self._lock_descriptor = try_lock(self.directory)
        if self._lock_descriptor is None:
            raise TercetError(f"another broker is using {self.directory}: choose another --dir")
        os.set_inheritable(self._lock_descriptor, True)  # for a caller that `exec`s the broker


def free_port() -> int:
    """Returns a loopback port that is free at the moment."""
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def find_java() -> str:
    """Returns the path of `java`. Raises TercetError if there is none, or it is too old for Kafka."""
    java = shutil.which("java")
    banner = subprocess.run([java, "-version"], capture_output=True, text=True).stderr if java else ""
    version = re.search(r'version "(\d+)', banner)
    if not java or not version or int(version[1]) < _OLDEST_JAVA:
        found = "the one on the PATH is older" if version else "there is none on the PATH"
        raise TercetError(
            f"the local broker needs Java {_OLDEST_JAVA} or later, and {found}. Install one (on Debian, "
            "`apt install default-jre-headless`), or point --broker at a Kafka that you already run"
        )
    return java


def fetch_jars(artifact: str = "kafka_2.13") -> str:
    """Returns the class path of one of Kafka's artifacts. The first call downloads it; later ones use jgo's cache."""
    try:
        default_jgo_cache().mkdir(parents=True, exist_ok=True)
        with (default_jgo_cache() / "tercet.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # jgo fails if two processes download the same file
            folder = jgo.build(f"org.apache.kafka:{artifact}:{KAFKA_VERSION}+{_LOGGER_ARTIFACT}").path
    except (OSError, RuntimeError) as error:
        raise TercetError(f"cannot fetch Apache Kafka {KAFKA_VERSION}: {error}") from None
    return os.pathsep.join(sorted(map(str, folder.rglob("*.jar"))))


def _escape_property(value: object) -> str:
    """Java reads properties as Latin-1, with backslash escapes of UTF-16 units."""
    without_byte_order_mark = str(value).encode("utf-16")[2:]
    units = memoryview(without_byte_order_mark).cast("H")
    return "".join(chr(unit) if 32 <= unit < 127 and chr(unit) != "\\" else f"\\u{unit:04x}" for unit in units)
