"""The manual's examples run as they are written, and print what it says."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tercet.cli.main import main

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S)


@pytest.mark.parametrize("page", ["spreadsheet", "road-sensors", "trades"])
def test_a_walkthrough(page, tmp_path, request):
    page = f"walkthroughs/{page}.md"
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    if "trades" in page:
        environment |= {"TERCET_BROKER": request.getfixturevalue("broker").address, "TERCET_APP": "walkthrough"}
    with (tmp_path / "printed").open("w+") as printed:
        words = ["bash", "-e", "-o", "pipefail", "-c", "".join(blocks(page, "sh"))]
        shell = subprocess.Popen(words, cwd=tmp_path, env=environment, stdout=printed, stderr=printed, process_group=0)
        try:
            shell.wait()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
        printed.seek(0)
        text = printed.read()
    assert shell.returncode == 0, text
    assert blocks(page, "text")
    for promised in blocks(page, "text"):
        assert promised.strip() in text


def test_the_forecasts_page(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    setting_up, *commands = blocks("forecasts.md", "sh")[0].splitlines()
    exec(shlex.split(setting_up)[-1], {})
    for command in commands:
        assert main(shlex.split(command.partition(" > ")[0])[1:]) == 0
    printed = json.loads(capsys.readouterr().out.splitlines()[-1])
    promised = json.loads(blocks("forecasts.md", "json")[0])
    assert printed.keys() == promised.keys()
    for field, shown in promised.items():
        assert printed[field] == (shown if isinstance(shown, str) else pytest.approx(shown, rel=0.2))


def test_the_python_page(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("".join(blocks("python.md", "python")), {})
    assert "against a base rate of" in capsys.readouterr().out
    assert (tmp_path / "why.png").stat().st_size


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / (target or page.name)
            assert linked.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings], (
                    f"{page.name}: {anchor}"
                )
