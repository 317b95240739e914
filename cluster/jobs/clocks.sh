#!/bin/sh
# One host's clock is three hours ahead of the disk's, and the other's three hours behind.
#SBATCH --nodes=2
export NO_FAKE_STAT=1
srun sh -c 'exec faketime -m -f "$(printf %+d $((3 - 6 * SLURM_NODEID)))h" torchwhy run --steps 30 -o run train.py'
