"""A digest of all the source that can end up in a kernel: its own file, and all that this imports from the package."""

import logging
import os
import pickle
import re
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from hashlib import sha256
from itertools import count
from pathlib import Path
from types import FunctionType
from typing import Any
from uuid import uuid4

import llvmlite
import numba
import numpy as np
from numba import njit
from numba.core import config
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

# Kernels see only globals, so imports inside functions do not count. Parsing the files would take ten times as long.
_RELATIVE_IMPORT = re.compile(r"\nfrom (\.+)([\w.]*) import (\([^)]*\)|.*)")


@cache
def source_digest(file: str) -> bytes:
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


# MERGED models/kernel_cache/folder.py: Where compiled kernels are kept. Loading one runs its code, so a user loads only what they wrote themselves.


@cache
def find_folder() -> Path | None:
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
        yield Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tercet").absolute()
    with suppress(OSError):
        folder = Path(tempfile.gettempdir(), f"tercet-kernels-{os.geteuid()}")
        folder.mkdir(0o700, exist_ok=True)
        status = folder.lstat()  # anyone could have made it first
        if stat.S_ISDIR(status.st_mode) and _is_private(status):
            yield folder


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & stat.S_IWOTH


def read_own(path: Path) -> bytes:
    """Nothing, if the file is missing or could be someone else's work."""
    with suppress(OSError), os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        if _is_private(os.fstat(file.fileno())):
            return file.read()
    return b""


def write_whole(path: Path, content: bytes) -> None:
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


# MERGED models/kernel_cache/cache.py: One file for each kernel, signature, processor and user. With no index, there is nothing for writers to race on.

QUIET_VARIABLE = "TERCET_QUIET_COMPILING"

log = logging.getLogger(__name__)

_TOOLS = f"{sys.version} {numba.__version__} {llvmlite.__version__} {np.__version__}".encode()
_SEAL_BYTES = sha256().digest_size
_WORTH_A_WORD = 4  # kernels: fewer compile in a second or two
_misses = count(1)


class KernelCache(NullCache):
    def __init__(self, function: FunctionType) -> None:
        self._function = function
        # Read now, as the package may be upgraded under a running process.
        self._made_from = source_digest(function.__code__.co_filename) + _TOOLS

    def load_overload(self, sig: Any, target_context: Any) -> CompileResult | None:
        rtsys.initialize(target_context)  # numba's own cache loads its whole compiler here, which takes 0.3 s
        path = self._path(sig, target_context.codegen())
        content = read_own(path) if path else b""
        seal = content[:_SEAL_BYTES]
        pickled = content[_SEAL_BYTES:]
        if seal == self._seal(pickled):
            signature, parts = pickle.loads(pickled)
            if signature == sig:  # two types can have one name
                return CompileResult._rebuild(target_context, *parts)
        if next(_misses) == _WORTH_A_WORD and QUIET_VARIABLE not in os.environ:
            _explain_the_wait()
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        path = self._path(sig, cres.codegen)
        # Such code holds addresses, which mean nothing to another process.
        if path and not cres.lifted and not cres.library.has_dynamic_globals:
            pickled = dumps((sig, cres._reduce()))
            write_whole(path, self._seal(pickled) + pickled)

    def _seal(self, pickled: bytes) -> bytes:
        """It does not match if the file is stale or damaged."""
        return sha256(self._made_from + pickled).digest()

    def _path(self, signature: Any, codegen: Any) -> Path | None:
        """The same after an upgrade, so that new files replace the old."""
        function = self._function
        folder = find_folder()
        closure = dumps([cell.cell_contents for cell in function.__closure__]) if function.__closure__ else b""
        machine = codegen.magic_tuple(), sys.prefix, os.geteuid()
        key = repr((function.__code__.co_filename, function.__qualname__, closure, str(signature), machine))
        return folder and folder / f"{function.__name__}-{sha256(key.encode()).hexdigest()[:32]}.kernel"


def _explain_the_wait() -> None:
    if find_folder():
        log.info("Compiling for this processor, which can take a minute. Later runs skip this.")
    else:
        log.warning("Compiling, as every run must until NUMBA_CACHE_DIR names a folder that it can write to.")


# MERGED models/kernels.py: How kernels are compiled.


def compiled_with(**options: Any) -> Callable[[Any], Any]:
    """`njit`, with the code kept between runs."""

    def decorate(function: Any) -> Any:
        dispatcher: Any = njit(**options)(function)
        dispatcher._cache = KernelCache(function)
        return dispatcher

    return decorate


compiled = compiled_with()

kernel = compiled_with(_nrt=False)
"""For one that allocates nothing. Counting references to its arrays would cost more than its work."""

inlined = compiled_with(_nrt=False, forceinline=True)
"""The same, for a step that runs on every tick: numba passes each array to a call as a dozen words."""
