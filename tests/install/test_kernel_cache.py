"""The cache of compiled kernels, on a small package of the tests' own."""

import logging
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module, invalidate_caches
from itertools import count
from pathlib import Path

import pytest
from numba import njit
from numba.core import config
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCPUCodegen
from numba.core.dispatcher import Dispatcher

from tercet.models import jit
from tercet.models.bars import grid

SOURCES = {
    "__init__.py": "",
    "deep/__init__.py": "from . import (\n    factors,\n)",
    "deep/factors.py": "FACTOR = 2",
    "inner.py": "from .deep import factors\nFACTOR = factors.FACTOR",
    "outer.py": "from tercet.models.jit import compiled\nfrom .inner import FACTOR\n"
    "scale = compiled(lambda x: x * FACTOR)",
    "unrelated.py": "",
}


@pytest.fixture(autouse=True)
def package(tmp_path, monkeypatch):
    for name, text in SOURCES.items():
        (tmp_path / "toy" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "toy" / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "cache"), raising=False)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    yield tmp_path / "toy"
    forget()


def forget():
    for name in [name for name in sys.modules if name.split(".")[0] == "toy"]:
        del sys.modules[name]
    for remembered in (jit.find_folder, jit.source_digest, jit._read_source):
        remembered.cache_clear()
    invalidate_caches()


def run_afresh(value=21):
    """The result, and whether it took compiling."""
    forget()
    scale = import_module("toy.outer").scale
    return scale(value), bool(scale.stats.cache_misses)


@pytest.fixture
def only_temporary(tmp_path, monkeypatch):
    """Nothing can be made below a file, even by root."""
    (tmp_path / "file").touch()
    monkeypatch.setattr(config, "CACHE_DIR", "")
    monkeypatch.delenv("NUMBA_CACHE_DIR")
    monkeypatch.setattr(jit, "__file__", str(tmp_path / "file" / "folder.py"))
    monkeypatch.setenv("HOME", str(tmp_path / "file"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / f"tercet-kernels-{os.geteuid()}"


def test_it_serves_our_kernels_and_no_others():
    ours = [each for each in vars(grid).values() if isinstance(each, Dispatcher)]
    assert {type(each._cache) for each in ours} == {jit.KernelCache}
    assert type(njit(cache=True)(forget)._cache) is FunctionCache


def test_a_kernel_that_another_has_called_can_still_be_called_from_python(package):
    source = "from tercet.models.jit import compiled\ndouble = compiled(lambda x: 2 * x)\n"
    (package / "outer.py").write_text(source + "@compiled\ndef scale(x):\n    return double(x)")
    for is_cold in (True, False):
        assert run_afresh() == (42, is_cold)
        double = import_module("toy.outer").double
        assert not double.signatures
        assert double(4) == 8


def test_each_signature_is_compiled_once():
    assert [run_afresh(value) for value in (21, 0.25, 21, 0.25)] == [(42, True), (0.5, True), (42, False), (0.5, False)]


def test_a_change_three_imports_away_is_noticed_though_size_and_time_stay(package):
    run_afresh()
    (package / "unrelated.py").write_text("FACTOR = 5")
    assert run_afresh() == (42, False)
    changed = package / "deep" / "factors.py"
    before = changed.stat()
    changed.write_text("FACTOR = 3")
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run_afresh() == (63, True)
    assert len(list(jit.find_folder().iterdir())) == 1


def test_each_processor_has_its_own_code(monkeypatch):
    run_afresh()
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(JITCPUCodegen, "magic_tuple", lambda _: ("x86_64", "another", ""))
        assert run_afresh() == (42, True)
    assert run_afresh() == (42, False)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-9]),
        lambda path: path.chmod(0o666),
        lambda path: path.symlink_to(path.rename(path.with_name("moved"))),
    ],
)
def test_a_file_that_is_damaged_or_that_others_could_write_is_replaced(spoil):
    run_afresh()
    spoil(*jit.find_folder().iterdir())
    assert [run_afresh(), run_afresh()] == [(42, True), (42, False)]


def test_writers_at_once_leave_a_whole_file(tmp_path):
    path = tmp_path / "at-once" / "kernel"
    contents = [bytes([number]) * 200_000 for number in range(40)]

    def write_and_read(content):
        jit._write_atomically(path, content)
        return jit._read_private(path)

    with ThreadPoolExecutor(4) as writers:
        assert set(writers.map(write_and_read, contents)) <= set(contents)
    assert list(path.parent.iterdir()) == [path]


def test_a_full_disk_stops_nothing(monkeypatch):
    def fail(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "replace", fail)
    assert run_afresh() == (42, True)
    assert not list(jit.find_folder().iterdir())


def test_with_no_home_it_keeps_a_private_temporary_folder(only_temporary):
    assert [run_afresh(), run_afresh()] == [(42, True), (42, False)]
    assert only_temporary.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("kind", ["open to all", "link"])
def test_it_does_without_a_folder_that_is_not_private(only_temporary, kind, tmp_path):
    if kind == "link":
        (tmp_path / "target").mkdir(0o700)
        only_temporary.symlink_to(tmp_path / "target")
    else:
        only_temporary.mkdir()
        only_temporary.chmod(0o777)
    assert [run_afresh(), run_afresh()] == [(42, True), (42, True)]
    assert not list(only_temporary.iterdir())


def test_a_long_wait_is_explained_once(monkeypatch, caplog):
    monkeypatch.delenv(jit.QUIET_VARIABLE, raising=False)
    monkeypatch.setattr(jit, "_misses", count(1))
    caplog.set_level(logging.INFO, jit.log.name)
    said = []
    for value in (1, 1.0, 1j, True, 1, 1):
        run_afresh(value)
        said.append(caplog.text.count("Compiling for this processor"))
    assert said == [0, 0, 0, 1, 1, 1]
