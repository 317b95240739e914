#!/bin/sh
# torchrun starts its ranks again.
#SBATCH --nodes=2
srun torchwhy run -o run -- torchrun --nnodes 2 --max-restarts 1 \
    --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" --rdzv-endpoint node1:29400 train_restart.py
