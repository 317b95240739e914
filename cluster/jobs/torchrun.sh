#!/bin/sh
# An agent on each host, with two ranks each.
#SBATCH --nodes=2
# Many scripts have these lines. Here they give every task the same rank, which torchrun then replaces.
export RANK=$SLURM_PROCID WORLD_SIZE=4
srun torchwhy run -o run -- torchrun --nnodes 2 --nproc-per-node 2 \
    --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" --rdzv-endpoint node1:29400 train.py --late 3
