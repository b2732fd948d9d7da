"""The wheel, built from the sdist and installed with no development package, for a user who can write only to /tmp."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from install.conftest import ROOT, uv
from jgo.constants import default_jgo_cache, default_maven_repo

PACKAGES = ("cli", "miner", "models", "readers", "reports", "schemas", "streams")
WITHOUT_PRIVILEGE = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] if os.geteuid() == 0 else []


@pytest.fixture(scope="module")
def tercet(workspace, wheel):
    installed = workspace / "installed"
    home = workspace / "home"
    temporary = workspace / "tmp"
    uv("venv", "--python", sys.executable, installed)
    uv("pip", "install", "--compile-bytecode", "--python", installed / "bin" / "python", f"{wheel}[mpich]")
    home.mkdir()
    temporary.mkdir()
    read_only = [home, *(Path(folder) for folder, _, _ in os.walk(installed))]
    for folder in read_only:
        folder.chmod(0o555)
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("TERCET_", "NUMBA_", "XDG_", "PYTHON"))
    }
    environment |= {"HOME": str(home), "TMPDIR": str(temporary)}
    environment |= {"JGO_CACHE_DIR": str(default_jgo_cache()), "M2_REPO": str(default_maven_repo())}  # no new download

    def run(arguments):
        command = [*WITHOUT_PRIVILEGE, installed / "bin" / "tercet", *arguments.split()]
        result = subprocess.run(command, capture_output=True, text=True, cwd=workspace, env=environment)
        assert result.returncode == 0, result.stderr
        return result

    yield run
    for folder in read_only:
        folder.chmod(0o755)
    shutil.rmtree(installed)


def test_the_wheel_holds_the_packages_and_nothing_else(wheel):
    files = [path for package in PACKAGES for path in (ROOT / package).rglob("*") if path.is_file()]
    expected = {f"tercet/{path.relative_to(ROOT)}" for path in files if "__pycache__" not in path.parts}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


@pytest.mark.wheel
def test_the_demo(tercet, workspace):
    result = tercet("demo")
    calls, stated, actual = (
        float(each.replace(",", "")) for each in re.findall(r"([\d,.]+)%?$", result.stdout, re.M)[-3:]
    )
    assert calls > 2500
    assert actual == pytest.approx(stated, abs=3)
    assert "for 2 ranks" in result.stderr
    assert "Compiling for this processor" in result.stderr
    assert list(workspace.glob("tmp/tercet-kernels-*/*.kernel"))


@pytest.fixture(scope="module")
def ticks(workspace):
    """Days that are calm or busy, three at a time."""
    hours = np.arange(24 * 90)
    busy = hours // 72 % 2
    waves = np.sin(hours * np.pi / 12) * (1 + 3 * busy)
    a, b = (waves + np.random.default_rng(seed).normal(10, 0.2, len(hours)) for seed in (0, 1))
    rows = zip(1_700_006_400 + 3600 * hours, a, b, np.where(busy, "busy", "calm"), strict=True)
    (workspace / "ticks.csv").write_text(
        "time,value,other,mood\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)
    )
    return "ticks.csv --value value"


@pytest.mark.wheel
def test_forecasts_and_a_second_run_that_compiles_nothing(tercet, ticks, workspace):
    def kernels():
        return {path: path.stat().st_mtime_ns for path in workspace.glob("tmp/tercet-kernels-*/*")}

    first = tercet(f"forecast {ticks} --step 1h")
    compiled = kernels()
    second = tercet(f"forecast {ticks} --step 1h")
    assert second.stdout == first.stdout != ""
    assert kernels() == compiled != {}
    assert "Compiling" not in second.stderr


@pytest.mark.wheel
def test_regimes(tercet, ticks):
    tercet(f"regimes fit {ticks} --step 1h --label mood --out moods")
    labelled = tercet(f"regimes classify {ticks} --model moods").stdout
    assert '"busy"' in labelled
    assert '"calm"' in labelled


@pytest.mark.wheel
def test_a_report_of_scenes(tercet, ticks, workspace):
    tercet(f"scenes {ticks} --channels value,other --step 1h --report scenes.html")
    assert "<style>" in (workspace / "scenes.html").read_text()
