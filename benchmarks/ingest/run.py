"""Measures `tercet ingest` beside the same relay in Quix Streams, on unkeyed trades and a broker of its own."""

import asyncio
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil
from aiokafka import AIOKafkaProducer
from kafka.errors import KafkaError

from tercet.schemas.settings import Kafka
from tercet.streams.broker import LocalBroker
from tercet.streams.kafka.admin import Cluster, connect

HERE = Path(__file__).resolve().parent
QUIX_PYTHON = HERE.parents[1] / ".venv-quix/bin/python"
TOPIC = "trades"
MESSAGES = 800_000
SYMBOLS = 200
PARTITIONS = 4
TRADES = MESSAGES * 9 // 10  # every tenth message is of a kind that the filter drops
_MESSAGE = (
    b'{"stream":"s%d@trade","data":{"e":"%s","E":%d,"s":"S%dUSDT","t":%d,"p":"%.2f","q":"0.01200000","T":%d,'
    b'"m":true,"M":true}}'
)


class Commit(NamedTuple):
    """How far a relay had come when a commit was seen."""

    messages: int
    cpu_s: float
    wall_s: float


def message(number: int) -> bytes:
    symbol = number * 7 % SYMBOLS
    time_ms = 1_700_000_000_000 + 3 * number
    kind = b"trade" if number % 10 else b"aggTrade"
    return _MESSAGE % (symbol, kind, time_ms + 1, symbol, number, 100 + number % 997 / 100, time_ms)


async def send_backlog(address: str) -> None:
    """Writes a batch to each partition in turn, as a producer without keys does."""
    async with AIOKafkaProducer(
        bootstrap_servers=address, max_batch_size=128 << 10, enable_idempotence=True
    ) as producer:
        acks = []
        for turn, first in enumerate(range(0, MESSAGES, 400)):
            batch = producer.create_batch()
            for number in range(first, first + 400):
                batch.append(timestamp=None, key=None, value=message(number))
            acks.append(await producer.send_batch(batch, TOPIC, partition=turn % PARTITIONS))
        await asyncio.gather(*acks)


def measure(contender: str, command: list, cluster: Cluster, group: str, folder: str) -> float:
    """Measures a relay from its first commit to its last. Prints a row, and returns CPU seconds a message."""
    process = psutil.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)
    commits = [Commit(0, 0.0, 0.0)]
    peak = 0
    try:
        while commits[-1].messages < MESSAGES:
            if process.poll() is not None:
                sys.exit(f"{contender} ended early. To see why, run: {' '.join(map(str, command))}")
            time.sleep(0.02)
            peak = max(peak, process.memory_info().rss)
            with suppress(KafkaError):  # the group's coordinator is loading
                done = sum(max(at.offset, 0) for at in cluster.admin.list_group_offsets(group)[group].values())
                if done > commits[-1].messages:
                    commits.append(Commit(done, sum(process.cpu_times()[:2]), time.monotonic()))
    finally:
        process.kill()
        process.wait()
    written = sum(cluster.end_offsets(cluster.topics.ticks, PARTITIONS))
    assert TRADES <= written <= TRADES * 1.01, written  # commit markers take offsets too
    messages, cpu_s, wall_s = (last - first for first, last in zip(commits[1], commits[-1], strict=True))
    print(f"| {contender} | {1e6 * cpu_s / messages:.1f} | {messages / wall_s:,.0f} | {peak / 1e6:.0f} |", flush=True)
    return cpu_s / messages


def main() -> None:
    with TemporaryDirectory() as folder, LocalBroker(Path(folder, "broker")) as broker:
        apps = [Kafka(broker=broker.address, app=app, partitions=PARTITIONS) for app in ("ours", "peer")]
        with connect(apps[0]) as ours, connect(apps[1]) as peer:
            ours.admin.create_topics({TOPIC: {"num_partitions": PARTITIONS}})
            for cluster in (ours, peer):
                cluster.ensure_topics()
            asyncio.run(send_backlog(broker.address))
            print("| relay | µs of CPU a message | messages a second | peak MB |\n|---|--:|--:|--:|")
            quix = [QUIX_PYTHON, HERE / "quix_relay.py", broker.address, "peer", TOPIC, peer.topics.ticks]
            peer_s = measure("Quix Streams", quix, peer, "peer", folder)
            ingest = [sys.executable, "-m", "tercet.cli", "ingest", TOPIC, "--broker", broker.address, "--app", "ours"]
            ingest += ["--time", "data.T", "--value", "data.p", "--series", "data.s", "--where", "data.e=trade"]
            our_s = measure("Tercet", ingest, ours, f"ours-ingest-{TOPIC}", folder)
        broker.stop(grace_s=0)
    print(f"\nTercet takes {peer_s / our_s:.1f} times less CPU, and also merges by time.")


if __name__ == "__main__":
    main()
