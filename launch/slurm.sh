#!/usr/bin/env bash
# One run as a Slurm job, which resumes after preemption and after its time limit:
#   sbatch --nodes=2 --gpus-per-node=8 launch/slurm.sh --config strips_casia_b
# Submit it from a shared directory, with the environment active.
#SBATCH --job-name=gait-jax
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# Slurm ends a job by sending SIGTERM to all its processes. It then requeues a preempted job itself,
# and a cancelled one must stay cancelled.
is_ending=0
trap 'is_ending=1' TERM

# srun answers SIGTERM by killing its tasks before they can save, so one node runs without it.
if ((SLURM_JOB_NUM_NODES == 1)); then
  trap 'kill -TERM $!' USR1
  python -m gait_jax.main run "$@" &
else
  if [[ $(srun --help) == *--ignore-signals* ]]; then # Since Slurm 26.05.
    srun_options=(--ignore-signals=TERM)
  else
    echo "This srun has no --ignore-signals. A preemption without GraceTime resumes from the last periodic checkpoint." >&2
  fi
  trap 'scancel --signal=TERM "$SLURM_JOB_ID"' USR1 # It signals the tasks, and not this shell.
  coordinator=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
  set -- "$@" --coordinator "$coordinator:$((20000 + SLURM_JOB_ID % 10000))" --hosts "$SLURM_JOB_NUM_NODES"
  srun "${srun_options[@]}" bash -c 'exec python -m gait_jax.main run "$@" --host-index "$SLURM_PROCID"' task "$@" &
fi

while kill -0 $! 2>/dev/null; do wait $! || true; done # A trapped signal interrupts `wait`.
status=0
wait $! || status=$?

# Only the tasks received SIGTERM: the time limit is near, or a grace period has begun.
if ((status == 143 && !is_ending)); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
