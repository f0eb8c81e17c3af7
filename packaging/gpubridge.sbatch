#!/bin/bash
# Starts a node on each machine of a Slurm job, runs a command against them, and drains them.
# Submit it from a folder that all the machines share:
#
#   sbatch --nodes=4 gpubridge.sbatch gpubridge reduce values.npy --op sum
#
#SBATCH --job-name=gpubridge
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
set -euo pipefail

job=$PWD/gpubridge-$SLURM_JOB_ID
saves=${GPUBRIDGE_SAVES:-$job}
export GPUBRIDGE_RENDEZVOUS=$job/cluster GPUBRIDGE_TLS_DIR=$job/tls

# With an authority of its own, the job is closed to the machines' other users and jobs.
mkdir -p "$job"
gpubridge certs "$GPUBRIDGE_TLS_DIR" >/dev/null
clean_up() { rm -rf "$GPUBRIDGE_TLS_DIR" "$GPUBRIDGE_RENDEZVOUS"; }
trap clean_up EXIT

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  gpubridge node --listen 0.0.0.0:0 --data-dir "$saves/data" --state-dir "$saves/state" &
nodes=$!
gpubridge status --wait-for "$SLURM_JOB_NUM_NODES"

drain() {
  local status=$?
  # A signal to srun itself would have it kill the nodes, with no time to save.
  scancel --signal=INT "$SLURM_JOB_ID.0" || true
  wait "$nodes" || ((status != 0)) || status=1
  clean_up
  exit "$status"
}
trap drain EXIT

"$@"
