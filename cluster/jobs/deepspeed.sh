#!/bin/sh
# DeepSpeed's launcher is started apart on each host.
#SBATCH --nodes=2
export DS_ACCELERATOR=cpu
# DeepSpeed compiles an operator when it first starts, which takes far longer than the training. Keep it beside Python.
export TORCH_EXTENSIONS_DIR="$(python -c 'import sys; print(sys.prefix)')/extensions"
python -c 'import deepspeed.comm.torch; deepspeed.comm.torch.build_shm_op()'
printf '%s slots=1\n' node1 node2 > hostfile
launcher() {
    srun --nodes=1 --ntasks=1 --nodelist="$1" torchwhy run -o run -- \
        deepspeed --hostfile hostfile --no_ssh --node_rank "$2" --master_addr node1 train_deepspeed.py
}
launcher node1 0 &
launcher node2 1
wait
