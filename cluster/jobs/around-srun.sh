#!/bin/sh
# One torchwhy, in the batch script.
#SBATCH --nodes=2
torchwhy run -o run -- srun python train.py
