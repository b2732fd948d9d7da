"""One file for each kernel, signature, processor and user. With no index, there is nothing for writers to race on."""

import logging
import os
import pickle
import sys
from hashlib import sha256
from itertools import count
from pathlib import Path
from types import FunctionType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from .folder import find_folder, read_own, write_whole
from .sources import source_digest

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
        seal, pickled = content[:_SEAL_BYTES], content[_SEAL_BYTES:]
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
        function, folder = self._function, find_folder()
        closure = dumps([cell.cell_contents for cell in function.__closure__]) if function.__closure__ else b""
        machine = codegen.magic_tuple(), sys.prefix, os.geteuid()
        key = repr((function.__code__.co_filename, function.__qualname__, closure, str(signature), machine))
        return folder and folder / f"{function.__name__}-{sha256(key.encode()).hexdigest()[:32]}.kernel"


def _explain_the_wait() -> None:
    if find_folder():
        log.info("Compiling for this processor, which can take a minute. Later runs skip this.")
    else:
        log.warning("Compiling, as every run must until NUMBA_CACHE_DIR names a folder that it can write to.")
