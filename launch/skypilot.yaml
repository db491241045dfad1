# Trains on a spot TPU that SkyPilot recreates after a preemption. Run both commands in the same directory:
#   radt5-launch pack -- summarize --data gs://BUCKET/data --out gs://BUCKET/run
#   sky jobs launch launch/skypilot.yaml --infra gcp/REGION
name: radt5

resources:
  infra: gcp
  accelerators: tpu-v6e-8
  accelerator_args:
    runtime_version: v2-alpha-tpuv6e
  use_spot: true
  job_recovery:
    recover_on_exit_codes: [143]  # The trainer saved a checkpoint and exited on SIGTERM.

# No workdir: it would upload every file that git does not ignore, reports included.
file_mounts:
  ~/radt5-job.pyz: build/radt5-job.pyz

# The image's python3 runs the job file, which installs Python 3.14 and the package with uv.
setup: python3 ~/radt5-job.pyz install

# A crash is restarted here, since SkyPilot's max_restarts_on_errors would also restart invalid input (status 2).
run: |
  for attempt in $(seq 0 "${MAX_RESTARTS:-10}"); do
    status=0
    python3 ~/radt5-job.pyz train || status=$?
    case $status in 0 | 2 | 130 | 143) break ;; esac
  done
  exit $status
