"""A digest of all the source that can end up in a kernel: its own file, and all that this imports from the package."""

import re
from functools import cache
from hashlib import sha256
from pathlib import Path

# Kernels see only globals, so imports inside functions do not count. Parsing the files would take ten times as long.
_RELATIVE_IMPORT = re.compile(r"\nfrom (\.+)([\w.]*) import (\([^)]*\)|.*)")


@cache
def source_digest(file: str) -> bytes:
    digests, waiting = {}, [file]
    while waiting:
        if (next_file := waiting.pop()) not in digests:
            digests[next_file], imported = _read(next_file)
            waiting += imported
    return sha256(b"".join(digests[name] for name in sorted(digests))).digest()


@cache
def _read(file: str) -> tuple[bytes, list[str]]:
    """A file's digest, and the files that it imports."""
    path = Path(file)
    source, imported = path.read_bytes(), []
    for dots, module, names in _RELATIVE_IMPORT.findall("\n" + source.decode()):
        imported += _files_of(str(path.parents[len(dots) - 1]), module, names)
    return sha256(source).digest(), imported


def _files_of(package: str, module: str, names: str) -> list[str]:
    target = Path(package, *module.split("."))
    if not target.is_dir():
        return [f"{target}.py"]
    inside = [target / f"{name}{end}" for name in re.findall(r"\w+", names) for end in (".py", "/__init__.py")]
    return [str(path) for path in (target / "__init__.py", *inside) if path.is_file()]
