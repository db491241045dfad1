"""Tests the launcher end to end with the real gcloud, against a fake API in a loopback-only network namespace."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.support.namespace import create_loopback_namespace
from tests.support.programs import (
    SPECIAL_ARGUMENTS,
    create_worker_environment,
    read_trainer_arguments,
    read_trainer_pids,
    set_trainer_exit_status,
    wait_until,
)
from tests.support.tpu_api import FakeTpuApi, create_server

pytestmark = pytest.mark.skipif(not all(map(shutil.which, ["gcloud", "ssh-keygen"])), reason="needs gcloud and ssh")

TPU_ARGUMENTS = ["pod", "--project=p", "--zone=z", "--poll-seconds=0"]
PATH_OPTIONS = ["--data", "gs://bucket/data", "--out", "gs://bucket/run"]
TIMEOUT_SECONDS = 300


class CloudFixture:
    """Runs commands in the namespace, with gcloud configured for the fake API. Methods act on the latest command."""

    def __init__(self, directory, namespace_prefix, port):
        self.directory = directory
        self.namespace_prefix = namespace_prefix
        self.processes = []
        self.log_path = None
        self.api = FakeTpuApi(directory / "workers")
        self.env = {
            **create_worker_environment(directory),
            "CLOUDSDK_PYTHON": os.environ.get("CLOUDSDK_PYTHON", ""),
            "CLOUDSDK_CONFIG": str(directory / "gcloud"),
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_TPU": f"http://127.0.0.1:{port}/",
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE": f"http://127.0.0.1:{port}/compute/v1/",
            "CLOUDSDK_AUTH_DISABLE_CREDENTIALS": "true",
            "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
            "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING": "true",
            "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
        }

    def start_process(self, command):
        self.log_path = self.directory / f"output-{len(self.processes)}"
        with self.log_path.open("w") as log_file:
            process = subprocess.Popen(
                # If pytest runs as a background job, its children inherit an ignored SIGINT.
                [*self.namespace_prefix, "env", "--default-signal=INT", *command],
                cwd=Path(__file__).parents[2],
                env=self.env,
                stdout=log_file,
                stderr=log_file,
                start_new_session=True,
            )
        self.processes.append(process)

    def start_launcher(self, command, *arguments):
        self.start_process([sys.executable, "-m", "launch.tpu", command, *TPU_ARGUMENTS, *arguments])

    def start_run(self, *flags, trainer_options=()):
        recipe_path = self.directory / "my recipe.yaml"
        recipe_path.write_text("seed: 0")
        trainer_arguments = [str(recipe_path), *PATH_OPTIONS, *trainer_options]
        self.start_launcher("run", "--accelerator=v5e-16", *flags, "--", *trainer_arguments)

    @property
    def output(self):
        return self.log_path.read_text()

    def wait_for_output(self, text, count=1):
        wait_until(lambda: self.output.count(text) >= count or self.processes[-1].poll() is not None)
        assert self.output.count(text) >= count, self.output

    def wait_for_exit(self, expected_status):
        assert self.processes[-1].wait(TIMEOUT_SECONDS) == expected_status, self.output
        assert "Traceback" not in self.output
        return self.output

    def send_sigint(self):
        os.killpg(self.processes[-1].pid, signal.SIGINT)

    def finish_training(self, exit_status):
        set_trainer_exit_status(self.directory, exit_status)

    def run_printed_delete_command(self):
        commands = [line for line in self.output.splitlines() if line.startswith("  gcloud")]
        self.start_process([*shlex.split(commands[-1]), "--quiet"])
        self.wait_for_exit(0)


@pytest.fixture
def cloud(tmp_path):
    with create_loopback_namespace() as (namespace_prefix, listener):
        cloud = CloudFixture(tmp_path, namespace_prefix, port=listener.getsockname()[1])
        server = create_server(cloud.api, listener)
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.05}).start()
        yield cloud
        for process in cloud.processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        cloud.api.kill_workers()
        server.shutdown()


def test_run_creates_a_pod_passes_arguments_verbatim_and_deletes_it(cloud):
    cloud.api.add_worker()
    flags = ["--env", "NOTE=$HOME ≤5", "--create-flag=--internal-ips", "--route=internal"]
    cloud.start_run(*flags, trainer_options=SPECIAL_ARGUMENTS)
    cloud.wait_for_output("step 1 of $HOME ≤5", count=2)
    for home_directory in cloud.api.home_directories:
        _, recipe, *options = read_trainer_arguments(home_directory)
        assert options == ["--platform=tpu", "--distributed", *PATH_OPTIONS, *SPECIAL_ARGUMENTS]
        assert (home_directory / "radt5" / recipe).read_text() == "seed: 0"
    assert not list(cloud.directory.rglob("ran"))

    cloud.finish_training(0)
    output = cloud.wait_for_exit(0)
    assert output.count("step 1") == output.count("last step") == 2
    assert cloud.api.events == ["create", "delete"]
    node = cloud.api.create_requests[0]
    assert node["acceleratorType"] == "v5litepod-16"
    assert node["runtimeVersion"] == "v2-alpha-tpuv5-lite"
    assert not node["networkConfig"]["enableExternalIps"]


def test_sigint_while_queued_deletes_the_queued_resource(cloud):
    cloud.api.queue_states = ["WAITING_FOR_RESOURCES"]
    cloud.start_run("--queued")
    cloud.wait_for_output("WAITING_FOR_RESOURCES")
    cloud.send_sigint()
    cloud.wait_for_exit(130)
    assert cloud.api.events == ["create", "delete"]


@pytest.mark.slow
def test_preempted_queued_resource_is_deleted_recreated_and_resumed(cloud):
    cloud.start_run("--queued", "--spot")
    cloud.wait_for_output("step 1")
    cloud.api.preempt_node()
    cloud.finish_training(0)
    assert "SUSPENDED" in cloud.wait_for_exit(0)
    assert cloud.api.events == ["create", "delete", "create", "delete"]
    assert len(read_trainer_pids(cloud.directory)) == 2
    first_request, second_request = cloud.api.create_requests
    assert "spot" in first_request
    assert second_request == first_request


@pytest.mark.release
def test_max_restarts_applies_when_a_preempted_tpu_cannot_be_recreated(cloud):
    cloud.api.injected_errors["POST", 2] = "FAILED_PRECONDITION"
    cloud.start_run("--spot", "--max-restarts=1")
    cloud.wait_for_output("step 1")
    cloud.api.preempt_node()
    output = cloud.wait_for_exit(1)
    assert "PREEMPTED" in output
    assert "Reached --max-restarts=1" in output
    assert cloud.api.events == ["create", "delete", "rejected"]
    assert cloud.api.create_requests[0]["schedulingConfig"]["spot"]


@pytest.mark.release
def test_killed_trainer_restarts_all_workers_and_fatal_exit_status_does_not(cloud):
    cloud.api.add_worker()
    cloud.start_run()
    cloud.wait_for_output("step 1", count=2)
    os.kill(read_trainer_pids(cloud.directory)[0], signal.SIGKILL)
    cloud.wait_for_output("step 1", count=4)
    cloud.finish_training(2)
    assert "exited with status 2." in cloud.wait_for_exit(1)
    assert len(read_trainer_pids(cloud.directory)) == 4
    assert cloud.api.events == ["create", "delete"]


@pytest.mark.slow
def test_failed_queued_resource_is_reported_and_deleted(cloud):
    cloud.api.queue_states = ["FAILED"]
    cloud.start_run("--queued")
    assert "FAILED. No capacity." in cloud.wait_for_exit(1)
    assert cloud.api.events == ["create", "delete"]


@pytest.mark.slow
def test_failed_install_and_failed_delete_are_both_reported(cloud):
    cloud.api.injected_errors["DELETE", 1] = "PERMISSION_DENIED"
    cloud.start_run("--env", "INSTALL_ERROR=No such package")
    output = cloud.wait_for_exit(1)
    assert "No such package" in output
    assert "pod may still exist" in output
    assert "PERMISSION_DENIED" in output

    cloud.api.injected_errors.clear()
    cloud.run_printed_delete_command()
    assert cloud.api.events == ["create", "delete"]


@pytest.mark.slow
def test_training_survives_sigint_and_supports_status_reattach_logs_and_delete(cloud):
    cloud.start_run("--queued")
    cloud.wait_for_output("step 1")
    cloud.send_sigint()
    exit_message = cloud.wait_for_exit(130).split("left running")[1]
    assert "queued-resources delete pod --project=p --zone=z --force" in exit_message

    cloud.start_launcher("status")
    assert "worker 0 is training" in cloud.wait_for_exit(0)

    cloud.start_run(trainer_options=["seed=1"])
    assert "training with other arguments" in cloud.wait_for_exit(1)

    cloud.start_run("--keep")
    cloud.wait_for_output("already running")
    cloud.finish_training(0)
    assert "pod is not deleted, because --keep is set" in cloud.wait_for_exit(0)

    cloud.start_launcher("logs", "--follow")
    assert cloud.wait_for_exit(0) == "[worker 0] step 1 of \n[worker 0] last step\n"
    assert cloud.api.events == ["create"]
    assert len(read_trainer_pids(cloud.directory)) == 1

    cloud.start_launcher("delete")
    cloud.wait_for_exit(0)
    assert cloud.api.events == ["create", "delete"]


@pytest.mark.slow
def test_unmanaged_tpu_is_not_modified(cloud):
    cloud.api.boot_node({"acceleratorType": "v5litepod-16"})
    cloud.start_run()
    assert "not created by this launcher" in cloud.wait_for_exit(1)
    assert cloud.api.node
    assert not cloud.api.events
