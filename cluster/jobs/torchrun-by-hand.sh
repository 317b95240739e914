#!/bin/sh
# Each agent is started apart, as over ssh, and each has its own name for the first host.
#SBATCH --nodes=2
agent() {
    srun --nodes=1 --ntasks=1 --nodelist="$1" torchwhy run -o run -- \
        torchrun --nnodes 2 --node-rank "$2" --master-addr "$3" train.py
}
agent node1 0 localhost &
agent node2 1 node1
wait
