#!/bin/sh
# After `sbatch --export=NONE`, srun passes on only the variables that are named.
#SBATCH --nodes=2
# sbatch itself would start from the login shell's PATH, which has no torchwhy.
export SLURM_EXPORT_ENV=NONE
torchwhy run -o run -- srun /bin/sh -c "MASTER_ADDR=node1 MASTER_PORT=29500 $(command -v python) train.py"
