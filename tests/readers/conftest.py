import csv
import io
from typing import NamedTuple

import pytest

from tercet.cli.main import main


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def rows(self):
        assert self.status == 0, self.err
        return list(csv.DictReader(io.StringIO(self.out)))

    @property
    def closes(self):
        return [(row["time"], float(row["close"])) for row in self.rows]

    @property
    def refusal(self):
        assert (self.status, self.out) == (1, "")
        return self.err.splitlines()[-1]


@pytest.fixture
def tercet(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        status = main(list(map(str, words)))
        return Ran(status, *capsys.readouterr())

    return run


@pytest.fixture
def bars(tercet, tmp_path):
    """The bars of a file with this content."""

    def run(content, *flags, step="1ms"):
        (tmp_path / "export").write_bytes(content.encode() if isinstance(content, str) else content)
        return tercet("bars", "export", "--step", step, *flags)

    return run


@pytest.fixture
def small_chunks(monkeypatch):
    """A file of a few dozen rows is then read as a large one is."""
    monkeypatch.setattr("tercet.readers.sources.BLOCK_CHARACTERS", 200)
    monkeypatch.setattr("tercet.readers.tables.CHUNK_ROWS", 10)
    monkeypatch.setattr("tercet.readers.ticks.SLICE_TICKS", 32)
    monkeypatch.setattr("tercet.readers.ticks._INDEX_STRIDE", 4)
