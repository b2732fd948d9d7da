"""`tercet demo`, run as a user would run it."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest
from streams.rig import wait_for


@pytest.fixture
def demo(tmp_path, request):
    """The running demo. Every process that it starts inherits its TMPDIR, and can be found by that."""
    environment = os.environ | {"TMPDIR": str(tmp_path), "TERCET_APP": "ignored"}
    command = [sys.executable, "-m", "tercet.cli", "demo", *getattr(request, "param", ())]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment
    ) as process:
        yield process
        process.terminate()


def left_behind(folder):
    """The demo's processes and folders that still exist."""
    processes = psutil.process_iter(["environ", "cmdline"])
    running = [
        process.info["cmdline"] for process in processes if (process.info["environ"] or {}).get("TMPDIR") == str(folder)
    ]
    return running + list(folder.glob("tercet-demo-*"))


def test_the_demo_scores_real_decisions_and_cleans_up(demo, tmp_path):
    out, err = demo.communicate()
    assert demo.returncode == 0, err
    figures = {name: float(number.replace(",", "")) for name, number in re.findall(r"^(\w+)\D+([\d,.]+)", out, re.M)}
    assert figures["Calls"] > 2500
    assert figures["Actual"] == pytest.approx(figures["Stated"], abs=3)
    assert figures["Actual"] > 90
    assert "for 2 ranks" in err
    assert not left_behind(tmp_path)


@pytest.mark.parametrize(
    ("signal_number", "log_line"), [(signal.SIGINT, "patterns of layer A"), (signal.SIGTERM, "tercet mine")]
)
def test_an_interrupted_demo_cleans_up(demo, tmp_path, signal_number, log_line):
    assert any(log_line in line for line in demo.stderr)
    assert len(left_behind(tmp_path)) > 2
    demo.send_signal(signal_number)
    assert "Traceback" not in demo.communicate()[1]
    assert demo.returncode == 130
    assert not left_behind(tmp_path)


@pytest.mark.parametrize("demo", [["--ui"]], indirect=True, ids=["ui"])
def test_the_demos_site_shows_decisions_arriving(demo, tmp_path):
    address = next(match[1] for line in demo.stderr if (match := re.search(r"Open (http\S+)", line)))
    latest_calls = set()

    def has_seen_three():
        with suppress(OSError), build_opener(ProxyHandler({})).open(address) as page:
            latest_calls.update(re.findall(r"at=(2018-03-[\d:T-]+)", page.read().decode())[:1])
        return len(latest_calls) >= 3

    wait_for(has_seen_three)
    demo.send_signal(signal.SIGINT)
    assert "Traceback" not in demo.communicate()[1]
    assert not left_behind(tmp_path)
