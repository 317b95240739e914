#!/bin/sh
# Both attempts name the same folder. The first is longer, and another rank is late in it.
#SBATCH --nodes=2
[ "$SLURM_RESTART_COUNT" ] || set -- --late 0 --then "sleep 1; scontrol requeue $SLURM_JOB_ID"
srun torchwhy run -o run train.py "$@"
