"""The decorators that compile kernels, and the cache that keeps them between runs.

numba's own cache misses a change to a file that a kernel imports, loads the whole compiler (0.3 s) to read an entry,
and lets two writers race on its index. This one has a file for each kernel, signature, processor and user, and no
index. Loading a kernel runs its code, so a user loads only files that they wrote themselves.
"""

import logging
import os
import pickle
import re
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from functools import cache, cached_property
from hashlib import sha256
from itertools import count
from pathlib import Path
from types import FunctionType
from typing import Any
from uuid import uuid4

import llvmlite
import numba
import numpy as np
import platformdirs
from numba.core import config, types
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

QUIET_VARIABLE = "TERCET_QUIET_COMPILING"

log = logging.getLogger(__name__)

_TOOL_VERSIONS = f"{sys.version} {numba.__version__} {llvmlite.__version__} {np.__version__}".encode()
_CHECKSUM_BYTES = sha256().digest_size
_MISSES_BEFORE_NOTICE = 4  # fewer kernels compile in a second or two
_misses = count(1)

# Kernels see only globals, so imports inside functions do not count. Parsing the files would take ten times as long.
_RELATIVE_IMPORT = re.compile(r"\nfrom (\.+)([\w.]*) import (\([^)]*\)|.*)")


@cache
def source_digest(file: str) -> bytes:
    """A digest of all the source that can end up in a kernel: its file, and all that this imports from Tercet."""
    digests = {}
    waiting = [file]
    while waiting:
        if (next_file := waiting.pop()) not in digests:
            digests[next_file], imported = _read_source(next_file)
            waiting += imported
    return sha256(b"".join(digests[name] for name in sorted(digests))).digest()


@cache
def _read_source(file: str) -> tuple[bytes, list[str]]:
    """A file's digest, and the files that it imports."""
    path = Path(file)
    source = path.read_bytes()
    imported = []
    for dots, module, names in _RELATIVE_IMPORT.findall("\n" + source.decode()):
        imported += _files_of(str(path.parents[len(dots) - 1]), module, names)
    return sha256(source).digest(), imported


def _files_of(package: str, module: str, names: str) -> list[str]:
    target = Path(package, *module.split("."))
    if not target.is_dir():
        return [f"{target}.py"]
    inside = [target / f"{name}{end}" for name in re.findall(r"\w+", names) for end in (".py", "/__init__.py")]
    return [str(path) for path in (target / "__init__.py", *inside) if path.is_file()]


@cache
def find_folder() -> Path | None:
    """The first candidate folder in which this user can write private files."""
    for folder in _candidates():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=folder) as trial:
                if _is_private(os.fstat(trial.fileno())):  # some network drives give every file to one user
                    return folder
    return None


def _candidates() -> Iterator[Path]:
    if named := getattr(config, "CACHE_DIR", ""):
        yield Path(named, "tercet").absolute()
    yield Path(__file__).parent / "__pycache__"
    with suppress(RuntimeError):  # the user has no home
        yield platformdirs.user_cache_path("tercet").absolute()
    with suppress(OSError):
        folder = Path(tempfile.gettempdir(), f"tercet-kernels-{os.geteuid()}")
        folder.mkdir(0o700, exist_ok=True)
        status = folder.lstat()  # anyone could have made it first
        if stat.S_ISDIR(status.st_mode) and _is_private(status):
            yield folder


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & stat.S_IWOTH


def _read_private(path: Path) -> bytes:
    """The file's bytes, or none if it is missing or another user could have written it."""
    with suppress(OSError), os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        if _is_private(os.fstat(file.fileno())):
            return file.read()
    return b""


def _write_atomically(path: Path, content: bytes) -> None:
    """A reader sees the old file or the new one. If the disk is full, the kernel is just compiled again next time."""
    draft = path.with_name(f"{uuid4().hex}.tmp")
    try:
        path.parent.mkdir(0o700, exist_ok=True)
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
        draft.replace(path)
    except OSError:
        with suppress(OSError):
            draft.unlink()


class KernelCache(NullCache):
    """The cache of one kernel, in the form that numba's dispatcher calls."""

    def __init__(self, function: FunctionType) -> None:
        self._function = function
        self._name = function.__qualname__
        # Read now, as the package may be upgraded under a running process.
        self._source_digest = source_digest(function.__code__.co_filename) + _TOOL_VERSIONS

    def for_callee(self) -> "KernelCache":
        """The cache of the same kernel as other kernels call it."""
        other = copy(self)
        other._name += " as a callee"
        return other

    def load_overload(self, sig: Any, target_context: Any) -> CompileResult | None:
        rtsys.initialize(target_context)  # numba's own cache loads its whole compiler here, which takes 0.3 s
        path = self._path(sig, target_context.codegen())
        content = _read_private(path) if path else b""
        checksum = content[:_CHECKSUM_BYTES]
        pickled = content[_CHECKSUM_BYTES:]
        if checksum == self._checksum(pickled):
            signature, parts = pickle.loads(pickled)
            if signature == sig:  # two types can have one name
                return CompileResult._rebuild(target_context, *parts)
        if next(_misses) == _MISSES_BEFORE_NOTICE and QUIET_VARIABLE not in os.environ:
            _log_compiling()
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        path = self._path(sig, cres.codegen)
        # Such code holds addresses, which mean nothing to another process.
        if path and not cres.lifted and not cres.library.has_dynamic_globals:
            pickled = dumps((sig, cres._reduce()))
            _write_atomically(path, self._checksum(pickled) + pickled)

    def _checksum(self, pickled: bytes) -> bytes:
        """Covers the source too, so a stale file fails as a damaged one does."""
        return sha256(self._source_digest + pickled).digest()

    def _path(self, signature: Any, codegen: Any) -> Path | None:
        """The kernel's file. Its name is the same after an upgrade, so that new files replace the old."""
        function = self._function
        folder = find_folder()
        closure = dumps([cell.cell_contents for cell in function.__closure__]) if function.__closure__ else b""
        machine = codegen.magic_tuple(), sys.prefix, os.geteuid()
        key = repr((function.__code__.co_filename, self._name, closure, str(signature), machine))
        return folder and folder / f"{function.__name__}-{sha256(key.encode()).hexdigest()[:32]}.kernel"


def _log_compiling() -> None:
    if find_folder():
        log.info("Compiling for this processor, which can take a minute. Later runs skip this.")
    else:
        log.warning("Compiling, as every run must until NUMBA_CACHE_DIR names a folder that it can write to.")


class Kernel(CPUDispatcher):
    """A compiled function. Other kernels call a copy that lacks the wrapper which unpacks Python's arguments.

    For a small step that takes a table of arrays, that wrapper takes far longer to compile than the step.
    """

    _cache: KernelCache

    @cached_property
    def _numba_type_(self) -> types.Dispatcher:
        callee = Kernel(self.py_func, targetoptions=self.targetoptions | {"no_cpython_wrapper": True})
        callee._cache = self._cache.for_callee()
        self._callee = callee  # the type holds only a weak reference
        return types.Dispatcher(callee)


def compiled_with(**options: Any) -> Callable[[Any], Any]:
    """`njit`, with the code kept between runs."""

    def decorate(function: Any) -> Any:
        dispatcher = Kernel(function, targetoptions={"nopython": True, "no_cfunc_wrapper": True, **options})
        dispatcher._cache = KernelCache(function)
        return dispatcher

    return decorate


compiled = compiled_with()

kernel = compiled_with(_nrt=False)
"""For a kernel that allocates nothing. Counting references to its arrays would cost more than its work."""

vectorised = compiled_with(_nrt=False, error_model="numpy")
"""The same, but with no check for division by zero, which would keep a loop that divides from using SIMD."""

inlined = compiled_with(_nrt=False, forceinline=True)
"""A `kernel` for a step that runs on every tick: numba passes each array to a call as a dozen words."""
