"""A backlog on a broker, and the CPU time and memory that a contender takes to work through it."""

import asyncio
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.request import urlopen
from uuid import uuid4

import psutil
from workload import PARTITIONS, TERCET, Workload, send_backlog

from tercet.schemas.library import Library
from tercet.schemas.settings import Kafka
from tercet.streams.broker import LocalBroker, fetch_jars, find_java, free_port
from tercet.streams.kafka.admin import connect
from tercet.streams.registry import publish

HERE = Path(__file__).parent
QUIX_PYTHON = HERE.parents[1] / ".venv-quix/bin/python"
_POLL_S = 0.02
_ONE_COMMIT_S = 0.3  # offsets that move within this long of each other belong to one round of commits


@dataclass
class Cost:
    """What one contender took to work through a backlog."""

    cpu_us: float
    """CPU time for each tick, in all threads."""
    ticks_a_second: float
    peak_mb: float
    growth_mb: float
    """The growth of resident memory over the measured part."""


class Bench(ExitStack):
    """An app whose ticks topic holds a workload, with a method to measure each contender on it."""

    def __init__(self, broker: LocalBroker, folder: Path, workload: Workload) -> None:
        super().__init__()
        self.kafka = Kafka(broker=broker.address, app=f"bench-{uuid4().hex[:6]}", partitions=PARTITIONS)
        self.folder = folder / self.kafka.app
        self.workload = workload
        self.folder.mkdir()
        self.cluster = self.enter_context(connect(self.kafka))
        self.topics = self.cluster.topics
        self.callback(shutil.rmtree, self.folder)
        self.callback(self._delete_topics, lambda name: True)
        self.cluster.ensure_topics()
        self.cluster.committed_offsets(PARTITIONS)  # waits until a new broker has a group coordinator
        asyncio.run(send_backlog(workload, broker.address, self.topics.ticks))
        self.messages = sum(self.cluster.end_offsets(self.topics.ticks, PARTITIONS))

    def kafka_streams(self) -> Cost:
        """Measures Kafka Streams building bars."""
        program = [find_java(), "-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp", fetch_jars("kafka-streams")]
        return self._peer([*program, str(HERE / "KafkaStreamsBars.java")], self.messages)

    def quix(self) -> Cost:
        """Measures Quix Streams on the first two million ticks only: it takes too long for more."""
        return self._peer([str(QUIX_PYTHON), "-W", "ignore", str(HERE / "quix_bars.py")], min(self.messages, 2_000_000))

    def tercet(self, *libraries: Library, workers: int = 1) -> Cost:
        """Measures workers that start from the first tick, as those of a new app would."""
        self._delete_topics(lambda name: name != self.topics.ticks)
        self.cluster.admin.delete_groups([self.kafka.app])
        self.cluster.ensure_topics()
        for library in libraries:
            publish(self.kafka, library)
        with ExitStack() as stack:
            processes = [stack.enter_context(self.worker(wait=number == workers - 1))[0] for number in range(workers)]
            if not self.workload.crc32:
                return self._second_half(processes, self.kafka.app, self.messages)
            began = _Usage.of(processes, 0)  # forwarding adds offsets, so they do not tell the half
            while self.cluster.lag():
                time.sleep(_POLL_S)
            return began.until(_Usage.of(processes, self.workload.ticks), processes)

    def restore(self) -> tuple[float, float]:
        """Returns the seconds from a wiped worker's start until it is ready, and how many it spent restoring."""
        shutil.rmtree(self.folder / "tercet-data")
        began = time.monotonic()
        with self.worker() as (_, log):
            restoring = [line.rsplit("(", 1)[1] for line in log.read_text().splitlines() if "is ready" in line]
            return time.monotonic() - began, max(float(text.split()[0]) for text in restoring)

    @contextmanager
    def worker(self, wait: bool = True) -> Iterator[tuple[psutil.Popen, Path]]:
        """Yields a running worker and its log, once it is ready if `wait`."""
        port = free_port()
        layout = self.workload.layout
        flags = ["--broker", self.kafka.broker, "--app", self.kafka.app, "--metrics-port", str(port)]
        flags += ["--layers", str(layout.layers), "--channels", ",".join(map(str, layout.channels))]
        with self._running([*TERCET, "worker", *flags]) as (process, log):
            while wait:
                _check_alive(process)
                time.sleep(_POLL_S)
                with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/readyz"):
                    break
            yield process, log

    def _peer(self, program: list[str], messages: int) -> Cost:
        group = f"{self.kafka.app}-peer-{uuid4().hex[:4]}"
        self.cluster.admin.create_topics({f"{group}.bars": {"num_partitions": PARTITIONS}})
        command = [*program, self.kafka.broker, group, self.topics.ticks, str(self.folder / group)]
        with self._running(command) as (process, _):
            cost = self._second_half([process], group, messages)
        if not any(self.cluster.end_offsets(f"{group}.bars", PARTITIONS)):
            raise RuntimeError("the peer wrote no bars")
        return cost

    def _second_half(self, processes: list[psutil.Popen], group: str, messages: int) -> Cost:
        """Measures from the middle round of commits to the last, which leaves out start-up and JIT warm-up."""
        rounds = []
        done = 0
        while done < messages:
            time.sleep(_POLL_S)
            committed = self.cluster.admin.list_group_offsets(group)[group]
            done = sum(at.offset for partition, at in committed.items() if partition.topic == self.topics.ticks)
            sample = _Usage.of(processes, done * self.workload.ticks_a_message)
            if not rounds:
                rounds.append(sample)
            has_advanced = sample.ticks > rounds[-1].ticks
            if has_advanced and (done >= messages or sample.at - rounds[-1].at > _ONE_COMMIT_S):
                rounds.append(sample)
            rounds[-1].ticks = sample.ticks
        last = rounds[-1]
        middle = min(rounds[1:-1], key=lambda sample: abs(sample.ticks - last.ticks / 2))
        return middle.until(last, processes)

    @contextmanager
    def _running(self, command: list[str]) -> Iterator[tuple[psutil.Popen, Path]]:
        log = self.folder / f"{uuid4().hex[:6]}.log"
        with log.open("w") as file:
            process = psutil.Popen(command, cwd=self.folder, stdout=file, stderr=subprocess.STDOUT)
        try:
            yield process, log
        except RuntimeError as error:
            raise RuntimeError(f"{error}\n{log.read_text()}") from None
        finally:
            process.terminate()
            process.wait()

    def _delete_topics(self, is_wanted: Callable[[str], bool]) -> None:
        def left() -> list[str]:
            return [
                name for name in self.cluster.admin.list_topics() if name.startswith(self.kafka.app) and is_wanted(name)
            ]

        self.cluster.admin.delete_topics(left())
        while left():
            time.sleep(_POLL_S)


@dataclass
class _Usage:
    """The time, progress, CPU time and resident bytes of some processes at one moment."""

    at: float
    ticks: int
    cpu_s: float
    resident: int

    @classmethod
    def of(cls, processes: list[psutil.Popen], ticks: int) -> "_Usage":
        for process in processes:
            _check_alive(process)
        cpu_s = sum(sum(process.cpu_times()[:2]) for process in processes)
        return cls(time.monotonic(), ticks, cpu_s, max(process.memory_info().rss for process in processes))

    def until(self, last: "_Usage", processes: list[psutil.Popen]) -> Cost:
        ticks = last.ticks - self.ticks
        statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in processes)
        peak_kib = max(int(status.split("VmHWM:")[1].split()[0]) for status in statuses)
        growth = last.resident - self.resident
        return Cost(
            1e6 * (last.cpu_s - self.cpu_s) / ticks, ticks / (last.at - self.at), peak_kib * 1.024e-3, growth / 1e6
        )


def _check_alive(process: psutil.Popen) -> None:
    if process.poll() is not None:
        raise RuntimeError("the contender has ended")
