"""The demo: runs the commands that a user would type, in a temporary folder, and scores the decisions."""

import gzip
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
from typing import NoReturn

import psutil

from ...models.decisions.monitor import Scorecard
from ...schemas.errors import TercetError
from ...schemas.settings import Kafka
from ...streams.broker import KAFKA_VERSION, LocalBroker, find_java, free_port
from ...streams.kafka.admin import connect
from ...streams.tail import follow
from ..console import print_note
from ..ranks import find_mpiexec

_HISTORY_FILE = "i94.csv.gz"
_LIBRARY_FILE = "i94.tercet"
_MINE_UNTIL = "2018-01-01"
_FEED_SPEED = 6_000_000  # the 33 months pass in 15 s
_SITE_LIVE_FROM = "2018-03-01"
_SITE_FEED_SPEED = 3600  # a B bar every two seconds
_SHOW_EVERY = 151
_WORKER_TIMEOUT_S = 240  # many times what it needs to compile and decide
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class _CommandRunner:
    """Runs `tercet` commands as child processes, with the demo's broker and none of the user's settings."""

    def __init__(self, folder: Path, broker: str) -> None:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("TERCET_")}
        self._folder = folder
        self._environment = inherited | {"TERCET_BROKER": broker}

    def start(self, command: str) -> subprocess.Popen:
        """Shows a command, and starts it in the background."""
        print_note(f"   $ tercet {command}")
        return subprocess.Popen(
            [sys.executable, "-m", "tercet.cli", *command.split()],
            cwd=self._folder,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C reaches the demo alone, which then ends them quietly
        )

    def run(self, command: str) -> None:
        """Shows a command, and runs it to its end."""
        if self.start(command).wait():
            raise TercetError("the demo cannot go on")


def run_demo(with_site: bool = False) -> None:
    """Mines traffic counts, streams them through a local Kafka and a worker, and prints how the calls did.

    `with_site`, it streams them slowly and serves `tercet ui`, until it is interrupted.
    """
    find_java()
    with tempfile.TemporaryDirectory(prefix="tercet-demo-") as folder_name, _killing_children_on_exit():
        folder = Path(folder_name)
        shutil.copy(str(files("tercet.cli") / "data" / _HISTORY_FILE), folder)
        print_note("Hourly traffic on Interstate 94 (Minnesota DOT, by way of J. Hogue and UCI, CC BY 4.0).")
        print_note("Will there be more or less of it in two hours?\n")

        print_note(f"1. Starting Apache Kafka {KAFKA_VERSION}. The first run downloads it.")
        broker = _start_broker(folder)
        commands = _CommandRunner(folder, broker.address)

        mine = f"mine {_HISTORY_FILE} --name i94 --layers 12h,2h,1h --until {_MINE_UNTIL} --out {_LIBRARY_FILE}"
        if find_mpiexec():
            print_note("2. Mining 2016 and 2017 on two MPI ranks.")
            commands.run(f"{mine} --ranks 2")
        else:
            print_note("2. Mining 2016 and 2017 on one process, as there is no MPI. `pip install mpich` brings one.")
            commands.run(mine)
        broker.wait_until_ready()

        print_note(
            "3. Publishing the library, starting a worker, and feeding it the ticks. It may decide on 2018 only."
        )
        commands.run(f"library publish {_LIBRARY_FILE}")
        if with_site:
            _stream_to_site(commands, folder)
        worker = commands.start(f"worker --metrics-port {free_port()}")
        feed = commands.start(f"feed {_HISTORY_FILE} --name i94 --speed {_FEED_SPEED}")

        print_note(f"4. Decisions as they arrive (one in {_SHOW_EVERY} is shown).")
        kafka = Kafka(broker=broker.address)
        _show_decisions(kafka, worker, feed)
        calls, stated, hit_rate = _score_outcomes(kafka).state

    print(f"\nCalls made         {calls:,.0f}")
    print(f"Stated confidence  {stated:.1%}")
    print(f"Actual hit rate    {hit_rate:.1%}")
    print_note("\nTry your own data: tercet init FILE")


def _stream_to_site(commands: _CommandRunner, folder: Path) -> NoReturn:
    """Feeds the earlier ticks at once, so that the site has a record to show, and then the others one by one."""
    header, *rows = gzip.decompress((folder / _HISTORY_FILE).read_bytes()).decode().splitlines(keepends=True)
    (folder / "earlier.csv").write_text("".join([header, *(row for row in rows if row < _SITE_LIVE_FROM)]))
    (folder / "later.csv").write_text("".join([header, *(row for row in rows if row >= _SITE_LIVE_FROM)]))
    port = free_port()
    worker = commands.start("worker")
    site = commands.start(f"ui --port {port}")
    commands.run("feed earlier.csv --name i94 --keep-open")
    feed = commands.start(f"feed later.csv --name i94 --speed {_SITE_FEED_SPEED}")
    print_note(f"4. An hour passes each second. Open http://127.0.0.1:{port}/series?name=i94 to see the decisions.")
    while worker.poll() is None and site.poll() is None and not feed.poll():
        time.sleep(1)
    raise TercetError("the worker, the site or the feed failed: its message is above")


def _start_broker(folder: Path) -> LocalBroker:
    """Starts a broker without waiting for it. If the home folder is read-only, the download goes in `folder`."""
    if not os.access(os.path.expanduser("~"), os.W_OK):  # noqa: PTH111 (Path.home raises if there is none)
        for variable in ("JGO_CACHE_DIR", "M2_REPO"):
            os.environ.setdefault(variable, str(folder / variable))
    broker = LocalBroker(folder / "broker")
    broker.start()
    return broker


def _show_decisions(kafka: Kafka, worker: subprocess.Popen, feed: subprocess.Popen) -> None:
    """Prints some of the decisions, until the feed has ended and the worker has caught up."""
    deadline = time.monotonic() + _WORKER_TIMEOUT_S
    with connect(kafka) as cluster:

        def is_finished() -> bool:
            if worker.poll() is not None or feed.poll():
                raise TercetError("the worker or the feed failed: its message is above")
            if time.monotonic() > deadline:
                raise TercetError(f"the worker has not finished in {_WORKER_TIMEOUT_S} s: see its messages above")
            return feed.poll() == 0 and cluster.lag() == 0

        for decision in islice(follow(kafka, "decisions", until=is_finished), 0, None, _SHOW_EVERY):
            minute = decision["time"][: len("2000-01-01T00:00")].replace("T", " ")
            basis = f"theme {decision['evidence']['theme']}" if decision["kind"] == "theme" else "joint decision"
            print(
                f"   {minute}  {decision['reference']:6,.0f} vehicles, going "
                f"{decision['outcome']:4} {decision['confidence']:6.1%}  {basis}",
                flush=True,
            )


def _score_outcomes(kafka: Kafka) -> Scorecard:
    scorecard = Scorecard()
    for outcome in follow(kafka, "outcomes", until=lambda: True):
        if not outcome["void"]:
            scorecard.add(outcome["confidence"], outcome["hit"])
    return scorecard


@contextmanager
def _killing_children_on_exit() -> Iterator[None]:
    """Kills every descendant process when the block ends, also if a signal ends it."""
    old_handlers = {number: signal.signal(number, signal.default_int_handler) for number in _STOP_SIGNALS}
    try:
        yield
    finally:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        _kill_descendants()
        for number, handler in old_handlers.items():
            signal.signal(number, handler)


def _kill_descendants() -> None:
    """Kills them at once. Their data is thrown away, so they need no time to save it."""
    descendants: list[psutil.Process] = []
    # They are suspended first, so that mpiexec cannot start a rank between the listing and the killing.
    while new := [child for child in psutil.Process().children(recursive=True) if child not in descendants]:
        descendants += new
        for child in new:
            with suppress(psutil.NoSuchProcess):
                child.suspend()
    for child in descendants:
        with suppress(psutil.NoSuchProcess):
            child.kill()
    psutil.wait_procs(descendants, timeout=5)
