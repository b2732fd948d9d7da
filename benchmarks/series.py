"""What series that have gone, and years of stored bars, cost a worker and the miner, on a broker of its own.

`gone NAMES` sends so many names three ticks each. `years DAYS...` backfills 20 series with so many days of one-minute
bars. The longest hold-up is the worker's CPU time between two commits of another series that is ticking meanwhile.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread

import psutil

from tercet.schemas.settings import Kafka
from tercet.streams.broker import LocalBroker
from tercet.streams.kafka.admin import connect
from tercet.streams.kafka.consume import TopicReader
from tercet.streams.kafka.produce import home_partition, produce, topic_writer
from tercet.streams.waiting import wait_until_caught_up
from tercet.streams.worker import state_format

TERCET = [sys.executable, "-m", "tercet.cli"]
LAYERS = "20m,10m,1m"
OTHER_LAYERS = "30m,10m,1m"
MINING = "--episodes 128 --rule unanimous"
PARTITIONS = 4
END_S = 1_700_000_400

# Data is made in another process: a child's peak memory is never reported as less than its parent's.
WRITE_WAVES = f"""
import sys, numpy as np, polars as pl
file, series, minutes = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
step, row = np.divmod(np.arange(minutes * series), series)
value = 100 + 10 * np.sin(step / 40 + row) + np.random.default_rng(minutes).normal(size=len(row))
time = np.datetime64(1000 * {END_S}, "ms") + 60_000 * (step - minutes)
names = "s" + pl.Series(row).cast(str)
pl.DataFrame(dict(time=time, series=names, value=value.round(3))).write_parquet(file)
"""
READ_FOR_MINING = """
import sys
from tercet.cli.services.history import read_mined_history
from tercet.schemas.settings import Kafka, Layout
print(len(read_mined_history(Kafka(broker=sys.argv[1], app=sys.argv[2]), Layout(layers="2m,1m,1m")).bars))
"""


class App:
    """An app and its one worker."""

    def __init__(self, kafka: Kafka, worker: psutil.Popen) -> None:
        self.kafka = kafka
        self.worker = worker

    def run(self, words: str) -> None:
        flags = ["--broker", self.kafka.broker, "--app", self.kafka.app]
        result = subprocess.run([*TERCET, *words.split(), *flags], capture_output=True, text=True)
        if result.returncode:
            sys.exit(f"tercet {words} failed:\n{result.stderr}")

    def catch_up(self) -> None:
        assert wait_until_caught_up(self.kafka, None, lambda *_: None)

    def cpu_s(self) -> float:
        return sum(self.worker.cpu_times()[:2])

    def peak_mb(self) -> float:
        status = dict(line.split(":", 1) for line in Path(f"/proc/{self.worker.pid}/status").read_text().splitlines())
        return int(status["VmHWM"].split()[0]) / 1000

    def rebuild_cpu_s(self) -> float:
        """Publishes other layers, and returns the worker's CPU time from its loading them to its last rebuild."""
        self.run("library publish other.tercet --force")
        wait_for(lambda: "deciding with" in Path("log").read_text())
        began = self.cpu_s()
        wait_for(lambda: Path("log").read_text().count("has built its windows") == PARTITIONS)
        return self.cpu_s() - began


def wait_for(condition: Callable[[], object]) -> None:
    while not condition():
        time.sleep(0.02)


@contextmanager
def running_app(address: str, name: str) -> Iterator[App]:
    command = [*TERCET, "worker", "--layers", LAYERS, "--idle", "1s", "--broker", address, "--app", name]
    with Path("log").open("w") as log, psutil.Popen(command, stderr=log) as worker:
        try:
            wait_for(lambda: Path("log").read_text().count("is ready") == PARTITIONS)
            yield App(Kafka(broker=address, app=name), worker)
        finally:
            worker.kill()


def write_waves(file: str, series: int, minutes: int) -> None:
    subprocess.run([sys.executable, "-c", WRITE_WAVES, file, str(series), str(minutes)], check=True)


def tick(time_s: int, value: float) -> bytes:
    return json.dumps({"time": time_s, "value": value}).encode()


def changelog_mb(kafka: Kafka) -> tuple[float, float]:
    """The keys and values that have been written to the state topic, as they are and with no series packed."""
    packable = (state_format.OPEN_PREFIX, state_format.RECENT_PREFIX, state_format.OLDER_PREFIX)
    stored = 0
    plain = 0
    for key, value in TopicReader(kafka, "state").items():
        stored += len(key) + len(value)
        plain += len(key) + len(state_format.unpack(value) if key.startswith(packable) else value)
    return stored / 1e6, plain / 1e6


def gone(address: str, names: int) -> None:
    with running_app(address, "gone") as app:
        app.run("feed small.parquet --backfill")
        app.run(f"mine --layers {LAYERS} {MINING} --out without.tercet")
        mb_at_start = app.peak_mb()
        # Any backlog fills the buffers of a fetch, so as many ticks of a few series come first.
        few = [b"busy-%d" % number for number in range(5 * PARTITIONS)]
        backlog = (
            (home_partition(key, PARTITIONS), key, tick(END_S, step % 1000 / 100))
            for step in range(3 * names // len(few))
            for key in few
        )
        produce(app.kafka, "gone.ticks", backlog)
        app.catch_up()
        mb_before = app.peak_mb()
        cpu_before_s = app.cpu_s()
        keys = (b"order-%d" % number for number in range(names))
        ticks = (
            (home_partition(key, PARTITIONS), key, tick(END_S + 30 * step, 100 + (number * 37 + step) % 1000 / 100))
            for number, key in enumerate(keys)
            for step in range(-3, 0)
        )
        produce(app.kafka, "gone.ticks", ticks)
        app.catch_up()
        print(f"worker's CPU for the ticks | {app.cpu_s() - cpu_before_s:.1f} s")
        print("changelog | {:.1f} MB, of {:.1f} MB unpacked".format(*changelog_mb(app.kafka)))
        # Heartbeats then close each name's last bar.
        bars = TopicReader(app.kafka, "bars")
        closed = set()
        while len(closed) < names:
            closed.update(key for key, value in bars.items() if b"heartbeat" in value and key not in few)
            time.sleep(5)
        print("changelog after their heartbeats | {:.1f} MB, of {:.1f} MB unpacked".format(*changelog_mb(app.kafka)))
        print(f"worker's peak memory | {app.peak_mb():.0f} MB, from {mb_before:.0f}, and {mb_at_start:.0f} at rest")
        app.run(f"mine --layers {LAYERS} {MINING} --out with.tercet")
        print(f"library | {Path('with.tercet').stat().st_size - Path('without.tercet').stat().st_size} bytes more")
        print(f"worker's CPU for new layers | {app.rebuild_cpu_s():.2f} s")
        cpu_before_s = app.cpu_s()
        app.run("series delete order-* --yes")
        print(f"worker's CPU to delete them | {app.cpu_s() - cpu_before_s:.1f} s")


@contextmanager
def another_series_ticking(app: App, minutes: Iterator[int]) -> Iterator[list[float]]:
    """Yields a list that gains the worker's CPU time between each two commits of a series that is ticking."""
    number = home_partition(b"probe", PARTITIONS)
    hold_ups: list[float] = []
    stop = Event()

    def probe() -> None:
        with connect(app.kafka) as cluster, topic_writer(app.kafka, cluster.topics.ticks) as write:
            committed = -1
            cpu_s = app.cpu_s()
            while not stop.wait(0.05):
                write({number: [(b"probe", tick(END_S + 60 * next(minutes), 1), ())]})
                if (offset := cluster.committed_offsets(PARTITIONS)[number]) != committed:
                    hold_ups.append(app.cpu_s() - cpu_s)
                    committed = offset
                    cpu_s = app.cpu_s()

    thread = Thread(target=probe)
    thread.start()
    try:
        yield hold_ups
    finally:
        stop.set()
        thread.join()


def years(address: str, days: int) -> None:
    write_waves("long.parquet", 20, 1440 * days)
    minutes = count()
    with running_app(address, f"years{days}") as app:
        with another_series_ticking(app, minutes) as hold_ups:
            app.run("feed long.parquet --backfill")
        cpu_before_s = app.cpu_s()
        app.run("feed small.parquet --backfill --replace")
        replace_s = app.cpu_s() - cpu_before_s
        rebuild_s = app.rebuild_cpu_s()
        with Path("out").open("w") as out:
            miner = subprocess.Popen([sys.executable, "-c", READ_FOR_MINING, address, app.kafka.app], stdout=out)
            _, miner.returncode, usage = os.wait4(miner.pid, 0)
        worker_cells = f"{max(hold_ups):.2f} | {replace_s:.2f} | {rebuild_s:.2f} | {app.peak_mb():.0f}"
        miner_cells = (
            f"{int(Path('out').read_text()):,} | {usage.ru_utime + usage.ru_stime:.1f} | {usage.ru_maxrss / 1000:.0f}"
        )
        print(f"{20 * 1440 * days:,} | {worker_cells} | {miner_cells}", flush=True)


def main() -> None:
    what, *sizes = sys.argv[1:]
    with TemporaryDirectory() as folder, LocalBroker(Path(folder) / "broker") as broker:
        os.chdir(folder)
        write_waves("small.parquet", 2, 6000)
        mining = f"mine small.parquet --layers {OTHER_LAYERS} {MINING} --out other.tercet"
        subprocess.run([*TERCET, *mining.split()], check=True, capture_output=True)
        if what == "gone":
            gone(broker.address, int(sizes[0]))
        else:
            print("stored bars | longest hold-up s | correction s | new layers s | worker MB | miner's bars | s | MB")
            for days in sizes:
                years(broker.address, int(days))


if __name__ == "__main__":
    main()
