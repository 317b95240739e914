#!/bin/sh
# As in requeue.sh, with one torchwhy.
#SBATCH --nodes=2
[ "$SLURM_RESTART_COUNT" ] || set -- --late 0 --then "sleep 1; scontrol requeue $SLURM_JOB_ID"
torchwhy run -o run -- srun python train.py "$@"
