#!/bin/sh
# The two components have different job ids and numbers of tasks.
#SBATCH --nodelist=node1 --ntasks=1
#SBATCH hetjob
#SBATCH --nodelist=node2 --ntasks=2
srun --het-group=0,1 torchwhy run -o run train.py
