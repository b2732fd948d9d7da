"""The manual's examples run as they are written, and print what it says."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tomllib
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import jsonschema
import pytest
from deploy.shipped import needs

from tercet.cli.main import build_parser, main
from tercet.schemas.settings import Mining, Options
from tercet.streams.broker import free_port

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
# The pages of one entry run in one folder, so a later one may use what an earlier one made.
RUN_IN_PROCESS = [
    "anomalies",
    "backtest",
    "files",
    "forecasts",
    "mining decisions",
    "python",
    "questions",
    "regimes",
    "scenes",
    "search",
    "warnings",
    "watches",
]
SCHEMA_BY_FIELD = {
    "layer": "anomaly",
    "kind": "decision",
    "called": "outcome",
    "members": "forecast",
    "label": "regime",
    "pattern": "scene",
    "watch": "match",
    "count": "bar",
    "event": "event",
}


def blocks(page, language):
    """The code blocks of a page whose language matches a regular expression."""
    return re.findall(rf"^```(?:{language})\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S)


def examples(page):
    """Each JSON value on a page. One may run over several indented lines."""
    return [json.loads(each) for block in blocks(page, "json") for each in re.split(r"\n(?=\S)", block)]


@pytest.mark.parametrize(
    "page", ["spreadsheet", "load", "incident", pytest.param("road-sensors", marks=needs("prometheus")), "trades"]
)
def test_a_walkthrough_runs_and_prints_what_it_shows(page, tmp_path, request):
    page = f"walkthroughs/{page}.md"
    for folder in ("examples", "deploy"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    script = "".join(blocks(page, "sh"))
    for port in ("9090", "9464"):
        script = script.replace(port, str(free_port()))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    if "road-sensors" in page or "load" in page:  # smaller models, which mine in seconds
        environment |= {"TERCET_EPISODES": "256", "TERCET_EXAMPLES": "6000", "TERCET_GEP_RUNS": "1"}
    if "tercet worker" in script:
        environment |= {"TERCET_BROKER": request.getfixturevalue("broker").address, "TERCET_APP": Path(page).stem}
    with (tmp_path / "printed").open("w+") as printed:
        argv = ["bash", "-e", "-o", "pipefail", "-c", script]
        shell = subprocess.Popen(argv, cwd=tmp_path, env=environment, stdout=printed, stderr=printed, process_group=0)
        try:
            shell.wait()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
        printed.seek(0)
        text = printed.read()
    assert shell.returncode == 0, text
    assert blocks(page, "text")
    for documented in blocks(page, "text"):
        assert documented.strip() in text


def run_shell(script, capsys):
    """Runs the few shell forms that the pages use, in this process, and returns what a terminal would show."""
    shown = ""
    for program, line in re.findall(r"^python - <<'END'\n(.*?)^END$|^([^\n]+)", script, re.M | re.S):
        match shlex.split(line, comments=True):
            case []:
                exec(program, {})
            case ["python", "-c", program]:
                exec(program, {})
            case ["python", script, *argv, ">", path]:
                Path(path).write_bytes(subprocess.check_output([sys.executable, script, *argv]))
            case ["printf", text, ">", path]:
                Path(path).write_text(text.replace(r"\n", "\n"))
            case ["tercet", *argv, ">", path]:
                assert main(argv) == 0, capsys.readouterr().err
                assert Path(path).write_text(capsys.readouterr().out)
            case ["tercet", *argv]:
                status = main(argv)
                (out, err) = capsys.readouterr()
                assert status == 0, err
                shown += err + out
            case _:
                pytest.fail(f"cannot run {line}")
    return shown


def is_like(printed, documented):
    """Whether a record matches the page's example. Numbers are rounded there, and vary with the processor."""
    match documented:
        case dict():
            return printed.keys() == documented.keys() and all(
                is_like(printed[key], documented[key]) for key in documented
            )
        case list():
            return len(printed) == len(documented) and all(map(is_like, printed, documented))
        case float():
            return printed == pytest.approx(documented, rel=0.2, abs=0.05)
    return printed == documented


@pytest.mark.parametrize("names", RUN_IN_PROCESS)
def test_a_pages_examples_run_and_print_what_it_shows(names, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    for name in names.split():
        page = f"{name}.md"
        if name == "questions":
            Path("tercet.toml").write_text(*blocks(page, "toml"))
        for transcript in blocks(page, "console"):
            typed = "\n".join(re.findall(r"^\$ (.*)", transcript, re.M))
            assert run_shell(typed, capsys) == re.sub(r"(?m)^\$ .*\n", "", transcript)
        shown = "".join(run_shell(script, capsys) for script in blocks(page, "sh") if "tercet worker" not in script)
        exec("".join(blocks(page, "python")), {})
        for documented in blocks(page, "text"):
            assert documented.strip() in shown
        if name in ("anomalies", "forecasts", "regimes", "scenes"):
            printed = [json.loads(line) for line in shown.splitlines() if line.startswith("{")]
            assert any(is_like(record, examples(page)[0]) for record in printed)
        if name == "python":
            assert "against a base rate of" in capsys.readouterr().out
        for made in re.findall(r"\w+\.(?:png|html)", "".join(blocks(page, "sh|python"))):
            assert Path(made).stat().st_size


def test_every_page_with_python_or_a_transcript_is_run():
    run = {*" ".join(RUN_IN_PROCESS).split(), "architecture"}  # that one by tests/tasks/test_example_task.py
    assert {page.stem for page in PAGES if blocks(page, "python|console")} <= run


def test_every_command_line_parses(capsys):
    parser = build_parser()
    scripts = [script for page in PAGES for script in blocks(page, "sh|console")]
    lines = re.findall(r"^(?:\$ )?tercet (.*)", "".join(scripts), re.M)
    assert lines
    for line in lines:
        argv = list(takewhile(lambda word: word not in ("&", "|", ">"), shlex.split(line, comments=True)))
        try:
            arguments = parser.parse_args(argv)
        except SystemExit:
            pytest.fail(f"tercet {line}\n{capsys.readouterr().err}")
        assert not getattr(arguments, "unused_flags", None), f"tercet {line}"


def flags_of(parser):
    for action in parser._actions:
        yield from action.option_strings
        if isinstance(action.choices, dict):
            for command in action.choices.values():
                yield from flags_of(command)


def test_every_flag_in_the_text_exists():
    known = {*flags_of(build_parser()), "--mpi", "--highs"}  # srun's, and the example task's
    for page in PAGES:
        prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
        assert set(re.findall(r"(?<![\w-])--[a-z]+(?:-[a-z]+)*(?![\w-])", prose)) <= known, page.name


def test_every_record_fits_its_schema():
    seen = set()
    for page in set(PAGES) - {ROOT / "docs/walkthroughs/trades.md"}:  # it shows an exchange's own message
        for record in examples(page):
            is_ours = "version" in record
            name = next(name for field, name in SCHEMA_BY_FIELD.items() if field in record) if is_ours else "ticks"
            schema = json.loads((ROOT / f"docs/reference/{name}.schema.json").read_text())
            jsonschema.validate(record, schema | {"additionalProperties": False} if is_ours else schema)
            seen.add(name)
    assert seen == {*SCHEMA_BY_FIELD.values(), "ticks"}


def test_the_example_of_a_theme_is_valid():
    settings = tomllib.loads(*blocks("mining.md", "toml"))
    assert list(Options(settings).get(Mining).themes) == ["holiday-lull"]


def test_every_link_has_a_target():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / (target or page.name)
            assert linked.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings], (
                    f"{page.name}: {anchor}"
                )
