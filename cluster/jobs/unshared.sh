#!/bin/sh
# Each host records on its own disk, and the folders are copied together.
#SBATCH --nodes=2
srun torchwhy run -o "$TMPDIR/run" -- torchrun --nnodes 2 --rdzv-backend c10d --rdzv-endpoint node1:29400 train.py
[ "$(ls "$TMPDIR"/run/launcher-* | wc -l)" = 1 ] || echo "FAILED: the hosts shared a disk"
mkdir run
srun sh -c 'cp -r "$TMPDIR/run" "run/$(hostname)"'
