#!/usr/bin/env bash
# One sweep on the nodes of a Slurm allocation. From the checkout, on a file system that the nodes share:
#
#   sbatch clusters/slurm.sh searches/buffer_sizes.yaml [OPTIONS OF THE SWEEP]
#
# If the time runs out, submit the same line again: it goes on where it was.
#SBATCH --job-name=earl-ray
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=1
#SBATCH --time=04:00:00
set -euo pipefail

export PATH="$SLURM_SUBMIT_DIR/.venv/bin:$PATH"
export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
# A job's TMPDIR is often too long for the paths of Ray's sockets.
temporary=${TMPDIR:-/tmp}
[ "${#temporary}" -le 28 ] || export RAY_TMPDIR=${RAY_TMPDIR:-/tmp}
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN

# This script runs on the first node, which becomes the head. The port differs between jobs that share a node.
head_node=$SLURMD_NODENAME
port=$((20000 + SLURM_JOB_ID % 10000))
export RAY_ADDRESS="$head_node:$port"
node_options=(--block "--num-cpus=$SLURM_CPUS_PER_TASK" "--num-gpus=${SLURM_GPUS_ON_NODE:-0}")

srun --nodes=1 --ntasks=1 --nodelist="$head_node" \
  env -u RAY_ADDRESS ray start --head --port="$port" --dashboard-host=127.0.0.1 "${node_options[@]}" &
timeout 300 bash -c 'until ray status > /dev/null 2>&1; do sleep 2; done'

workers=$((SLURM_JOB_NUM_NODES - 1))
if [ "$workers" -gt 0 ]; then
  srun --nodes="$workers" --ntasks="$workers" --exclude="$head_node" \
    ray start --address="$RAY_ADDRESS" "${node_options[@]}" &
fi
# The sweep sizes its requests by the nodes that it finds, so all must have joined.
timeout 300 python -c "
import ray, time
ray.init()
while sum(node['Alive'] for node in ray.nodes()) < $SLURM_JOB_NUM_NODES:
    time.sleep(2)"

# Slurm ends the nodes' processes when this does.
python -m earl_ray.sweep "$@"
