#!/bin/sh
# Lightning takes its ranks from SLURM, requeues the job, and resumes.
#SBATCH --nodes=2 --ntasks-per-node=1
srun torchwhy run -o run train_lightning.py
