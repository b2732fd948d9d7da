"""The CPU time of five questions against that of one: in mining, and in a real worker.

python benchmarks/streaming/questions.py

Each B bar has only two ticks, so that the decisions are nearly all of a worker's work. That is the worst case.
"""

import tempfile
import time
from collections import Counter
from pathlib import Path

from bench import Bench
from threadpoolctl import threadpool_limits
from workload import Workload

from tercet.miner import mine
from tercet.streams.broker import LocalBroker
from tercet.streams.tail import follow

WORKLOAD = Workload(series=8, seconds=3000, layers="8s,2s,1s")  # the mined series, which every library serves
MINED_BARS = 800
QUESTIONS = {
    "soon": {"outcome": "direction", "horizon": 1},
    "later": {"outcome": "direction", "horizon": 4},
    "size": {"outcome": "bands:-5%,5%", "horizon": 2},
    "high": {"outcome": "above:108", "horizon": 3},
    "low": {"outcome": "below:92", "horizon": 3},
}
ONE = "high"  # of middling horizon


def timed_mining(history, names):
    began = time.process_time()
    libraries = mine(history, layers=WORKLOAD.layers, questions={name: QUESTIONS[name] for name in names})
    return list(libraries.values()), time.process_time() - began


def timed_worker(bench, libraries):
    """Returns the worker's CPU time for each B close, in microseconds, and the calls of each question."""
    cost = bench.tercet(*libraries)
    calls = Counter(record["question"] for record in follow(bench.kafka, until=lambda: True))
    closes = WORKLOAD.ticks / WORKLOAD.layout.layers.step.seconds
    assert all(calls[each.question.name] > closes / 2 for each in libraries), f"silence costs nothing: {calls}"
    return cost.cpu_us * WORKLOAD.layout.layers.step.seconds, calls


def main():
    history = WORKLOAD.history(MINED_BARS)
    mine(history[:3000], layers=WORKLOAD.layers)  # loads the kernels
    with threadpool_limits(1):
        one, one_mining_s = timed_mining(history, [ONE])
        five, five_mining_s = timed_mining(history, QUESTIONS)
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalBroker(Path(folder) / "broker") as broker,
        Bench(broker, Path(folder), WORKLOAD) as bench,
    ):
        one_us, one_calls = timed_worker(bench, one)
        five_us, five_calls = timed_worker(bench, five)
    print("| | one question | five | ratio |\n|---|--:|--:|--:|")
    print(f"| mining, CPU s | {one_mining_s:.1f} | {five_mining_s:.1f} | {five_mining_s / one_mining_s:.2f} |")
    print(f"| worker, CPU µs a close | {one_us:.0f} | {five_us:.0f} | {five_us / one_us:.2f} |")
    print(f"| calls | {one_calls.total():,} | {five_calls.total():,} | {five_calls.total() / one_calls.total():.2f} |")


if __name__ == "__main__":
    main()
