#!/bin/bash
#SBATCH --job-name=tercet-mine
#SBATCH --ntasks=16
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=2G
#SBATCH --time=01:00:00
#SBATCH --dependency=singleton
#SBATCH --output=tercet-mine-%j.log

# Mines once and publishes. Its arguments go to `tercet mine`: docs/deploying.md.
# Submit it with the cluster's MPI loaded and `tercet` on the PATH.
set -euo pipefail

srun --kill-on-bad-exit tercet mine --publish --out "library-$SLURM_JOB_ID.tercet" "$@"
