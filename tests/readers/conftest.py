"""Fixtures that run the reader as users do, through `tercet bars`."""

import csv
import io
from typing import NamedTuple

import pytest

from tercet.cli.main import main


class CommandResult(NamedTuple):
    """The exit status and the output of one command."""

    status: int
    out: str
    err: str

    @property
    def rows(self):
        """The CSV that a successful command printed."""
        assert self.status == 0, self.err
        return list(csv.DictReader(io.StringIO(self.out)))

    @property
    def closes(self):
        """The time and the close of each printed bar."""
        return [(row["time"], float(row["close"])) for row in self.rows]

    @property
    def error(self):
        """The last line of a failed command's message."""
        assert (self.status, self.out) == (1, "")
        return self.err.splitlines()[-1]


@pytest.fixture
def tercet(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        status = main(list(map(str, words)))
        return CommandResult(status, *capsys.readouterr())

    return run


@pytest.fixture
def bars(tercet, tmp_path):
    """Runs `tercet bars` on a file with this content."""

    def run(content, *flags, step="1ms"):
        (tmp_path / "export").write_bytes(content.encode() if isinstance(content, str) else content)
        return tercet("bars", "export", "--step", step, *flags)

    return run


@pytest.fixture
def small_chunks(monkeypatch):
    """Makes a file of a few dozen rows take the paths that a large one does."""
    monkeypatch.setattr("tercet.readers.sources.BLOCK_CHARACTERS", 200)
    monkeypatch.setattr("tercet.readers.tables.CHUNK_ROWS", 10)
    monkeypatch.setattr("tercet.readers.ticks.SLICE_TICKS", 32)
    monkeypatch.setattr("tercet.readers.ticks._INDEX_STRIDE", 4)
