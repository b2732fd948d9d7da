"""Runs MPI ranks on this machine alone, with no open port.

MPICH's usual launcher, Hydra, listens on every interface, and cannot be told not to. Its other one, gforker, uses only
pipes. But that exits with 0 when a rank is killed, leaves the ranks running when it is killed itself, and stops passing
their output on at the first byte that is not ASCII. So the process that starts it stays. It gives each rank its own
output streams, and one end of a socket pair.
"""

import filecmp
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from ..schemas.errors import TercetError

_DESCRIPTORS_VARIABLE = "TERCET_LAUNCHED_DESCRIPTORS"
_OUTPUT_STREAMS = (1, 2)
_SEVERAL_HOSTS_VARIABLES = ("SLURM_JOB_ID", "PBS_NODEFILE", "LSB_JOBID", "PE_HOSTFILE", "HYDRA_HOST_FILE")
_SHARED_MEMORY_ONLY = {"UCX_TLS": "self,sm"}  # or each rank would listen for TCP
_FINISHED = b"."
_POLL_INTERVAL_S = 0.05
_EXIT_TIMEOUT_S = 10


def find_gforker(mpiexec: str) -> str | None:
    """Returns the path of gforker, if this mpiexec is the Hydra beside it and would start every rank here."""
    gforker = Path(f"{mpiexec}.gforker")
    hydra = Path(f"{mpiexec}.hydra")
    if any(name in os.environ for name in _SEVERAL_HOSTS_VARIABLES) or not (gforker.exists() and hydra.exists()):
        return None
    return str(gforker) if filecmp.cmp(mpiexec, hydra) else None


def run_ranks(command: list[str], environment: dict[str, str]) -> NoReturn:
    """Runs gforker's command line, and exits as the ranks do. However this process ends, they end with it."""
    import psutil  # every command imports this file

    ours, theirs = socket.socketpair()
    descriptors = [theirs.detach(), *map(os.dup, _OUTPUT_STREAMS)]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, True)
    launcher = subprocess.Popen(
        command,
        env=_SHARED_MEMORY_ONLY | environment | {_DESCRIPTORS_VARIABLE: " ".join(map(str, descriptors))},
        stdin=subprocess.DEVNULL,
        close_fds=False,  # a FILE too may be a descriptor, as the shell's /dev/fd/63 is
        start_new_session=True,  # so that Ctrl-C reaches only this process, and gforker prints no complaint
    )
    try:
        # gforker lingers for two seconds after its ranks, so the first rank's report ends the wait too.
        while launcher.poll() is None and not _has_finished(ours, _POLL_INTERVAL_S):
            pass
        if launcher.returncode is None:  # a rank removes its shared memory as it exits
            psutil.wait_procs(psutil.Process(launcher.pid).children(), _EXIT_TIMEOUT_S)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(launcher.pid, signal.SIGKILL)
        status = launcher.wait()
    if _has_finished(ours, 0):
        sys.exit(0)
    if status > 0:
        sys.exit(status)
    raise TercetError("a rank was killed, most often for lack of memory: give it more, or use fewer --ranks")


def _has_finished(channel: socket.socket, timeout_s: float) -> bool:
    """Whether the first rank has reported. The other end stays open in this process, so nothing else can be read."""
    return bool(select.select([channel], [], [], timeout_s)[0])


def join_parent() -> None:
    """On a rank that `run_ranks` started, takes that process's output streams, and ends when it does."""
    if not (descriptors := _inherited_descriptors()):
        return
    parent, *outputs = descriptors
    for stream, output in zip(_OUTPUT_STREAMS, outputs, strict=True):
        os.dup2(output, stream)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # gforker's way to end the other ranks, which is no Ctrl-C
    threading.Thread(target=_end_with, args=[parent], name="parent", daemon=True).start()


def report_finished() -> None:
    """On a rank that `run_ranks` started, tells that process that the work is done."""
    if descriptors := _inherited_descriptors():
        sys.stdout.flush()
        os.write(descriptors[0], _FINISHED)


def _inherited_descriptors() -> list[int]:
    return [int(number) for number in os.environ.get(_DESCRIPTORS_VARIABLE, "").split()]


def _end_with(parent: int) -> None:
    with suppress(OSError):
        os.read(parent, 1)  # nothing is ever sent, so it returns when the other end closes
    os.killpg(0, signal.SIGKILL)
