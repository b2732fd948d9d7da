"""The commands that need no broker: their output, their errors, and what they import."""

import json
import os
import subprocess
import sys

import pytest
import synthetic
from mined import calls, later, records, run, wave_library

MINE = ("mine", "ticks.csv", "--layers", synthetic.LAYERS)
TICKS = later(synthetic.wave(1000, seed=3))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TICKS.write_csv("ticks.csv")
    wave_library().save("good")
    (tmp_path / "cut").write_bytes(wave_library().to_bytes()[:5000])


def test_replay_needs_nothing_but_the_library(capsys):
    TICKS.rename({"value": "price", "time": "at"}).write_csv("ticks.csv")
    status, library_id, _ = run(capsys, *MINE, "--value", "price", "--time", "at", "--until", "2021-01-01T14:00")
    assert status == 0
    _, out, _ = run(capsys, "replay", "ticks.csv", "--library", "library.tercet", "--from", "2021-01-01T14:00", "--all")
    decisions = [json.loads(line) for line in out.splitlines()]
    assert (decisions[0]["time"], decisions[0]["reason"]) == ("2021-01-01T14:00:00Z", "mined_period")
    assert calls(decisions)[0]["library"] == library_id.strip()


def test_an_unused_shared_flag_gives_a_warning(capsys):
    status, out, err = run(capsys, "replay", "--horizon", "3", "ticks.csv", "--library", "good")
    assert (status, json.loads(out.splitlines()[0])["horizon"]) == (0, 1)
    assert "makes no use of --horizon" in err


def test_a_replay_with_no_calls_lists_the_abstentions(capsys):
    synthetic.wave().write_csv("mined.csv")
    status, out, err = run(capsys, "replay", "mined.csv", "--library", "good")
    assert (status, out) == (0, "")
    assert "mined_period 969" in err


def test_show_and_explain_print_and_draw(capsys, tmp_path):
    _, out, _ = run(capsys, "library", "show", "good", "--picture", "patterns.png")
    assert wave_library().id in out
    assert wave_library().model.themes[0].name in out
    call = calls(records(TICKS, wave_library()))[0]
    _, out, _ = run(capsys, "explain", call["id"], "--file", "ticks.csv", "--library", "good", "--picture", "why.png")
    assert out.startswith(f"default at {call['time']}: {call['outcome']}")
    for name in ("patterns.png", "why.png"):
        assert (tmp_path / name).read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        (("replay", "ticks.csv", "--library", "cut"), "cut is damaged"),
        (("library", "show", "ticks.csv"), "not a Tercet library"),
        (("library", "publish", "cut"), "cut is damaged"),
        (("replay", "ticks.csv", "--library", "absent"), "cannot read the library absent"),
        (("replay", "ticks.csv", "--library", "good", "--from", "yesterday"), "'yesterday' is not a time"),
        (("mine", "absent.csv", *MINE[2:]), "absent.csv"),
        ((*MINE, "--value", "price"), "no column 'price'"),
        ((*MINE[:2], "--layers", "3m,2m,1m"), "whole number of B bars"),
        ((*MINE[:2], "--layers", "4h,1h,1m"), "too little history"),
        ((*MINE, "--until", "1999-01-01"), "too little history"),
        (("backtest", "ticks.csv", "--layers", "4h,1h,1m"), "too little history"),
        ((*MINE[:2], "--layers", "2m,1m,1m", "--entry", "next"), "no move to call"),
        ((*MINE, "--out", "ticks.csv"), "would overwrite the history"),
        ((*MINE, "--out", "no/folder"), "a folder that exists"),
        ((*MINE, "--min-confidence", "0.7,sideways=0.5"), "not one of the outcomes"),
    ],
)
def test_a_mistake_is_one_clear_message(argv, cause, capsys):
    status, out, err = run(capsys, *argv)
    (message,) = (line for line in err.splitlines() if not line.startswith("["))
    assert (status, out) == (1, "")
    assert cause in message


def test_no_mpiexec_is_one_clear_message(capsys, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda *_, **__: None)
    status, _, err = run(capsys, *MINE, "--ranks", "2")
    assert (status, err.count("\n")) == (1, 1)
    assert "no mpiexec" in err


def test_a_closed_pipe_ends_replay_quietly():
    argv = [sys.executable, "-m", "tercet.cli", "replay", "ticks.csv", "--library", "good", "--all"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_help_imports_nothing_heavy():
    script = "import sys; from tercet.cli.main import build_parser; build_parser(); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "tercet.cli.commands.decisions" in loaded
    assert not loaded & {"numpy", "numba", "polars", "kafka", "faust", "mpi4py", "river", "matplotlib"}


def test_a_warm_replay_loads_no_compiler_and_leaves_no_copy_of_its_input(tmp_path, capsys):
    expected = run(capsys, "replay", "ticks.csv", "--library", "good", "--all")[1]
    script = "import sys; from tercet.cli.main import main; main(); print(*sys.modules, file=sys.stderr)"
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    argv = [sys.executable, "-c", script, "replay", "-", "--library", "good", "--all"]
    ticks = (tmp_path / "ticks.csv").read_text()
    environment = os.environ | {"TMPDIR": str(scratch)}
    result = subprocess.run(argv, input=ticks, env=environment, capture_output=True, text=True, check=True)
    assert result.stdout == expected != ""
    assert not set(result.stderr.split()) & {
        "numba.np.arraymath",
        "scipy.linalg",
        "scipy.special",
        "river",
        "matplotlib",
    }
    assert not list(scratch.iterdir())
