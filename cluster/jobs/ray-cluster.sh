#!/bin/sh
# Ray is running on both hosts before torchwhy is, so its workers inherit nothing from the script.
#SBATCH --nodes=2
node() {
    host=$1
    shift
    srun --nodes=1 --ntasks=1 --nodelist="$host" ray start --block --num-cpus=1 --object-store-memory=100000000 \
        --node-ip-address="$(getent hosts "$host" | cut -d' ' -f1)" "$@" > "ray-$host.log" 2>&1 &
    until grep -qs "Ray runtime started" "ray-$host.log"; do sleep 0.5; done
}
export PYTHONUNBUFFERED=1
node node1 --head --port=6379 --include-dashboard=false --disable-usage-stats
export RAY_ADDRESS=node1:6379
node node2 --address="$RAY_ADDRESS"
torchwhy run -o run train_ray.py
