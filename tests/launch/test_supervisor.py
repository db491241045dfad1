"""Tests how the supervisor handles failures, with gcloud mocked."""

import pytest

from launch import LaunchError, gcloud, remote, supervisor
from launch.remote import WorkerStatus

READY_RESOURCE = gcloud.Resource(state="READY", accelerator="v6e-8", is_managed=True, detail="")


@pytest.fixture
def launch(tmp_path):
    return supervisor.Launch(
        tpu=gcloud.Tpu("pod", "p", "z"),
        create_options=gcloud.resolve_create_options("v6e-8", runtime=None, spot=False, extra_flags=[]),
        job_id="job",
        job_path=tmp_path,
        max_restarts=0,
        poll_seconds=0,
        keep_tpu=False,
    )


def raise_network_error(*_):
    raise LaunchError("No route.")


@pytest.mark.parametrize(
    ("exit_statuses", "expected_type"),
    [
        (["running", 0], type(None)),
        ([0, 0], type(None)),
        (["running", 2], LaunchError),
        ([134, 2], LaunchError),
        ([1, 2], LaunchError),
        ([134, 1], supervisor.TrainerStoppedError),
        (["running", 1], supervisor.TrainerStoppedError),
        ([130, 130], LaunchError),
        ([1, 143], supervisor.TrainerStoppedError),
        ([1, None], supervisor.TrainerStoppedError),
        (["running", 139], supervisor.TrainerStoppedError),
    ],
)
def test_classify_failure_distinguishes_fatal_errors_from_interruptions(exit_statuses, expected_type):
    statuses = [
        WorkerStatus(is_running=True) if exit_status == "running" else WorkerStatus(exit_status=exit_status)
        for exit_status in exit_statuses
    ]
    assert type(supervisor.classify_failure(statuses)) is expected_type


def test_unreachable_api_leaves_the_tpu_running_and_logs_the_delete_command(launch, monkeypatch, capsys):
    monkeypatch.setattr(gcloud, "find_resource", lambda tpu: (tpu, READY_RESOURCE))
    monkeypatch.setattr(gcloud, "describe_resource", raise_network_error)
    with pytest.raises(SystemExit):
        supervisor.supervise_job(launch)
    assert "tpu-vm delete pod" in capsys.readouterr().err.split("left running")[1]


def test_ready_tpu_with_unreachable_workers_is_treated_as_lost(launch, monkeypatch):
    monkeypatch.setattr(gcloud, "describe_resource", lambda tpu: READY_RESOURCE)
    monkeypatch.setattr(remote, "fetch_statuses", raise_network_error)
    with pytest.raises(supervisor.TpuLostError, match="did not respond"):
        supervisor.monitor_trainers(launch)
