"""Measures `tercet ingest` beside the same relay in Quix Streams, on unkeyed trades and a broker of its own.

Arguments: how many messages, and then the names of any of the cases.
"""

import asyncio
import json
import subprocess
import sys
import time
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import fastavro
import psutil
from aiokafka import AIOKafkaProducer
from kafka.errors import KafkaError

from tercet.schemas.settings import Kafka
from tercet.streams.broker import LocalBroker
from tercet.streams.kafka.admin import Cluster, connect

HERE = Path(__file__).resolve().parent
QUIX_PYTHON = HERE.parents[1] / ".venv-quix/bin/python"
sys.path.insert(0, str(HERE.parents[1] / "tests"))

from ingest.registries import SmallRegistry  # noqa: E402
from ingest.serializers import avro_record, logical, proto_class  # noqa: E402

MESSAGES = 800_000
WARM_UP = 1600
SYMBOLS = 200
PARTITIONS = 4
MILLIS = logical("long", "timestamp-millis")
AVRO = avro_record("Trade", e="string", E=MILLIS, s="string", t="long", p="double", q="double", T=MILLIS, m="boolean")
PROTO = """
    syntax = "proto3";
    import "google/protobuf/timestamp.proto";
    message Trade {
      string e = 1; google.protobuf.Timestamp E = 2 [json_name = "sent"]; string s = 3; int64 t = 4 [json_name = "id"];
      double p = 5; double q = 6; google.protobuf.Timestamp T = 7; bool m = 8;
    }
"""
_MESSAGE = (
    '{"stream":"%(stream)s@trade","data":{"e":"%(e)s","E":%(E)d,"s":"%(s)s","t":%(t)d,"p":"%(p).2f","q":"0.01200000",'
    '"T":%(T)d,"m":true,"M":true}}'
)


class Commit(NamedTuple):
    """How far a relay had come when a commit was seen."""

    cpu_s: float
    wall_s: float


class Case(NamedTuple):
    """One way to encode the trades."""

    encode: Callable[[dict], bytes]
    flags: list[str]
    peer_arguments: list[str]


def trade(number: int) -> dict:
    """Every tenth message is of a kind that the filter drops."""
    time_ms = 1_700_000_000_000 + 3 * number
    kind = "trade" if number % 10 else "aggTrade"
    price = 100 + number % 997 / 100
    symbol = f"S{number * 7 % SYMBOLS}USDT"
    return {"e": kind, "E": time_ms + 1, "s": symbol, "t": number, "p": price, "q": 0.012, "T": time_ms, "m": True}


def make_cases(registry: SmallRegistry, folder: Path) -> dict[str, Case]:
    avro_schema = fastavro.parse_schema(AVRO)
    trade_class = proto_class(PROTO, "Trade")

    def as_json(fields: dict) -> bytes:
        return (_MESSAGE % (fields | {"stream": fields["s"].lower().removesuffix("usdt")})).encode()

    def as_avro(fields: dict) -> bytes:
        buffer = BytesIO()
        fastavro.schemaless_writer(buffer, avro_schema, fields)
        return buffer.getvalue()

    def as_protobuf(fields: dict) -> bytes:
        times = {name: {"seconds": fields[name] // 1000, "nanos": fields[name] % 1000 * 10**6} for name in "ET"}
        return trade_class(**fields | times).SerializeToString()

    def paths(prefix: str = "") -> list[str]:
        return [
            "--time",
            f"{prefix}T",
            "--value",
            f"{prefix}p",
            "--series",
            f"{prefix}s",
            "--where",
            f"{prefix}e=trade",
        ]

    cases = {"json": Case(as_json, paths("data."), ["json", "", ""])}
    descriptor = b64encode(trade_class.DESCRIPTOR.file.serialized_pb).decode()
    for name, encode, text, peer_schema, suffix, type_position in (
        ("avro", as_avro, json.dumps(AVRO), json.dumps(AVRO), ".avsc", b""),
        ("protobuf", as_protobuf, PROTO, descriptor, ".proto", b"\0"),
    ):
        prefix = registry.register(name, text, name.upper()) + type_position
        file = folder / f"trade{suffix}"
        file.write_text(text)
        cases[name] = Case(
            lambda fields, prefix=prefix, encode=encode: prefix + encode(fields),
            [*paths(), "--registry", registry.url],
            [name, registry.url, peer_schema],
        )
        cases[f"{name}-file"] = Case(encode, [*paths(), "--schema", str(file)], [name, "", peer_schema])
    return cases


async def send(producer: AIOKafkaProducer, topic: str, messages: list[bytes]) -> None:
    """Writes a batch to each partition in turn, as a producer without keys does."""
    acks = []
    for turn, first in enumerate(range(0, len(messages), 400)):
        batch = producer.create_batch()
        for message in messages[first : first + 400]:
            batch.append(timestamp=None, key=None, value=message)
        acks.append(await producer.send_batch(batch, topic, partition=turn % PARTITIONS))
    await asyncio.gather(*acks)


async def measure(contender: str, command: list, cluster: Cluster, group: str, folder: str, messages: list) -> float:
    """Prints a relay's row, and returns its CPU seconds a message.

    The backlog waits in an open transaction until the relay has started and has relayed a few messages. So start-up is
    left out, and nothing can be read ahead before the clock starts.
    """
    topic = cluster.kafka.app
    cluster.admin.create_topics({topic: {"num_partitions": PARTITIONS}})
    cluster.ensure_topics()
    peak = 0

    def wait_for(offsets: int) -> Commit:
        nonlocal peak
        while True:
            if process.poll() is not None:
                sys.exit(f"{contender} ended early. To see why, run: {' '.join(map(str, command))}")
            time.sleep(0.05)
            peak = max(peak, process.memory_info().rss)
            with suppress(KafkaError):  # the group's coordinator is loading
                if sum(max(at.offset, 0) for at in cluster.admin.list_group_offsets(group)[group].values()) >= offsets:
                    return Commit(sum(process.cpu_times()[:2]), time.monotonic())

    settings = {"bootstrap_servers": cluster.kafka.broker, "max_batch_size": 128 << 10}
    async with (
        AIOKafkaProducer(**settings, enable_idempotence=True) as plain,
        AIOKafkaProducer(**settings, transactional_id=f"backlog-{topic}", transaction_timeout_ms=900_000) as backlog,
    ):
        await send(plain, topic, messages[:WARM_UP])
        await backlog.begin_transaction()
        await send(backlog, topic, messages[WARM_UP:])
        process = psutil.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)
        try:
            first = await asyncio.to_thread(wait_for, WARM_UP)
            await backlog.commit_transaction()
            last = await asyncio.to_thread(wait_for, len(messages))
        finally:
            with suppress(psutil.NoSuchProcess):
                process.kill()
            process.wait()
    written = sum(cluster.end_offsets(cluster.topics.ticks, PARTITIONS))
    assert 0.89 * len(messages) <= written <= 0.92 * len(messages), written  # commit markers take offsets too
    count = len(messages) - WARM_UP
    cpu_s = (last.cpu_s - first.cpu_s) / count
    rate = count / (last.wall_s - first.wall_s)
    print(f"| {contender} | {1e6 * cpu_s:.1f} | {rate:,.0f} | {peak / 1e6:.0f} |", flush=True)
    return cpu_s


def compare(name: str, case: Case, address: str, folder: str, count: int) -> float:
    """Measures both relays on one case, and returns how many times less CPU Tercet takes."""
    messages = [case.encode(trade(number)) for number in range(WARM_UP + count)]
    ours = f"ours-{name}"  # each name is that of an app, and of its source topic
    peer = f"peer-{name}"
    quix = [QUIX_PYTHON, HERE / "quix_relay.py", address, peer, peer, f"{peer}.ticks", *case.peer_arguments]
    ingest = [sys.executable, "-m", "tercet.cli", "ingest", ours, "--broker", address, "--app", ours, *case.flags]
    cpu_s = {}
    for contender, app, command, group in (
        ("Quix Streams", peer, quix, peer),
        ("Tercet", ours, ingest, f"{ours}-ingest-{ours}"),
    ):
        with connect(Kafka(broker=address, app=app, partitions=PARTITIONS)) as cluster:
            cpu_s[app] = asyncio.run(measure(f"{name} | {contender}", command, cluster, group, folder, messages))
    return cpu_s[peer] / cpu_s[ours]


def main(count: int, names: list[str]) -> None:
    with TemporaryDirectory() as folder, LocalBroker(Path(folder, "broker")) as broker, SmallRegistry() as registry:
        cases = make_cases(registry, Path(folder))
        print("| format | relay | µs of CPU a message | messages a second | peak MB |\n|---|---|--:|--:|--:|")
        ratios = {name: compare(name, cases[name], broker.address, folder, count) for name in names or cases}
        broker.stop(grace_s=0)
    print("\nTercet, which also merges by time, takes less CPU by a factor of:")
    print(", ".join(f"{ratio:.1f} on {name}" for name, ratio in ratios.items()))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else MESSAGES, sys.argv[2:])
