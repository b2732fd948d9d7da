"""Measures latency: from sending the tick that closes a B bar until a `read_committed` consumer has the decision.

python benchmarks/streaming/latency.py [TICKS_A_SECOND ...]
"""

import asyncio
import json
import sys
import time
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from aiokafka import AIOKafkaConsumer
from bench import Bench
from workload import START_S, Sender, Workload

from tercet.streams.broker import LocalBroker
from tercet.streams.registry import publish

_LATENESS_S = 2
_USUAL_TICKS_A_SECOND = 283_000
_SEND_EVERY_S = 0.005


async def live_latencies_ms(bench: Bench, ticks_a_second: float, duration_s: float) -> np.ndarray:
    """Sends live ticks, and returns each decision's latency. A worker must be running.

    The ticks continue the backlog, so that every series has full windows.
    """
    workload = bench.workload
    broker = bench.kafka.broker
    sender = Sender(workload, broker, bench.topics.ticks)
    sent_at = {}
    arrivals = []
    consumer = AIOKafkaConsumer(bench.topics.decisions, bootstrap_servers=broker, isolation_level="read_committed")

    async def listen() -> None:
        while True:
            batches = await consumer.getmany(timeout_ms=100)
            arrivals.append((time.monotonic(), [record.value for batch in batches.values() for record in batch]))

    async with sender.producer, consumer:
        await consumer.seek_to_end()
        listening = asyncio.create_task(listen())
        began = time.monotonic()
        first = sent = workload.first_second + workload.seconds
        while (elapsed_s := time.monotonic() - began) < duration_s:
            due = first + int(elapsed_s * ticks_a_second / workload.series)
            if due > sent:
                sent_at |= dict.fromkeys(range(sent, due), time.monotonic())
                await sender.send(sent, due)
            sent = due
            await asyncio.sleep(_SEND_EVERY_S)
        bench.workload = replace(workload, seconds=sent - workload.first_second)
        await asyncio.sleep(3)  # for the stragglers, which are what a 99th percentile is about
        listening.cancel()

    def closing_second(decision: bytes) -> int:
        return int(datetime.fromisoformat(json.loads(decision)["time"]).timestamp()) - START_S + _LATENESS_S

    return np.array([1000 * (at - sent_at[closing_second(text)]) for at, texts in arrivals for text in texts])


def main(rates: list[float]) -> None:
    """Measures each rate on one worker, after a run that lets the broker's JVM warm up."""
    workload = Workload(seconds=21_000, backlog_stride=60)
    print("| ticks a second | decisions | median, ms | 99th percentile | worst |\n|--:|--:|--:|--:|--:|")
    with TemporaryDirectory() as scratch, LocalBroker(Path(scratch, "broker")) as broker:
        library = workload.mine(Path(scratch))
        with Bench(broker, Path(scratch), workload) as bench:
            publish(bench.kafka, library)
            with bench.worker():
                while bench.cluster.lag():
                    time.sleep(0.1)
                asyncio.run(live_latencies_ms(bench, _USUAL_TICKS_A_SECOND, duration_s=30))
                for rate in rates:
                    latencies = asyncio.run(live_latencies_ms(bench, rate, duration_s=60))
                    median, p99, worst = np.percentile(latencies, [50, 99, 100])
                    print(f"| {rate:,.0f} | {len(latencies):,} | {median:.0f} | {p99:.0f} | {worst:.0f} |", flush=True)


if __name__ == "__main__":
    main([float(rate) for rate in sys.argv[1:]] or [_USUAL_TICKS_A_SECOND])
