#!/bin/sh
# Ray is running on both hosts before torchwhy is, so its workers inherit nothing from the script.
#SBATCH --nodes=2
node() {
    host=$1
    shift
    srun --nodes=1 --ntasks=1 --nodelist="$host" ray start --block --num-cpus=1 --object-store-memory=100000000 \
        "$@" > "ray-$host.log" 2>&1 &
    until grep -qs "Ray runtime started" "ray-$host.log"; do
        grep -s "^srun: error" "ray-$host.log" && exit 1
        sleep 0.5
    done
}
export PYTHONUNBUFFERED=1
# Into the cluster's own home folder.
ray get-auth-token --generate > /dev/null
node node1 --head --port=6379 --include-dashboard=false --disable-usage-stats
export RAY_ADDRESS=node1:6379
node node2 --address="$RAY_ADDRESS"
torchwhy run -o run train_ray.py
