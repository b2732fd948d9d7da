#!/bin/bash
#SBATCH --job-name=tercet-mine
#SBATCH --ntasks=16
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=2G
#SBATCH --time=01:00:00
#SBATCH --dependency=singleton
#SBATCH --output=tercet-mine-%j.log

# Mines once and publishes. Its arguments go to `tercet mine`: docs/deploying.md.
# It needs the cluster's MPI loaded, and `tercet` on the PATH. sbatch passes on your shell's environment, but scrontab
# does not, so it first reads job-environment.sh in its working directory, if there is one.
if [[ -f job-environment.sh ]]; then
  set -e
  source ./job-environment.sh
fi
set -euo pipefail

if ! command -v tercet >/dev/null; then
  echo "tercet is not on the PATH: put it there in $PWD/job-environment.sh" >&2
  exit 1
fi
srun --export=ALL --kill-on-bad-exit tercet mine --publish --out "library-$SLURM_JOB_ID.tercet" "$@"
