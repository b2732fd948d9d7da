"""CPU time and peak memory of each command that talks to Kafka, start-up included, on a broker of its own.

Arguments are sizes in ticks. Each series has 1,000 ticks, two to a bar. If confluent-kafka is installed, it writes
and reads the same records.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from tercet.streams.broker import LocalBroker

TERCET = [sys.executable, "-m", "tercet.cli"]
MINING = "--layers 6m,3m,1m --episodes 256"

# Data is made in another process: a child's peak memory is never reported as less than its parent's.
WRITE_WAVES = """
import sys, numpy as np, polars as pl
file, series, year = sys.argv[1], int(sys.argv[2]), sys.argv[3]
step, row = np.divmod(np.arange(1000 * series), series)
value = 100 + 10 * np.sin(step / 9 + row) + np.random.default_rng(int(year)).normal(size=len(row))
time = np.datetime64(year, "ms") + 30_000 * step
pl.DataFrame({"time": time, "series": np.char.add("s", row.astype(str)), "value": value.round(3)}).write_csv(file)
"""
PEER_FEED = """
import csv, json, sys, confluent_kafka
producer = confluent_kafka.Producer({"bootstrap.servers": sys.argv[1], "enable.idempotence": True, "linger.ms": 100,
                                     "partitioner": "murmur2_random", "queue.buffering.max.messages": 0})
rows = csv.reader(open("live.csv"))
next(rows)
for time, series, value in rows:
    producer.produce(sys.argv[2], f'{{"time":"{time[:19]}Z","value":{value}}}', series)
assert producer.flush() == 0
"""
PEER_TAIL = """
import sys, confluent_kafka as ck
consumer = ck.Consumer({"bootstrap.servers": sys.argv[1], "group.id": "peer", "enable.partition.eof": True,
                        "enable.auto.commit": False, "isolation.level": "read_committed", "fetch.queue.backoff.ms": 10})
consumer.assign([ck.TopicPartition(sys.argv[2], number, ck.OFFSET_BEGINNING) for number in range(4)])
ended = set()
while len(ended) < 4:
    messages = consumer.consume(10_000, 0.05)
    ended.update(each.partition() for each in messages if each.error())
    sys.stdout.buffer.write(b"".join(each.value() + b"\\n" for each in messages if not each.error()))
"""


def measure(command: list[str]) -> str:
    """Runs a command, and returns its CPU time, wall time and peak memory as cells. Its output is left in `out`."""
    began = time.monotonic()
    with Path("out").open("wb") as out, Path("err").open("wb") as err:
        process = subprocess.Popen(command, stdout=out, stderr=err)
        _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{Path('err').read_text()}")
    return f"{usage.ru_utime + usage.ru_stime:.1f} | {time.monotonic() - began:.1f} | {usage.ru_maxrss / 1024:.0f}"


def rows(address: str, ticks: int) -> Iterator[tuple[str, str]]:
    """Runs each command in turn on a new app of so many ticks, and yields its name and its figures."""
    app = f"app{ticks}"

    def command(words: str, suffix: str = "") -> list[str]:
        return [*TERCET, *words.split(), "--broker", address, "--app", app + suffix]

    def tercet(words: str, suffix: str = "") -> str:
        return measure(command(words, suffix))

    def last_line() -> str:
        with Path("out").open("rb") as out:
            out.seek(max(0, out.seek(0, os.SEEK_END) - 10_000))
            return out.read().splitlines()[-1].decode()

    for file, series, year in (
        ("seed.csv", 4, 2019),
        ("old.csv", ticks // 1000, 2020),
        ("live.csv", ticks // 1000, 2021),
    ):
        measure([sys.executable, "-c", WRITE_WAVES, file, str(series), str(year)])
    tercet(f"mine seed.csv {MINING} --publish")
    first = last_line()
    yield "feed", tercet("feed live.csv")
    worker = subprocess.Popen(command("worker"), stderr=subprocess.DEVNULL)
    try:
        tercet("status --wait")
        yield "status", tercet("status")  # it fails if no worker is running
    finally:
        worker.terminate()
        worker.wait()
    yield "tail", tercet("tail --exit")
    yield "explain", tercet(f"explain {json.loads(last_line())['id']}")
    yield "bars", tercet("bars")
    yield "search", tercet("search --like 1,5,2,7,3,3,8,4")
    yield "watch add", tercet("watch add zigzag --like 1,5,2,7,3,3,8,4 --dry-run")
    yield "series list", tercet("series list")
    yield "mine", tercet(f"mine {MINING} --out new.tercet")
    yield "library publish", tercet("library publish new.tercet")
    yield "library list", tercet("library list")
    yield "library get", tercet(f"library get {first}")
    yield "library activate", tercet(f"library activate {first}")
    yield "export", tercet(f"export {app}-export")
    yield "import", tercet(f"import {app}-export", "-imported")
    yield "feed --backfill", tercet("feed old.csv --backfill")
    yield "ingest", tercet(f"ingest {app}.ticks --series @key --exit", "-relayed")
    if find_spec("confluent_kafka"):
        yield "confluent-kafka, as feed", measure([sys.executable, "-c", PEER_FEED, address, f"{app}-relayed.ticks"])
        yield "confluent-kafka, as tail", measure([sys.executable, "-c", PEER_TAIL, address, f"{app}.decisions"])


def main() -> None:
    with TemporaryDirectory() as folder, LocalBroker(Path(folder, "broker")) as broker:
        os.chdir(folder)
        for _ in rows(broker.address, 4000):  # fills numba's cache
            pass
        print("| ticks | command | CPU s | wall s | peak MB |\n|--:|---|--:|--:|--:|")
        for ticks in map(int, sys.argv[1:] or (100_000, 1_000_000)):
            for name, figures in rows(broker.address, ticks):
                print(f"| {ticks:,} | {name} | {figures} |", flush=True)
        broker.stop(grace_s=0)


if __name__ == "__main__":
    main()
