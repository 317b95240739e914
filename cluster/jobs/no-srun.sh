#!/bin/sh
# The batch script has SLURM_PROCID and SLURM_NTASKS, but is the only launcher.
#SBATCH --nodes=1 --ntasks=2
torchwhy run -o run -- torchrun --standalone --nproc-per-node 2 train.py
