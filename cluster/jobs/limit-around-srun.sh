#!/bin/sh
# Stopping at --steps must end the tasks on every host, and not srun alone.
#SBATCH --nodes=2
torchwhy run --steps 30 -o run -- srun sh -c 'python train.py; sleep 600'
sleep 2
squeue --noheader --steps --format=%i | grep -v batch | sed 's/^/FAILED: left running: /'
