#!/usr/bin/env bash
# sbatch train.sbatch model.toml [FLAG...]: trains on 4 nodes of 8 GPUs, over as many jobs as it takes.
#SBATCH --nodes=4 --ntasks-per-node=1 --gpus-per-node=8 --cpus-per-task=32
#SBATCH --time=24:00:00 --signal=B:USR1@900
#SBATCH --requeue --open-mode=append

if [[ " $* " == *" --restart "* ]]; then
  echo "with --restart, each requeued job would start from step 1; choose another output.dir" >&2
  exit 2
fi

# 15 minutes before the limit: have the run save and stop, and then queue it again.
trap 'scancel --signal=TERM "$SLURM_JOB_ID.0"; wait; scontrol requeue "$SLURM_JOB_ID"' USR1

srun --mpi=pmix --cpus-per-task=32 --kill-on-bad-exit \
  autosp-run "$@" &
wait $!
