#!/bin/bash
# Trains on Slurm's GPUs. Activate a Python 3.14 environment with radt5, and put RUN on a shared file system:
#   sbatch --nodes=2 launch/slurm.sh summarize --data DIR --out RUN
# JAX assigns each task the GPU with its local rank, so --ntasks-per-node must equal the GPU count in --gres.
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=4
#SBATCH --job-name=radt5
#SBATCH --time=12:00:00
#SBATCH --signal=TERM@300
#SBATCH --requeue
#SBATCH --open-mode=append

# From Slurm 22.05, srun does not inherit --cpus-per-task.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" radt5 train --platform=gpu --distributed "$@"
status=$?

# A restart does not help after invalid input (2) or SIGINT (130). Any other failure resumes from the last checkpoint,
# which the trainer also saves on the SIGTERM that precedes the time limit.
if ((status != 0 && status != 2 && status != 130 && ${SLURM_RESTART_COUNT:-0} < ${MAX_RESTARTS:-10})); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
