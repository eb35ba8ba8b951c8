#!/bin/bash
#SBATCH --array=0-9
#SBATCH --cpus-per-task=4
#SBATCH --mem=4G
# Usage: sbatch frames.sbatch run.h5. Each task sums one frame.
set -eu

mnt=${TMPDIR:-/tmp}/h5mount-$SLURM_JOB_ID
# shellcheck disable=SC2016 # $1 is awk's.
h5mount --threads "$SLURM_CPUS_PER_TASK" "$1" "$mnt" -- \
    awk -F'\t' '{ sum += $1 } END { print sum }' "$mnt/sim/field@$SLURM_ARRAY_TASK_ID.txt"
