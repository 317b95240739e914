#!/bin/sh
# SIGKILL leaves torchwhy no time either.
#SBATCH --nodes=2
srun torchwhy run -o run train.py --then "scancel --signal=KILL $SLURM_JOB_ID"
