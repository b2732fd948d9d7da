"""What an MPI launcher has told this process. It is known before MPI is loaded, and if MPI cannot be."""

import os
from typing import NamedTuple

NO_MPI = "install one, as with `pip install mpich` or Tercet's extra `mpich`, or mine on one process"

RANKS_VARIABLE = "TERCET_LAUNCHED_RANKS"
"""Set by `--ranks`, so that its ranks never launch again, whatever their launcher tells them."""

# An mpiexec comes before Slurm, whose variables it passes on when it runs in a step or starts its daemons by srun.
_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "PMI_RANK", "PMI_ID", "PMIX_RANK", "SLURM_PROCID")
_SIZE_VARIABLES = (RANKS_VARIABLE, "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "PMI_SIZE")


class Launch(NamedTuple):
    rank: int
    size: int | None
    """None if only MPI can tell."""


def find_launch() -> Launch | None:
    """None for a process that is on its own, as in the shell of `srun --pty bash`, or in a batch script."""
    size = _first(_SIZE_VARIABLES)
    # Hydra's -pmi-port and PMIx state no size. Slurm sets PMIx's variables even for a step of one task.
    other_pmix = "PMIX_RANK" in os.environ and not os.environ.get("PMIX_NAMESPACE", "").startswith("slurm.")
    if size is None and not other_pmix and "PMI_PORT" not in os.environ:
        size = _first(("SLURM_STEP_NUM_TASKS",)) or 1
    return None if size == 1 else Launch(_first(_RANK_VARIABLES) or 0, size)


def _first(variables: tuple[str, ...]) -> int | None:
    return next((int(os.environ[name]) for name in variables if os.environ.get(name, "").isdecimal()), None)
