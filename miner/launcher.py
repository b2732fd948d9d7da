"""Finds from the environment whether an MPI launcher started this process.

Every command asks at start-up, and must get an answer where MPI is not installed. So nothing heavy is imported.
"""

import os
from typing import NamedTuple

NO_MPI = "install one, as with `pip install mpich` or Tercet's extra `mpich`, or mine on one process"
"""The advice that ends each message about a missing MPI."""

RANKS_VARIABLE = "TERCET_LAUNCHED_RANKS"
"""Set by `--ranks`, so that its ranks never launch again, whatever their launcher tells them."""

# An mpiexec comes before Slurm, whose variables it passes on when it runs in a step or starts its daemons by srun.
_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "PMI_RANK", "PMI_ID", "PMIX_RANK", "SLURM_PROCID")
_SIZE_VARIABLES = (RANKS_VARIABLE, "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "PMI_SIZE")


class Launch(NamedTuple):
    """This process's place in an MPI job."""

    rank: int
    size: int | None
    """None if only MPI can tell."""


def find_launch() -> Launch | None:
    """The launch, or None for a process on its own, as in the shell of `srun --pty bash` or in a batch script."""
    size = _first_number(_SIZE_VARIABLES)
    # Hydra's -pmi-port and PMIx state no size. Slurm sets PMIx's variables even for a step of one task.
    has_other_pmix = "PMIX_RANK" in os.environ and not os.environ.get("PMIX_NAMESPACE", "").startswith("slurm.")
    if size is None and not has_other_pmix and "PMI_PORT" not in os.environ:
        size = _first_number(("SLURM_STEP_NUM_TASKS",)) or 1
    return None if size == 1 else Launch(_first_number(_RANK_VARIABLES) or 0, size)


def _first_number(variables: tuple[str, ...]) -> int | None:
    """The value of the first of these variables that holds a whole number."""
    values = (os.environ.get(name, "") for name in variables)
    return next((int(value) for value in values if value.isdecimal()), None)
