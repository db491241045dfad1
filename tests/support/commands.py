"""A small two-stage recipe, and helpers that run `radt5` in subprocesses and compare its runs."""

import os
import socket
import subprocess
import sys
import tempfile
import time
import weakref
from pathlib import Path

import jax
import numpy as np

from radt5_jax.config.schema import MeshConfig
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.inference.loading import open_model
from tests.support import tiny

RECIPE = """
model: {model}
train: {{batch_size: 8, learning_rate: 0.01, max_buckets: 1, log_every: 1, checkpoint_every: 3}}
decode: {{beams: 2, max_length: 8}}
stages:
  first: {{tasks: [nli], evaluate: [], train: {{epochs: 1.5, eval_every: 4}}}}
  second: {{init: first, tasks: [summarize], evaluate: [nli], train: {{epochs: 2, accumulate: 2, keep: last}}}}
"""
STAGES = ("first", "second")
TIMEOUT_SECONDS = 300


class LoggedProcess(subprocess.Popen):
    """A subprocess whose stdout and stderr go to a temporary file.

    With a pipe, a process blocks once it has written 64 KiB that nobody reads. In a cluster, that also blocks the
    process that the test is waiting for.
    """

    def __init__(self, command, **options):
        descriptor, path = tempfile.mkstemp(suffix=".log")
        self._log_path = Path(path)
        weakref.finalize(self, os.unlink, path)
        with open(descriptor, "wb") as log_file:
            super().__init__(command, stdout=log_file, stderr=subprocess.STDOUT, **options)

    def read_output(self):
        return self._log_path.read_text(errors="replace")


def write_recipe(directory, model):
    path = directory / "recipe.yaml"
    path.write_text(RECIPE.format(model=model))
    return path


def start_command(*arguments, device_count=1, prefix=(), env=None):
    """Starts `radt5` with `arguments` on `device_count` CPU devices. `prefix` is a wrapper command, such as nsenter."""
    command = [*prefix, sys.executable, "-m", "radt5_jax", *map(str, arguments)]
    return LoggedProcess(command, env=os.environ | {"JAX_NUM_CPU_DEVICES": str(device_count)} | (env or {}))


def start_process_pair(*arguments, per_process_arguments=((), ())):
    """Starts `radt5` with `arguments` in a cluster of two processes on loopback, with two devices each."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    cluster_options = ["--coordinator", f"127.0.0.1:{port}", "--processes", 2]
    return [
        start_command(*arguments, *extra_arguments, *cluster_options, "--process-id", process_id, device_count=2)
        for process_id, extra_arguments in enumerate(per_process_arguments)
    ]


def wait_for_exit(process, expected_code=0):
    """Asserts that `process` exits with `expected_code`, and returns its output. Kills it after TIMEOUT_SECONDS."""
    try:
        process.communicate(timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired as error:
        error.add_note(process.read_output())
        raise
    finally:
        process.kill()
    output = process.read_output()
    assert process.returncode == expected_code, output
    return output


def wait_until(condition, process):
    """Polls `condition` and returns True once it holds, or returns False if `process` exits first."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, process.read_output()
        if process.poll() is not None:
            return False
        time.sleep(0.002)
    return True


def count_logged_steps(run_directory):
    return sum(path.read_text().count("\n") for path in run_directory.glob("*/log.jsonl"))


def read_log_column(run_directory, key):
    return [record[key] for stage in STAGES for record in tiny.read_jsonl(run_directory / stage / "log.jsonl")]


def load_params(model):
    partitioner = Partitioner.from_devices(jax.devices()[:1], MeshConfig())
    return jax.device_get(open_model(str(model)).load_params(partitioner))


def assert_same_run(actual_run, expected_run):
    """Asserts that the logs, parameters and results of two run directories are bitwise equal."""
    for key in ("step", "loss", "examples", "tokens"):
        assert read_log_column(actual_run, key) == read_log_column(expected_run, key)
    for stage in STAGES:
        actual_params = load_params(actual_run / stage)
        for name, expected_param in load_params(expected_run / stage).items():
            assert np.array_equal(actual_params[name], expected_param), name
        assert (actual_run / stage / "result.json").read_text() == (expected_run / stage / "result.json").read_text()
