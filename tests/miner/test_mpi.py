"""Mining under a real mpiexec."""

import os
import pty
import signal
import socket
import subprocess
import sys
import termios
from pathlib import Path

import psutil
import pytest
import synthetic

from tercet.cli.ranks import find_mpiexec
from tercet.miner import mine
from tercet.miner.launcher import find_launch

TERCET = [sys.executable, "-m", "tercet.cli"]
MINE = ["mine", "ticks.csv", "--layers", synthetic.LAYERS]


@pytest.fixture(autouse=True)
def ticks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    synthetic.waves(2, 900).write_csv("ticks.csv")


def run(*words, stdin=None, **variables):
    return subprocess.run(words, input=stdin, capture_output=True, text=True, timeout=200, env=os.environ | variables)


def messages(result):
    """The standard error of a command that has failed, without its progress lines."""
    assert result.returncode != 0
    assert result.stdout == ""
    return [line for line in result.stderr.splitlines() if not line.startswith("[")]


def test_any_number_of_ranks_gives_the_same_bytes(tmp_path):
    alone = mine("ticks.csv", layers=synthetic.LAYERS)
    started = run(*TERCET, *MINE, "--ranks", "2", "--out", "two")
    launched = run(find_mpiexec(), "-pmi-port", "-n", "3", *TERCET, *MINE, "--out", "three")
    assert started.stdout == launched.stdout == f"{alone.id}\n"
    assert (tmp_path / "two").read_bytes() == (tmp_path / "three").read_bytes() == alone.to_bytes()
    assert "for 3 ranks" in launched.stderr
    assert launched.stderr.count("testing on the holdout") == 1


@pytest.mark.parametrize(
    ("words", "cause"), [(["--value", "price"], "no column 'price'"), (["--layers", "1d,1h,1m"], "too little history")]
)
def test_a_mistake_is_reported_once(words, cause):
    lines = messages(run(*TERCET, *MINE, "--ranks", "2", *words))
    (message,) = [line for line in lines if "is given more than once" not in line]
    assert len(lines) == len(set(lines))
    assert cause in message


def test_a_failure_on_one_rank_ends_them_all_with_one_message(tmp_path):
    script = """if True:
        import sys
        from tercet.cli.main import main
        from tercet.miner.launcher import find_launch
        from tercet.models.decisions import network
        if find_launch().rank == 1:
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
    termios.tcsetwinsize(writer, (24, 80))
    with subprocess.Popen([*TERCET, *MINE, "--ranks", "2", "--rule", "unanimous"], stderr=writer) as process:
        os.close(writer)
        shown = b""
        while b"Wrote" not in shown:
            shown += os.read(reader, 4096)
    os.close(reader)
    assert process.returncode == 0
    assert b"\rfinding the patterns of layer A" in shown
    assert b"0%" in shown


def test_standard_input_reaches_the_first_rank_whole():
    """It is more than a pipe holds, and the message counts its bars."""
    ticks = "time,value\n" + "".join(f"{1_700_000_000 + second},1\n" for second in range(20_000))
    result = run(*TERCET, "mine", "-", "--layers", "1h,10m,5m", "--ranks", "2", stdin=ticks)
    assert "too little history: 34 B bars" in messages(result)[-1]


def shared_memory_of(processes):
    paths = {each.path for process in processes for each in process.memory_maps() if each.path.startswith("/dev/shm/")}
    assert paths
    return list(map(Path, paths))


@pytest.mark.parametrize(
    ("victim", "signal_number", "status"),
    [
        ("command", signal.SIGTERM, 0),
        ("rank", signal.SIGKILL, 1),
        pytest.param("command", signal.SIGINT, 130, marks=pytest.mark.soak),
        pytest.param("command", signal.SIGKILL, -signal.SIGKILL, marks=pytest.mark.soak),
    ],
)
def test_a_looping_miner_has_no_port_and_ends_whole(victim, signal_number, status):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        flags = ["--every", "1d", "--ranks", "2", "--broker", f"127.0.0.1:{reserved.getsockname()[1]}"]
        with subprocess.Popen([*TERCET, "mine", *MINE[2:], *flags], stderr=subprocess.PIPE, text=True) as command:
            try:
                assert "for 2 ranks" in command.stderr.readline()
                processes = [psutil.Process(command.pid), *psutil.Process(command.pid).children(recursive=True)]
                connections = [connection for process in processes for connection in process.net_connections()]
                assert [each for each in connections if each.status == psutil.CONN_LISTEN] == []
                shared = shared_memory_of(processes)
                processes[0 if victim == "command" else -1].send_signal(signal_number)
                logged = command.stderr.read()  # to its end, so no rank is left
                assert command.wait() == status
            finally:
                command.kill()
    assert ("a rank was killed" in logged) == (victim == "rank")
    assert "BAD TERMINATION" not in logged
    assert not any(path.exists() for path in shared)


def test_a_finished_job_leaves_no_process_and_no_shared_memory(tmp_path):
    synthetic.wave().write_csv(tmp_path / "ticks.csv")
    argv = [*TERCET, *MINE, "--ranks", "2"]
    command = psutil.Popen(argv, cwd=tmp_path, stderr=subprocess.PIPE, text=True)
    next(line for line in command.stderr if "finding the patterns" in line)
    started = command.children(recursive=True)
    shared = shared_memory_of(started)
    command.communicate()
    assert command.returncode == 0
    assert not any(path.exists() for path in shared)
    assert not any(process.is_running() for process in started)


def test_a_rank_that_leaves_ends_the_job():
    script = """if True:
        from argparse import Namespace
        from tercet.cli.ranks import on_ranks
        with on_ranks(Namespace(ranks=1)) as comm:
            if comm.rank == 1:
                raise OSError("the disk is full")
            with comm.failing_together():
                pass
    """
    assert run(find_mpiexec(), "-n", "2", sys.executable, "-c", script).returncode


def test_a_history_is_broadcast_whole_and_no_bars_are_copied():
    script = """if True:
        import tracemalloc
        import numpy as np
        from tercet.miner.mpi import connect
        from tercet.models.bars import Bars
        from tercet.models.history import History
        comm = connect(show_progress=False)
        rows = np.arange(100_000)
        values = np.asfortranarray(np.random.default_rng(0).random((len(rows), 6)))
        live = History({"é": ["x"]}, True, [("é", "rain", 5)], Bars(rows, rows + 1, rows + 2, values), read_at_us=7)
        for history in live, History({}, False, [], Bars.none(2)):
            tracemalloc.start()
            shared = comm.broadcast(lambda: history)
            assert tracemalloc.get_traced_memory()[1] < 300_000 + (72 * len(rows) if comm.rank else 0)
            tracemalloc.stop()
            assert (shared.series, shared.named, shared.events) == (history.series, history.named, history.events)
            assert shared.read_at_us == history.read_at_us
            for got, sent in zip(vars(shared.bars).values(), vars(history.bars).values()):
                assert (got.dtype, got.shape, got.tobytes("A")) == (sent.dtype, sent.shape, sent.tobytes("A"))
    """
    result = run(find_mpiexec(), "-n", "2", sys.executable, "-m", "mpi4py", "-c", script)
    assert result.returncode == 0, result.stderr


def test_a_rank_that_fails_during_a_transfer_ends_the_job():
    script = """if True:
        from tercet.miner.mpi import connect
        comm = connect(show_progress=False)
        with comm.failing_together():
            comm.parallel_map(lambda number: (lambda: "cannot be pickled") if number else number, 2)
    """
    result = run(find_mpiexec(), "-n", "2", sys.executable, "-c", script)
    assert result.returncode
    assert "tercet: rank 1 failed: " in result.stderr


SLURM_SHELL = "SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0"
SLURM_PMIX = "PMIX_NAMESPACE=slurm.pmix.7.0"


@pytest.mark.parametrize(
    ("variables", "launch"),
    [
        ("", None),
        ("SLURM_NTASKS=4 SLURM_PROCID=0", None),  # a batch script
        (f"{SLURM_SHELL} {SLURM_PMIX} PMIX_RANK=0", None),
        (f"SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=3 {SLURM_PMIX} PMIX_RANK=3", (3, 4)),
        ("SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=1 PMI_SIZE=8 PMI_RANK=5", (5, 8)),  # Hydra starts its proxies by srun
        (f"{SLURM_SHELL} PMI_SIZE=1 PMI_RANK=0 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_RANK=2", (2, 4)),
        (f"{SLURM_SHELL} PMIX_NAMESPACE=prterun-node-1@1 PMIX_RANK=2", (2, None)),
        ("PMI_PORT=node:4000 PMI_ID=1", (1, None)),
        ("OMPI_COMM_WORLD_SIZE=1 OMPI_COMM_WORLD_RANK=0 PMIX_RANK=0", None),
        ("TERCET_LAUNCHED_RANKS=2", (0, 2)),  # a launcher that we do not know
    ],
)
def test_the_launch_is_found_from_each_launchers_variables(variables, launch, monkeypatch):
    for pair in variables.split():
        monkeypatch.setenv(*pair.split("="))
    assert find_launch() == launch
