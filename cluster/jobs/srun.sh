#!/bin/sh
# One torchwhy for each task, with no folder named.
#SBATCH --nodes=2
srun torchwhy run train.py
