"""The wheel, built from the sdist."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


@pytest.fixture(scope="package")
def workspace(tmp_path_factory):
    return tmp_path_factory.mktemp("wheel")


@pytest.fixture(scope="package")
def wheel(workspace):
    uv("build", ROOT, "--out-dir", workspace)
    return next(workspace.glob("*.whl"))
