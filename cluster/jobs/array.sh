#!/bin/sh
# Two tasks of an array, at the same time on the same hosts.
#SBATCH --nodes=2 --array=0-1
export MASTER_PORT=$((29500 + SLURM_ARRAY_TASK_ID))
srun torchwhy run -o "run-$SLURM_ARRAY_TASK_ID" train.py --late "$SLURM_ARRAY_TASK_ID"
