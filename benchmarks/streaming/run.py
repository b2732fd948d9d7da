"""Measures the worker beside Kafka Streams and Quix Streams, on a broker of its own.

python benchmarks/streaming/run.py [CASE ...]
"""

import asyncio
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from bench import Bench, Cost
from latency import live_latencies_ms
from workload import Workload

from tercet.schemas.library import Library
from tercet.streams.broker import LocalBroker

USUAL = Workload(seconds=16_000)
CASES = {
    # The windows fill after 19,200 seconds, so the measured half is past its warm-up.
    "main": Workload(seconds=42_000),
    "10-series": Workload(series=10, seconds=1_600_000),
    "10000-series": Workload(series=10_000, seconds=2400),
    "100000-series": Workload(series=100_000, seconds=360, first_second=300),  # a B bar closes in the measured half
    "five-channels": replace(USUAL, covariates=4),
    "epoch-times": replace(USUAL, epoch_times=True),
    "17-digits": replace(USUAL, full_precision=True),
    "arrays": replace(USUAL, ticks_a_message=20),
    "crc32": replace(USUAL, crc32=True),
    "every-second-tick": Workload(seconds=600, layers="4s,2s,1s"),
    "steady": Workload(series=10_000, seconds=600),
}
WITH_KAFKA_STREAMS = ("10-series", "100000-series")
WITH_A_LIBRARY = ("main", "10-series", "10000-series", "100000-series", "every-second-tick", "steady")


def show(case: str, contender: str, cost: Cost) -> Cost:
    """Prints a row of the table, and returns the cost."""
    figures = f"{cost.cpu_us:.2f} | {cost.ticks_a_second:,.0f} | {cost.peak_mb:,.0f} | {cost.growth_mb:+,.0f}"
    print(f"| {case} | {contender} | {figures} |", flush=True)
    return cost


def run_main(bench: Bench, library: Library) -> list[str]:
    """Measures every contender, and then latency and restoring. Returns the notes to print after the table."""
    streams = show("main", "Kafka Streams, bars", bench.kafka_streams())
    quix = show("main", "Quix Streams, bars", bench.quix())
    bars = show("main", "Tercet, bars", bench.tercet())
    show("main", "Tercet, whole job, 2 workers", bench.tercet(library, workers=2))
    whole = show("main", "Tercet, whole job", bench.tercet(library))
    notes = [
        f"Bars: {streams.cpu_us / bars.cpu_us:.1f} times Kafka Streams.",
        f"Whole job: {streams.cpu_us / whole.cpu_us:.1f} times Kafka Streams building bars alone.",
        f"Whole job: {quix.cpu_us / whole.cpu_us:.0f} times Quix Streams building bars alone.",
        restore_note("main", bench),
    ]
    rate = whole.ticks_a_second / 10
    with bench.worker() as (process, _):
        latencies = asyncio.run(live_latencies_ms(bench, rate, duration_s=60))
        resident_mb = process.memory_info().rss / 1e6
    median, p99, worst = np.percentile(latencies, [50, 99, 100])
    notes.append(
        f"Latency at {rate:,.0f} ticks a second, over {len(latencies):,} decisions: "
        f"median {median:.0f} ms, p99 {p99:.0f} ms, worst {worst:.0f} ms. Resident at the end: {resident_mb:.0f} MB."
    )
    return [*notes, restore_note("main, after the live run", bench)]


def run_steady(bench: Bench, library: Library, minutes: int = 8, ticks_a_second: int = 100_000) -> list[str]:
    """Shows whether memory and the time to restore grow with uptime."""
    show("steady", "Tercet, with a library", bench.tercet(library))
    before = restore_note("steady, before the live run", bench)
    resident_mb = []
    with bench.worker() as (process, _):
        for _ in range(minutes):
            asyncio.run(live_latencies_ms(bench, ticks_a_second, duration_s=60))
            resident_mb.append(round(process.memory_info().rss / 1e6))
    memory = f"Resident MB after each minute at {ticks_a_second:,} ticks a second: {resident_mb}."
    return [before, memory, restore_note("steady, after it", bench)]


def restore_note(case: str, bench: Bench) -> str:
    return "A wiped worker ({}) is ready in {:.1f} s, of which {:.1f} s restoring.".format(case, *bench.restore())


def main(cases: list[str]) -> None:
    print("| case | contender | µs of CPU a tick | ticks a second | peak MB | MB gained |\n|---|---|--:|--:|--:|--:|")
    notes = []
    libraries = {}
    with TemporaryDirectory() as scratch, LocalBroker(Path(scratch, "broker")) as broker, ExitStack() as stack:
        stack.callback(lambda: print("", *notes, sep="\n"))  # also if a later case fails
        for case in cases:
            workload = CASES[case]
            if case in WITH_A_LIBRARY and workload.layers not in libraries:
                libraries[workload.layers] = workload.mine(Path(scratch))
            library = libraries[workload.layers] if case in WITH_A_LIBRARY else None
            with Bench(broker, Path(scratch), workload) as bench:
                if special := {"main": run_main, "steady": run_steady}.get(case):
                    notes += special(bench, library)
                    continue
                if case in WITH_KAFKA_STREAMS:
                    show(case, "Kafka Streams, bars", bench.kafka_streams())
                cost = bench.tercet(library) if library else bench.tercet()
                show(case, "Tercet, with a library" if library else "Tercet, bars", cost)
                if workload.series > USUAL.series:
                    notes.append(restore_note(case, bench))


if __name__ == "__main__":
    main(sys.argv[1:] or list(CASES))
