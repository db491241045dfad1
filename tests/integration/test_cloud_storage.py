"""`gs://` paths through Google's real clients, against an emulator."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support import commands, gcs_emulator, tiny
from tests.support.gcs_emulator import BUCKET_NAME

pytestmark = pytest.mark.slow

BUCKET_URI = f"gs://{BUCKET_NAME}"
LEASE_NAME = "run/.lock"
UPLOAD_SCRIPT = "import gcsfs, sys; gcsfs.GCSFileSystem().put(*sys.argv[1:], recursive=True)"
# Holds the lock of the run in argv[1] until stdin is closed.
HOLD_LOCK_SCRIPT = """
import sys
from etils import epath
from radt5_jax.training import lock
lock.LEASE_RENEWAL_SECONDS = 0.3
with lock.acquire_run_lock(epath.Path(sys.argv[1])):
    print("acquired", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def faults():
    return gcs_emulator.Faults()


@pytest.fixture
def emulator(faults):
    with gcs_emulator.run_emulator(faults) as storage_and_options:
        yield storage_and_options


def start_script(process_options, script, *arguments):
    command = [*process_options["prefix"], sys.executable, "-c", script, *map(str, arguments)]
    return commands.LoggedProcess(command, env=os.environ | process_options["env"], stdin=subprocess.PIPE)


def list_objects(storage, prefix):
    return [file["name"] for file in storage.get_file_list(BUCKET_NAME, prefix)[0]]


def read_jsonl_object(storage, name):
    return [json.loads(line) for line in storage.get_file(BUCKET_NAME, name).splitlines()]


@pytest.mark.release
def test_data_run_cache_and_export_in_a_bucket(emulator, recipe, tiny_data, reference_run):
    storage, process_options = emulator
    commands.wait_for_exit(start_script(process_options, UPLOAD_SCRIPT, tiny_data, f"{BUCKET_URI}/data"))

    def start_command(*arguments):
        return commands.start_command(*arguments, **process_options)

    train_arguments = ["train", recipe, "--data", f"{BUCKET_URI}/data", "--out", f"{BUCKET_URI}/run"]
    train_arguments += ["--compile-cache", f"{BUCKET_URI}/cache"]
    process = start_command(*train_arguments)
    commands.wait_until(lambda: list_objects(storage, "run/first/checkpoints/3/commit_success"), process)
    process.terminate()
    commands.wait_for_exit(process, 143)
    assert "resuming at step" in commands.wait_for_exit(start_command(*train_arguments))

    logs = [read_jsonl_object(storage, f"run/{stage}/log.jsonl") for stage in commands.STAGES]
    assert [record["loss"] for log in logs for record in log] == commands.read_log_column(reference_run, "loss")
    stored_steps = {name.split("/")[3] for name in list_objects(storage, "run/second/checkpoints/") if name[-1] != "/"}
    assert stored_steps == {path.name for path in reference_run.glob("second/checkpoints/*")}
    assert any("train_step" in name for name in list_objects(storage, "cache/"))
    assert any("tfevents" in name for name in list_objects(storage, "run/second/tensorboard/"))
    assert not list_objects(storage, LEASE_NAME)

    commands.wait_for_exit(start_command("export", f"{BUCKET_URI}/run", "--out", f"{BUCKET_URI}/export"))
    predict_arguments = ["predict", f"{BUCKET_URI}/export", f"{BUCKET_URI}/data/summarize/test.jsonl"]
    predict_arguments += ["--task", "summarize", "--out", f"{BUCKET_URI}/predictions.jsonl"]
    commands.wait_for_exit(start_command(*predict_arguments))
    expected_predictions = tiny.read_jsonl(reference_run / "second/predictions/summarize.test.jsonl")
    assert read_jsonl_object(storage, "predictions.jsonl") == expected_predictions


def test_lease_excludes_other_trainers_until_its_holder_dies(emulator):
    _, process_options = emulator

    def start_lock_holder():
        return start_script(process_options, HOLD_LOCK_SCRIPT, f"{BUCKET_URI}/run")

    holder = start_lock_holder()
    assert commands.wait_until(lambda: "acquired" in holder.read_output(), holder)
    assert "another trainer is writing" in commands.wait_for_exit(start_lock_holder(), 1)
    holder.kill()
    commands.wait_for_exit(holder, -9)
    assert "acquired" in commands.wait_for_exit(start_lock_holder())


def test_lease_survives_lost_responses_and_warns_of_soft_delete(emulator, faults):
    storage, process_options = emulator
    faults.lost_response_names += [LEASE_NAME] * 3  # The acquisition and two renewals.
    holder = start_script(process_options, HOLD_LOCK_SCRIPT, f"{BUCKET_URI}/run")
    assert commands.wait_until(lambda: faults.injected_count == 3, holder), holder.read_output()
    generation = storage.get_file_obj(BUCKET_NAME, LEASE_NAME)["generation"]
    assert commands.wait_until(
        lambda: storage.get_file_obj(BUCKET_NAME, LEASE_NAME)["generation"] != generation, holder
    )
    assert "keeps deleted checkpoints and predictions, and bills them, for 7 days" in commands.wait_for_exit(holder)
    assert not list_objects(storage, LEASE_NAME)


def test_holder_that_loses_its_lease_exits_with_the_user_error_status(emulator):
    storage, process_options = emulator
    storage.get_bucket(BUCKET_NAME)["softDeletePolicy"]["retentionDurationSeconds"] = "0"
    holder = start_script(process_options, HOLD_LOCK_SCRIPT, f"{BUCKET_URI}/run")
    assert commands.wait_until(lambda: holder.read_output() == "acquired\n", holder)
    storage.delete_file(BUCKET_NAME, LEASE_NAME)
    assert holder.wait(commands.TIMEOUT_SECONDS) == 2
    assert "another trainer is writing" in holder.read_output()


def test_two_processes_killed_during_a_save_resume_and_pass_that_step(emulator, faults, tiny_t5, tiny_data, tmp_path):
    storage, process_options = emulator
    recipe_path = tmp_path / "recipe.yaml"
    recipe_path.write_text(f"model: {tiny_t5}\nstages: {{only: {{tasks: [nli]}}}}")
    (tmp_path / "data/nli").mkdir(parents=True)
    shutil.copy(tiny_data / "nli/train.jsonl", tmp_path / "data/nli")
    arguments = ["train", recipe_path, "--data", tmp_path / "data", "--out", f"{BUCKET_URI}/run", "mesh.fsdp=2"]
    arguments += ["train.steps=5", "train.checkpoint_every=2", "train.max_buckets=1", "train.log_every=1"]
    arguments += ["--coordinator", "127.0.0.1:7000", "--processes", 2]  # Every port is free in the namespace.
    processes = []

    def start_processes():
        processes[:] = [commands.start_command(*arguments, "--process-id", i, **process_options) for i in range(2)]

    try:
        faults.rejected_pattern = "run/only/checkpoints/4/commit_success"
        start_processes()
        assert commands.wait_until(lambda: faults.injected_count, processes[0]), processes[0].read_output()
        for process in processes:
            process.kill()
            process.wait()
        assert list_objects(storage, "run/only/checkpoints/4/params/")

        faults.rejected_pattern = None
        storage.delete_file(BUCKET_NAME, LEASE_NAME)  # Instead of waiting for it to expire.
        start_processes()
        commands.wait_for_exit(processes[1])
        assert "resuming at step 2" in commands.wait_for_exit(processes[0])
    finally:
        for process in processes:
            process.kill()
    assert list_objects(storage, "run/only/checkpoints/4/commit_success")
    assert [record["step"] for record in read_jsonl_object(storage, "run/only/log.jsonl")] == [1, 2, 3, 4, 5]
    assert json.loads(storage.get_file(BUCKET_NAME, "run/only/result.json"))["step"] == 5
