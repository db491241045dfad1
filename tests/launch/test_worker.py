"""Tests the commands that the launcher sends to workers, with a local directory as the worker's home directory."""

import ast
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from launch import remote
from launch.job import Job, write_job_file
from launch.package import SourceTree, find_package
from launch.worker import TRAINER_PYTHON_VERSION, WORKER_INDEX_FILE
from tests.support.programs import create_worker_environment, read_trainer_pids, set_trainer_exit_status, wait_until

CHECKOUT = Path(__file__).parents[2]


class LocalWorker:
    """Runs the launcher's shell commands locally, as ssh would run them on a worker."""

    def __init__(self, home_directory, env):
        self.home_directory = home_directory
        self.env = env

    def run_command(self, shell_command):
        command = ["bash", "-c", shell_command]
        result = subprocess.run(command, cwd=self.home_directory, env=self.env, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def install_job(self, job):
        write_job_file(job, self.home_directory / remote.UPLOAD_FILE)
        (self.home_directory / WORKER_INDEX_FILE).write_text("0")
        self.run_command(remote.INSTALL_COMMAND)

    def start_trainer(self, attempt_id):
        self.run_command(remote.START_COMMAND.format(attempt_id=attempt_id))

    def fetch_status(self):
        (response,) = remote.parse_responses(self.run_command(remote.REPORT_COMMAND))
        return remote.WorkerStatus.from_response(response)

    def fetch_log(self):
        (log,) = remote.parse_responses(self.run_command(remote.LOG_COMMAND.format(offset=0)))
        return log

    def wait_for_exit(self, poll_seconds=0.05):
        wait_until(lambda: not self.fetch_status().is_running, timeout_seconds=900, poll_seconds=poll_seconds)
        return self.fetch_status()


@pytest.fixture
def worker(tmp_path):
    worker = LocalWorker(tmp_path, create_worker_environment(tmp_path))
    yield worker
    worker.run_command(remote.STOP_COMMAND)


@pytest.fixture
def running_worker(worker):
    worker.install_job(Job(["demo"], SourceTree(files={})))
    worker.start_trainer("first")
    wait_until(lambda: read_trainer_pids(worker.home_directory))
    return worker


def test_worker_script_parses_as_python_3_10():
    ast.parse((CHECKOUT / "launch/worker.py").read_text(), feature_version=(3, 10))


def test_trainer_uses_the_python_version_of_the_project():
    assert (CHECKOUT / ".python-version").read_text().strip() == TRAINER_PYTHON_VERSION


def test_new_worker_reports_no_job(worker):
    assert worker.fetch_status() == remote.WorkerStatus()


def test_repeated_commands_do_not_start_a_second_trainer(running_worker):
    running_worker.run_command(remote.INSTALL_COMMAND)
    running_worker.start_trainer("first")
    running_worker.start_trainer("second")
    assert running_worker.fetch_status().is_running

    set_trainer_exit_status(running_worker.home_directory, 1)
    assert running_worker.wait_for_exit().exit_status == 1
    running_worker.start_trainer("first")
    assert running_worker.fetch_status().exit_status == 1
    assert len(read_trainer_pids(running_worker.home_directory)) == 1


def test_stopped_trainer_saves_and_can_be_restarted(running_worker):
    running_worker.run_command(remote.STOP_COMMAND)
    assert running_worker.fetch_status().exit_status == 143
    assert running_worker.fetch_log().endswith("saved\n")
    running_worker.start_trainer("second")
    assert str(running_worker.fetch_status()) == "worker 0 is training"


def test_killed_process_group_is_reported_as_not_running(running_worker):
    (trainer_pid,) = read_trainer_pids(running_worker.home_directory)
    os.killpg(os.getpgid(trainer_pid), signal.SIGKILL)
    assert str(running_worker.wait_for_exit()) == "worker 0 is not running"


def install_checkout(directory):
    """Installs a copy of the checkout under `directory`, without dependencies, and returns the installed package."""
    for name, path in find_package().files.items():
        (directory / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, directory / "source" / name)
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target=site-packages", "./source"]
    subprocess.run(command, cwd=directory, check=True)
    return find_package(directory / "site-packages/radt5_launch")


@pytest.mark.release
@pytest.mark.parametrize("origin", ["checkout", "installation"])
def test_real_package_installs_and_trains(worker, origin):
    from tests.support import tiny

    if not sys.version.startswith(f"{TRAINER_PYTHON_VERSION}."):
        pytest.skip(f"needs Python {TRAINER_PYTHON_VERSION}")
    home_directory = worker.home_directory
    package = find_package() if origin == "checkout" else install_checkout(home_directory)
    # Nothing is faked: pip installs uv, and uv installs JAX, without the TPU runtime.
    bin_directory = home_directory / "real_bin"
    bin_directory.mkdir()
    (bin_directory / "python3").symlink_to(os.path.realpath(sys.executable))
    worker.env = {**os.environ, "HOME": str(home_directory), "PATH": f"{bin_directory}{os.pathsep}{os.defpath}"}
    worker.env.pop("PYTHONPATH", None)

    run_directory = home_directory / "it's a $(run)"
    arguments = ["summarize", "--platform=cpu", f"model={tiny.write_model(home_directory / 'model')}"]
    arguments += ["train.steps=2", "decode.max_length=4", "train.log_every=1"]
    arguments += ["--data", str(tiny.write_corpus(home_directory / "data")), "--out", str(run_directory)]
    worker.install_job(Job(arguments, package, env={"UV_PYTHON_DOWNLOADS": "never"}))
    assert worker.run_command("radt5/venv/bin/python -V").startswith(f"Python {TRAINER_PYTHON_VERSION}.")
    worker.start_trainer("first")
    assert worker.wait_for_exit(poll_seconds=2).exit_status == 0, worker.fetch_log()
    assert [record["step"] for record in tiny.read_jsonl(run_directory / "summarize/log.jsonl")] == [1, 2]
    for name in ("radt5/venv", ".cache"):  # These are large, and pytest retains old temporary directories.
        shutil.rmtree(home_directory / name, ignore_errors=True)
