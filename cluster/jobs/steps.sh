#!/bin/sh
# Two steps of one job, with the same port.
#SBATCH --nodes=2
srun torchwhy run train.py
srun torchwhy run -o run train.py --late 0
