#!/bin/sh
# The script starts a Ray of its own.
#SBATCH --nodes=1
torchwhy run -o run train_ray.py
