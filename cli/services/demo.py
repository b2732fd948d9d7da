"""The demo: the same commands that a user would type, in a temporary folder."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from itertools import islice
from pathlib import Path

import psutil

from ...models.decisions.monitor import Scorecard
from ...schemas.errors import TercetError
from ...schemas.settings import Kafka
from ...streams.broker import KAFKA_VERSION, LocalBroker, find_java, free_port
from ...streams.kafka.admin import connect
from ...streams.tail import follow
from ..ranks import find_mpiexec

_HISTORY = "i94.csv.gz"
_LIBRARY = "i94.tercet"
_LIVE_FROM = "2018-01-01"
_SPEED = 6_000_000  # the 33 months pass in 15 s
_SHOW_EVERY = 151
_PATIENCE_S = 240  # for the worker to compile and decide, many times over
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run_demo() -> None:
    find_java()
    with tempfile.TemporaryDirectory(prefix="tercet-demo-") as name, _ending_all_children():
        folder = Path(name)
        shutil.copy(str(files("tercet.cli") / "data" / _HISTORY), folder)
        _say("Hourly traffic on Interstate 94 (Minnesota DOT, by way of J. Hogue and UCI, CC BY 4.0).")
        _say("Will there be more or less of it in two hours?\n")

        _say(f"1. Starting Apache Kafka {KAFKA_VERSION}. The first run downloads it.")
        if not os.access(os.path.expanduser("~"), os.W_OK):  # noqa: PTH111 (Path.home raises if there is none)
            for variable in ("JGO_CACHE_DIR", "M2_REPO"):  # where the download is kept
                os.environ.setdefault(variable, str(folder / variable))
        broker = LocalBroker(folder / "broker")
        broker.start()
        commands = _Commands(folder, broker.address)
        mine = f"mine {_HISTORY} --name i94 --layers 12h,2h,1h --until {_LIVE_FROM} --out {_LIBRARY}"
        if find_mpiexec():
            _say("2. Mining 2016 and 2017 on two MPI ranks.")
            commands.finish(f"{mine} --ranks 2")
        else:
            _say("2. Mining 2016 and 2017 on one process, as there is no MPI. `pip install mpich` brings one.")
            commands.finish(mine)
        broker.wait_until_ready()
        _say("3. Publishing the library, starting a worker, and feeding it the ticks. It may decide on 2018 only.")
        commands.finish(f"library publish {_LIBRARY}")
        worker = commands.start(f"worker --metrics-port {free_port()}")
        feed = commands.start(f"feed {_HISTORY} --name i94 --speed {_SPEED}")
        _say(f"4. Decisions as they arrive (one in {_SHOW_EVERY} is shown).")
        card = _watch(Kafka(broker=broker.address), worker, feed)

    calls, stated, hit_rate = card.state
    print(f"\nCalls made         {calls:,.0f}")
    print(f"Stated confidence  {stated:.1%}")
    print(f"Actual hit rate    {hit_rate:.1%}")
    _say("\nTry your own data: tercet init FILE")


def _watch(kafka: Kafka, worker: subprocess.Popen, feed: subprocess.Popen) -> Scorecard:
    deadline = time.monotonic() + _PATIENCE_S
    with connect(kafka) as cluster:

        def all_is_decided() -> bool:
            if worker.poll() is not None or feed.poll():
                raise TercetError("the worker or the feed failed: its message is above")
            if time.monotonic() > deadline:
                raise TercetError(f"the worker has not finished in {_PATIENCE_S} s: see its messages above")
            return feed.poll() == 0 and cluster.lag() == 0

        for decision in islice(follow(kafka, "decisions", until=all_is_decided), 0, None, _SHOW_EVERY):
            grounds = f"theme {decision['evidence']['theme']}" if decision["kind"] == "theme" else "joint decision"
            print(
                f"   {decision['time'][:16].replace('T', ' ')}  {decision['reference']:6,.0f} vehicles, going "
                f"{decision['outcome']:4} {decision['confidence']:6.1%}  {grounds}",
                flush=True,
            )
    card = Scorecard()
    for outcome in follow(kafka, "outcomes", until=lambda: True):
        if not outcome["void"]:
            card.add(outcome["confidence"], outcome["hit"])
    return card


class _Commands:
    def __init__(self, folder: Path, broker: str) -> None:
        ours = {name: value for name, value in os.environ.items() if not name.startswith("TERCET_")}
        self._folder = folder
        self._environment = ours | {"TERCET_BROKER": broker}

    def start(self, words: str) -> subprocess.Popen:
        _say(f"   $ tercet {words}")
        return subprocess.Popen(
            [sys.executable, "-m", "tercet.cli", *words.split()],
            cwd=self._folder,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C reaches the demo alone, which then ends them quietly
        )

    def finish(self, words: str) -> None:
        if self.start(words).wait():
            raise TercetError("the demo cannot go on")


@contextmanager
def _ending_all_children() -> Iterator[None]:
    """Their data is thrown away, so they are not given time to save it."""
    before = {number: signal.signal(number, signal.default_int_handler) for number in _STOP_SIGNALS}
    try:
        yield
    finally:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        found: list[psutil.Process] = []
        # Frozen first, so that mpiexec cannot start a rank between our looking and our killing.
        while new := [child for child in psutil.Process().children(recursive=True) if child not in found]:
            found += new
            for child in new:
                with suppress(psutil.NoSuchProcess):
                    child.suspend()
        for child in found:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        psutil.wait_procs(found, timeout=5)
        for number, handler in before.items():
            signal.signal(number, handler)


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
