"""Which failures of the real `radt5` command the supervisor restarts."""

import subprocess
import sys

import pytest

from launch import LaunchError, gcloud, remote, supervisor

FAILING_COMMAND_SCRIPT = """
from radt5_jax.errors import TransientError, run_command
def raise_error():
    raise {}("failed")
run_command(raise_error)
"""
MAX_RESTARTS = 2


def count_trainer_starts(trainer_arguments, tmp_path, monkeypatch):
    """Supervises a trainer that is `python` with `trainer_arguments`, on a TPU that is always ready."""
    exit_statuses = []

    def run_trainer(_launch):
        exit_statuses.append(subprocess.run([sys.executable, *trainer_arguments], cwd=tmp_path).returncode)

    monkeypatch.setattr(supervisor, "wait_until_ready", lambda _: None)
    monkeypatch.setattr(supervisor, "start_trainers", run_trainer)
    monkeypatch.setattr(remote, "fetch_statuses", lambda _: [remote.WorkerStatus(0, exit_status=exit_statuses[-1])])
    monkeypatch.setattr(remote, "print_new_logs", lambda *_: None)
    launch = supervisor.Launch(
        tpu=gcloud.Tpu("pod", "p", "z"),
        create_options=gcloud.resolve_create_options("v6e-8", runtime=None, spot=False, extra_flags=[]),
        job_id="job",
        job_path=tmp_path,
        max_restarts=MAX_RESTARTS,
        poll_seconds=0,
        keep_tpu=False,
    )
    with pytest.raises(LaunchError):
        supervisor.train_with_restarts(launch, tpu_exists=True)
    return len(exit_statuses)


@pytest.mark.parametrize("error_type", ["OSError", "TransientError", "RuntimeError"])
def test_crashed_trainer_is_restarted_up_to_max_restarts(error_type, tmp_path, monkeypatch):
    arguments = ["-c", FAILING_COMMAND_SCRIPT.format(error_type)]
    assert count_trainer_starts(arguments, tmp_path, monkeypatch) == 1 + MAX_RESTARTS


def test_trainer_with_an_invalid_recipe_is_not_restarted(tmp_path, monkeypatch, capfd):
    arguments = ["-m", "radt5_jax", "train", "demo", "train.epoks=1", "--out", "run"]
    assert count_trainer_starts(arguments, tmp_path, monkeypatch) == 1
    assert "unknown key 'epoks'" in capfd.readouterr().err
