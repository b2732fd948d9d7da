"""Runs the commands of docs/procedures.md as they are written, while a producer writes ticks."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Event

from streams.rig import PATIENCE_S
from streams.scenario import assert_same, by_series, replayed

from tercet.schemas.time import END_OF_DATA_US, iso, to_us
from tercet.streams.kafka.produce import home_partition, topic_writer

PAGE = Path(__file__).parents[2] / "docs" / "procedures.md"
_PACE_S = 0.1


class Procedure:
    """One `## ` section of the page. Each of its `sh` blocks is a step. Used as a context, it must run them all."""

    def __init__(self, title, app):
        (section,) = re.findall(rf"^## {re.escape(title)}\n(.*?)(?=^## |\Z)", PAGE.read_text(), re.M | re.S)
        self.steps = re.findall(r"^ *```sh\n(.*?)^ *```", section, re.M | re.S)
        self.environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "TERCET_BROKER": app.kafka.broker,
            "TERCET_APP": app.kafka.app,
        }
        self._app = app

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        assert error or not self.steps, f"these steps were not run: {self.steps}"

    def step(self, **variables):
        """Runs the next block in bash, in the app's folder, and returns all that it printed. `variables` stay set."""
        self.environment |= {name: str(value) for name, value in variables.items()}
        script = self.steps.pop(0)
        shell = subprocess.run(
            ["bash", "-eu", "-o", "pipefail", "-c", script],
            cwd=self._app.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE_S,
        )
        assert shell.returncode == 0, f"{script}\n{shell.stdout}\n{self._app.logs()}"
        return shell.stdout


class Producer:
    """Writes a frame's ticks in order of time, a round for each time. Set `app` to point it at another."""

    def __init__(self, app, frame):
        self.app = app
        self.sent = 0
        """How many rounds have been written."""
        self._rounds = [
            [_message(row) for row in ticks.iter_rows(named=True)]
            for ticks in frame.sort("time", maintain_order=True).partition_by("time")
        ]

    def send(self, until):
        """Writes all rounds before this one at once."""
        self._write([message for messages in self._rounds[self.sent : until] for message in messages])
        self.sent = max(self.sent, until)

    @contextmanager
    def running(self, until):
        """Writes ten rounds a second during the block, and then the rest of those before `until`."""
        stop = Event()

        def write_slowly():
            with topic_writer(self.app.kafka, self.app.topics.ticks) as write:
                while self.sent < until and not stop.wait(_PACE_S):
                    write(self._by_partition(self._rounds[self.sent]))
                    self.sent += 1

        with ThreadPoolExecutor(1) as thread:
            writing = thread.submit(write_slowly)
            try:
                yield
            finally:
                stop.set()
            writing.result()
        self.send(until)

    def finish(self, series):
        """Writes the remaining rounds, closes the last bars of these series, and waits for the workers."""
        self.send(len(self._rounds))
        heartbeat = json.dumps({"time": iso(END_OF_DATA_US), "heartbeat": True}).encode()
        self._write([(name.encode(), heartbeat) for name in series])
        self.app.catch_up()

    def _write(self, messages):
        with topic_writer(self.app.kafka, self.app.topics.ticks) as write:
            write(self._by_partition(messages))

    def _by_partition(self, messages):
        by_partition = {}
        for key, value in messages:
            by_partition.setdefault(home_partition(key, self.app.partitions), []).append((key, value, ()))
        return by_partition


def _message(row):
    values = {name: value for name, value in row.items() if name not in ("series", "time") and value is not None}
    return row["series"].encode(), json.dumps({"time": iso(to_us(row["time"])), **values}).encode()


def assert_like_replay(apps, frame, library, since="", edit=lambda record: record, name=None, until="9"):
    """Asserts that the decisions and outcomes of the apps, one after the other, are those of a replay of the frame.

    Only the frame's series count, and only records from the time `since` up to `until`. `edit` is applied to the
    records of both sides. `name` is the app's name in the replay, by default that of the first.
    """
    series = set(frame["series"])

    def compared(records):
        return by_series(edit(each) for each in records if each["series"] in series and since <= each["time"] < until)

    decisions, outcomes = replayed(frame, library, name or apps[0].kafka.app)
    assert compared(outcomes), "the replay makes no calls"
    for topic, expected in ("decisions", decisions), ("outcomes", outcomes):
        assert_same(topic, compared(record for app in apps for record in app.read(topic)), compared(expected))
