"""The decisions on which the two processes of a cluster must agree."""

import json
import socket
import sys

import pytest

from tests.support import commands

SCRIPT = """
import json, sys
from radt5_jax import Runtime, UserError
from radt5_jax.distributed import devices, multihost
from radt5_jax.errors import get_exit_status

process_id, coordinator, shared_directory, own_directory = sys.argv[1:]
devices.initialize_devices(Runtime(coordinator=coordinator, processes=2, process_id=int(process_id)))
results = {
    "shared": devices.is_cache_usable_in_cluster(shared_directory, "gpu"),
    "own": devices.is_cache_usable_in_cluster(own_directory, "gpu"),
    "cpu": devices.is_cache_usable_in_cluster(shared_directory, "cpu"),
    "bucket": devices.is_cache_usable_in_cluster("gs://bucket/cache", "tpu"),
}
for error_type in (OSError, UserError):
    try:
        with multihost.synchronize_processes():
            if process_id == "1":
                raise error_type
    except Exception as error:
        results[error_type.__name__] = get_exit_status(error)
with open(f"{own_directory}/results.json", "w") as file:
    json.dump(results, file)
"""


@pytest.fixture(scope="module")
def results_by_process(tmp_path_factory):
    shared_directory, *own_directories = (tmp_path_factory.mktemp("cache") for _ in range(3))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        coordinator = f"127.0.0.1:{listener.getsockname()[1]}"
    processes = [
        commands.LoggedProcess([sys.executable, "-c", SCRIPT, str(index), coordinator, shared_directory, directory])
        for index, directory in enumerate(own_directories)
    ]
    for process in processes:
        commands.wait_for_exit(process)
    assert not any(shared_directory.iterdir())
    return [json.loads((directory / "results.json").read_text()) for directory in own_directories]


def test_compile_cache_is_used_only_if_every_process_can_load_its_entries(results_by_process):
    for results in results_by_process:
        assert [results[name] for name in ("shared", "own", "cpu", "bucket")] == [True, False, False, True]


def test_every_process_gets_the_exit_status_of_the_one_that_failed(results_by_process):
    for results in results_by_process:
        assert (results["OSError"], results["UserError"]) == (1, 2)
