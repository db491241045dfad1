"""Tests the SkyPilot task and the Slurm script with a fake trainer."""

import json
import os
import subprocess
import zipfile
from pathlib import Path

import pytest
import yaml

from launch.package import find_package
from launch.tpu import run_cli
from tests.support.programs import (
    SPECIAL_ARGUMENTS,
    create_worker_environment,
    read_trainer_arguments,
    set_trainer_exit_status,
    write_programs,
)

CHECKOUT = Path(__file__).parents[2]


def test_skypilot_task_uploads_only_the_job_file_and_runs_it(tmp_path, monkeypatch):
    task = yaml.safe_load((CHECKOUT / "launch/skypilot.yaml").read_text())
    options = ["--data=gs://bucket/data", "--out", "gs://bucket/run", *SPECIAL_ARGUMENTS]
    monkeypatch.chdir(tmp_path)
    assert run_cli(["pack", "--", "summarize", *options]) == 0
    ((remote_path, local_path),) = task["file_mounts"].items()
    assert "workdir" not in task
    assert os.stat(local_path).st_mode & 0o077 == 0
    with zipfile.ZipFile(local_path) as archive:
        code_files = [f"code/{name}" for name in find_package().files]
        assert set(archive.namelist()) == {"__main__.py", "job.json", *code_files}
        assert json.loads(archive.read("job.json"))["requirement"] == "code[tpu]"

    os.rename(local_path, remote_path.replace("~", str(tmp_path)))
    set_trainer_exit_status(tmp_path, 143)
    script = f"{task['setup']}\n{task['run']}"
    result = subprocess.run(["bash", "-ec", script], env=create_worker_environment(tmp_path))
    assert [result.returncode] == task["resources"]["job_recovery"]["recover_on_exit_codes"]
    assert read_trainer_arguments(tmp_path) == ["train", "summarize", "--platform=tpu", "--distributed", *options]


@pytest.mark.parametrize(("exit_status", "expected_start_count"), [(0, 1), (1, 3), (2, 1), (134, 3), (143, 1)])
def test_skypilot_task_restarts_a_crash_but_not_a_user_error(tmp_path, exit_status, expected_start_count):
    task = yaml.safe_load((CHECKOUT / "launch/skypilot.yaml").read_text())
    write_programs(tmp_path / "bin", python3=f"echo started; exit {exit_status}")
    env = {"PATH": f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}", "MAX_RESTARTS": "2"}
    result = subprocess.run(["bash", "-ec", task["run"]], env=env, capture_output=True, text=True)
    assert result.returncode == exit_status
    assert result.stdout.count("started") == expected_start_count


@pytest.mark.parametrize(
    ("exit_status", "restart_count", "expected_requeue_count"),
    [(0, 0, 0), (1, 0, 1), (2, 0, 0), (130, 0, 0), (134, 0, 1), (143, 9, 1), (143, 10, 0), (1, 10, 0)],
)
def test_slurm_script_requeues_all_but_user_errors(tmp_path, exit_status, restart_count, expected_requeue_count):
    job_variables = {"SLURM_JOB_ID": "7", "SLURM_CPUS_PER_TASK": "6", "SLURM_RESTART_COUNT": str(restart_count)}
    env = create_worker_environment(tmp_path) | job_variables
    write_programs(tmp_path / "bin", srun='echo "srun $1"; exec "${@:2}"', scontrol='echo "scontrol $*"')
    set_trainer_exit_status(tmp_path, exit_status)
    command = [CHECKOUT / "launch/slurm.sh", "demo", *SPECIAL_ARGUMENTS]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == exit_status
    assert "srun --cpus-per-task=6" in result.stdout
    assert result.stdout.count("scontrol requeue 7") == expected_requeue_count
    assert read_trainer_arguments(tmp_path) == ["train", "--platform=gpu", "--distributed", "demo", *SPECIAL_ARGUMENTS]
