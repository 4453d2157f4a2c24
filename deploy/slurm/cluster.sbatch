#!/bin/bash
#SBATCH --job-name=swiftdask
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=0
#SBATCH --time=12:00:00
#
# Usage: DASK_CONFIG=certs/dask.yaml sbatch cluster.sbatch [COMMAND...]
#
# Starts a scheduler on the first node and a worker on each node, under mutual TLS. With a command, runs it
# with DASK_SCHEDULER_ADDRESS set, and ends when it does. Without one, serves until the time limit. Jobs are
# kept in ./swiftdask-state, so the next allocation from this folder takes up any that are unfinished.
set -euo pipefail

: "${DASK_CONFIG:?Set DASK_CONFIG to the dask.yaml that make-certs.sh wrote}"
port=${SWIFTDASK_PORT:-8786}
export DASK_SCHEDULER_ADDRESS=tls://$SLURMD_NODENAME:$port
export DASK_SWIFTDASK__STATE_DIR=${DASK_SWIFTDASK__STATE_DIR:-$PWD/swiftdask-state}
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
export DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT=300s # Python starts slowly on a shared file system.
# Other users may share a node's loopback, so the HTTP ports serve nothing but a health check.
export DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES='["distributed.http.health"]'
export DASK_DISTRIBUTED__WORKER__HTTP__ROUTES='["distributed.http.health"]'
no_pages=(--no-dashboard --dashboard-address 127.0.0.1:0)

dask scheduler --preload swiftdask.service --protocol tls --host 0.0.0.0 --port "$port" "${no_pages[@]}" &
scheduler=$!
trap 'kill "$scheduler" 2>/dev/null && wait' EXIT # The workers leave when the scheduler does.

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" dask worker "$DASK_SCHEDULER_ADDRESS" "${no_pages[@]}" \
    --nthreads "$SLURM_CPUS_PER_TASK" --death-timeout 300 &

echo "The scheduler is at $DASK_SCHEDULER_ADDRESS"
if (($#)); then
    "$@"
else
    wait "$scheduler"
fi
