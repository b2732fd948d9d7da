"""Mining under a real mpiexec."""

import os
import pty
import subprocess
import sys

import pytest
import synthetic

from tercet.cli.ranks import find_mpiexec
from tercet.miner import mine

TERCET = [sys.executable, "-m", "tercet.cli"]
MINE = ["mine", "ticks.csv", "--layers", synthetic.LAYERS]


@pytest.fixture(autouse=True)
def ticks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    synthetic.waves(2, 900).write_csv("ticks.csv")


def run(*words, **variables):
    return subprocess.run(words, capture_output=True, text=True, timeout=200, env=os.environ | variables)


def messages(result):
    assert result.returncode != 0
    assert result.stdout == ""
    return [line for line in result.stderr.splitlines() if not line.startswith("[")]


def test_any_number_of_ranks_gives_the_same_bytes(tmp_path):
    alone = mine("ticks.csv", layers=synthetic.LAYERS)
    started = run(*TERCET, *MINE, "--ranks", "2", "--out", "two")
    launched = run(find_mpiexec(), "-n", "3", *TERCET, *MINE, "--out", "three")
    assert started.stdout == launched.stdout == f"{alone.id}\n"
    assert (tmp_path / "two").read_bytes() == (tmp_path / "three").read_bytes() == alone.to_bytes()
    assert "for 3 ranks" in launched.stderr
    assert launched.stderr.count("checking on data that chose nothing") == 1


@pytest.mark.parametrize(
    ("words", "cause"), [(["--value", "price"], "no column 'price'"), (["--layers", "1d,1h,1m"], "too little history")]
)
def test_a_mistake_is_reported_once(words, cause):
    (message,) = messages(run(*TERCET, *MINE, "--ranks", "2", *words))
    assert cause in message


def test_a_failure_on_one_rank_ends_them_all_with_one_message(tmp_path):
    script = """if True:
        import sys
        from tercet.cli.main import main
        from tercet.miner.team import launched_rank
        from tercet.models.fusion import network
        if launched_rank() == 1:
            network.train = lambda *_: bytearray(1 << 62)
        sys.exit(main())
    """
    (message,) = messages(run(find_mpiexec(), "-n", "2", sys.executable, "-c", script, *MINE))
    assert message == "tercet: rank 1 failed: MemoryError"
    assert not (tmp_path / "library.tercet").exists()


def test_no_mpi_is_one_message_and_one_process_needs_none():
    missing = {"MPI4PY_LIBMPI": "/nonexistent/libmpi.so"}
    (message,) = messages(run(*TERCET, *MINE, "--ranks", "2", **missing))
    assert "finds no MPI library" in message
    assert run(*TERCET, *MINE, "--rule", "unanimous", **missing).returncode == 0


def test_a_terminal_gets_a_progress_bar_through_mpiexec():
    reader, writer = pty.openpty()
    with subprocess.Popen([*TERCET, *MINE, "--ranks", "2", "--rule", "unanimous"], stderr=writer) as process:
        os.close(writer)
        shown = b""
        while b"Wrote" not in shown:
            shown += os.read(reader, 4096)
    os.close(reader)
    assert process.returncode == 0
    assert b"\rfinding the patterns of layer A" in shown
    assert b"0%" in shown
