"""How soon `tercet ui` is usable on a large app, how long each view takes in Chromium, and the server's memory.

The argument is the number of series, by default 10,000. Each has 1,000 stored bars, and 100 stored calls with their
outcomes, which are copies of one series' own. A real worker then makes the state and the latest decisions.
"""

import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import ProxyHandler, build_opener

import msgspec
import numpy as np
import polars as pl
import psutil
from playwright.sync_api import Page, sync_playwright

from tercet.miner import mine, stream_replay
from tercet.models.bars import Bars
from tercet.schemas.library import Library
from tercet.schemas.settings import Kafka
from tercet.schemas.time import MINUTE_US, iso
from tercet.streams.bars_topic import encode_bars
from tercet.streams.broker import LocalBroker, free_port
from tercet.streams.kafka.admin import connect
from tercet.streams.kafka.produce import home_partition, produce
from tercet.streams.registry import announce_backfill, publish

TERCET = [sys.executable, "-m", "tercet.cli"]
BARS = 1000
CALLS = 100
LIVE_TICKS = 6
PARTITIONS = 4
START_US = (time.time_ns() // 1000 // (8 * MINUTE_US) * 8 - 3 * BARS) * MINUTE_US


def wave(minutes: np.ndarray, series: np.ndarray | int) -> np.ndarray:
    noise = np.random.default_rng(abs(int(minutes[0]))).normal(size=np.broadcast(minutes, series).shape)
    return (100 + 10 * np.sin(minutes / 4 + series) + 2 * noise).round(3)


def frame(minutes: np.ndarray) -> pl.DataFrame:
    times = pl.Series(START_US + minutes * MINUTE_US).cast(pl.Datetime("us", "UTC"))
    return pl.DataFrame({"time": times, "series": "sensor-0", "value": wave(minutes, 0)})


class App:
    """Fills an app's topics."""

    def __init__(self, kafka: Kafka, library: Library, series: int) -> None:
        self.kafka = kafka
        self.library = library
        self.names = [f"sensor-{number}" for number in range(series)]
        self.keys = [name.encode() for name in self.names]
        self.partitions = [home_partition(key, PARTITIONS) for key in self.keys]

    def write(self, kind: str, rounds: Iterator[list[bytes]]) -> None:
        """Each round has a record for every series, as workers write them."""
        messages = (message for lines in rounds for message in zip(self.partitions, self.keys, lines, strict=True))
        produce(self.kafka, f"{self.kafka.app}.{kind}", messages)

    def bars(self, minutes: range) -> Iterator[list[bytes]]:
        series = np.arange(len(self.names))
        for minute in minutes:
            starts_us = np.full(len(series), START_US + minute * MINUTE_US)
            values = wave(np.array([minute]), series)[:, None] + [0, 0, -0.5, 1, -1, 0.5]
            values[:, 0] = 2
            yield encode_bars(Bars(series, starts_us, starts_us + MINUTE_US, values), self.names, self.library.layout)

    def copies(self, kind: str) -> Iterator[list[bytes]]:
        records: list[dict] = []
        stream_replay(frame(np.arange(BARS)), self.library, records.extend, topic=kind)
        for line in map(msgspec.json.encode, records[-CALLS:]):
            yield [line.replace(self.keys[0], key, 1) for key in self.keys]

    def ticks(self) -> Iterator[list[bytes]]:
        for minute in range(BARS, BARS + LIVE_TICKS):
            values = wave(np.array([minute]), np.arange(len(self.names))).tolist()
            yield [msgspec.json.encode({"time": iso(START_US + minute * MINUTE_US), "value": each}) for each in values]

    def fill(self, folder: str) -> None:
        with connect(self.kafka) as cluster:
            cluster.ensure_topics()
            publish(self.kafka, self.library)
            self.write("bars", self.bars(range(BARS)))
            for kind in ("decisions", "outcomes"):
                self.write(kind, self.copies(kind))
            announce_backfill(self.kafka)
            self.write("ticks", self.ticks())
            with running(f"worker --broker {self.kafka.broker} --data-dir {folder}/worker") as worker:
                while cluster.lag():
                    assert worker.poll() is None, "the worker has failed"
                    time.sleep(1)


@contextmanager
def running(words: str) -> Iterator[psutil.Popen]:
    process = psutil.Popen([*TERCET, *words.split()], stderr=subprocess.DEVNULL)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


class Server:
    """Times what the running `tercet ui` does."""

    def __init__(self, process: psutil.Popen, port: int) -> None:
        self.process = process
        self.address = f"http://127.0.0.1:{port}/"
        self.started = time.monotonic()

    def cpu_s(self) -> float:
        return sum(self.process.cpu_times()[:2])

    def report(self, what: str, began: float, cpu_before_s: float = 0) -> None:
        peak_kb = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[0]
        wall_s = time.monotonic() - began
        print(f"| {what} | {wall_s:.2f} | {self.cpu_s() - cpu_before_s:.2f} | {int(peak_kb) // 1024} |", flush=True)

    def time(self, what: str, action: Callable[[], object]) -> None:
        began = time.monotonic()
        cpu_before_s = self.cpu_s()
        action()
        self.report(what, began, cpu_before_s)

    def wait_for(self, view: str, pattern: str, interval_s: float) -> None:
        while True:
            try:
                with build_opener(ProxyHandler({})).open(self.address + view) as response:
                    if re.search(pattern, response.read().decode()):
                        return
            except OSError:
                assert self.process.poll() is None, "the server has failed"
            time.sleep(interval_s)


def time_views(server: Server, page: Page, name: str, when: str, bars: int = BARS) -> None:
    def visit(view: str, *selectors: str) -> Callable[[], object]:
        return lambda: [page.goto(server.address + view), *map(page.wait_for_selector, selectors)]

    series = f"series?name={name}"
    like = f"{iso(START_US + (bars - 40) * MINUTE_US)}..{iso(START_US + (bars - 10) * MINUTE_US)}"
    server.time(f"overview, {when}", visit("", ".sparkline polyline"))
    server.time(f"search of names, {when}", visit("?q=r-77", ".sparkline polyline"))
    server.time(f"series' chart, {when}", visit(series, "#chart canvas"))
    server.time(f"then its explanation, {when}", lambda: page.wait_for_selector("#panel figure"))
    server.time(f"question, {when}", visit("question", "#bands"))
    server.time(f"first matches of a stretch, {when}", visit(f"{series}&like={like}", "#chart canvas", ".matches"))


def measure(app: App, page: Page) -> None:
    port = free_port()
    with running(f"ui --broker {app.kafka.broker} --port {port}") as process:
        server = Server(process, port)
        server.wait_for("?q=nothing", "Open alarms", 0.2)
        server.report("from the start to the app's status and alarms", server.started)
        server.wait_for("", r'points="[^" ]+ ', 0.2)
        server.report("from the start to the first sparklines", server.started)
        time_views(server, page, app.names[1], "while reading")
        page.goto("about:blank")
        server.wait_for("?q=nothing", r"(?s)● live.*Open alarms", 0.5)
        server.report("from the start to all history read", server.started)

        time_views(server, page, app.names[2], "after that")
        server.time("matches in all series", lambda: page.wait_for_selector("#panel:not(:has([data-more]))"))
        page.goto(f"{server.address}series?name={app.names[3]}")

        def stream() -> None:
            with ThreadPoolExecutor() as thread:  # this one runs Playwright's event loop
                thread.submit(app.write, "bars", app.bars(range(BARS + LIVE_TICKS, 3 * BARS))).result()
            end_s = (START_US + 3 * BARS * MINUTE_US) // 1_000_000
            for name in app.names[-8:]:
                server.wait_for(f"chart?name={name}", f'"last":{end_s}', 1)

        server.time("twice as many more bars, live, with a page open", stream)
        time_views(server, page, app.names[4], "after those", 3 * BARS)
        print("The cache is full." if "longer than this site keeps" in page.content() else "The cache has room.")


def main() -> None:
    series = int(sys.argv[1]) if sys.argv[1:] else 10_000
    library = mine(frame(np.arange(-4000, 0)), layers="8m,4m,1m", episodes=256)
    with TemporaryDirectory() as folder, LocalBroker(Path(folder, "broker")) as broker:
        app = App(Kafka(broker=broker.address, partitions=PARTITIONS), library, series)
        app.fill(folder)
        print(f"{series:,} series, {series * BARS:,} bars, {series * CALLS:,} calls")
        print("| | wall s | server's CPU s | peak MB |\n|---|--:|--:|--:|")
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.set_default_timeout(0)
            measure(app, page)
        broker.stop(grace_s=0)


if __name__ == "__main__":
    main()
