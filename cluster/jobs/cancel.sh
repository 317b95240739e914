#!/bin/sh
# scancel sends SIGTERM to every process.
#SBATCH --nodes=2
srun torchwhy run -o run train.py --then "scancel $SLURM_JOB_ID"
