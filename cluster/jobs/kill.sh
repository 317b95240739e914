#!/bin/sh
# SIGKILL leaves torchwhy no time. It goes to the step: sent to the whole job, it is an ordinary cancellation.
#SBATCH --nodes=2
srun torchwhy run -o run train.py --then "scancel --signal=KILL $SLURM_JOB_ID.0"
