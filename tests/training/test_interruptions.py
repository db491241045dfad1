"""Runs that are killed, signaled or corrupted must resume to the result of an uninterrupted run."""

import os
import shutil
import signal
import subprocess
import time
from random import Random

import jax
import numpy as np
import pytest
from etils import epath

import radt5_jax
from radt5_jax import UserError
from radt5_jax.distributed import devices
from radt5_jax.inference.loading import open_model
from radt5_jax.training import loop
from radt5_jax.training.checkpoints import CheckpointStore
from radt5_jax.training.lock import acquire_run_lock
from tests.support import commands, tiny


@pytest.fixture
def run_directory(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def start_training(recipe, tiny_data, run_directory):
    def start_process(*overrides, **process_options):
        arguments = ["train", recipe, *overrides, "--data", tiny_data, "--out", run_directory]
        return commands.start_command(*arguments, **process_options)

    return start_process


@pytest.fixture
def train_in_process(recipe, tiny_data, run_directory, monkeypatch, capsys):
    """Returns a function that trains without starting a subprocess, and returns the console output."""

    def run_training(*overrides, device_count=1):
        monkeypatch.setattr(devices, "initialize_devices", lambda _: jax.devices()[:device_count])
        radt5_jax.train(recipe, data=tiny_data, out=run_directory, overrides=overrides)
        return capsys.readouterr().err

    return run_training


def wait_for_logged_steps(process, run_directory, step_count):
    assert commands.wait_until(lambda: commands.count_logged_steps(run_directory) >= step_count, process)


def wait_for_startup(process):
    assert commands.wait_until(lambda: any(word in process.read_output() for word in ("compiled", "scoring")), process)


def kill_process(process):
    process.kill()
    commands.wait_for_exit(process, -signal.SIGKILL)


def has_incomplete_checkpoint(run_directory):
    return any(not path.name.isdigit() for path in run_directory.glob("*/checkpoints/*"))


def test_run_resumes_after_kills_during_a_save_and_between_stages(
    start_training, train_in_process, run_directory, reference_run
):
    for kill_condition in (
        lambda: has_incomplete_checkpoint(run_directory),
        (run_directory / "first/result.json").exists,
    ):
        process = start_training()
        assert commands.wait_until(kill_condition, process)
        kill_process(process)
    train_in_process()
    commands.assert_same_run(run_directory, reference_run)
    assert not has_incomplete_checkpoint(run_directory)


@pytest.mark.slow
@pytest.mark.release
def test_run_resumes_after_twenty_random_kills(start_training, run_directory, recipe, tiny_data, tmp_path):
    override = "train.epochs=16"
    reference_run = tmp_path / "reference"
    commands.wait_for_exit(
        commands.start_command("train", recipe, override, "--data", tiny_data, "--out", reference_run)
    )
    step_count = commands.count_logged_steps(reference_run)
    first_stage_step_count = len(tiny.read_jsonl(reference_run / "first/log.jsonl"))
    random = Random(0)
    kill_steps = sorted([*random.sample(range(1, step_count - 12), 19), first_stage_step_count])

    interrupted_save_count = 0
    for kill_index, kill_step in enumerate(kill_steps):
        process = start_training(override)
        wait_for_startup(process)
        wait_for_logged_steps(process, run_directory, kill_step)
        if kill_index % 3 == 0:
            commands.wait_until(lambda: has_incomplete_checkpoint(run_directory), process)
        else:
            time.sleep(random.uniform(0, 0.1))
        kill_process(process)
        interrupted_save_count += has_incomplete_checkpoint(run_directory)
    commands.wait_for_exit(start_training(override))
    print(f"{interrupted_save_count} of the kills interrupted a save")
    assert interrupted_save_count
    commands.assert_same_run(run_directory, reference_run)


def test_sigterm_and_sigint_save_the_last_step(start_training, train_in_process, run_directory, reference_run):
    for signal_number, step_count in ((signal.SIGTERM, 2), (signal.SIGINT, 12)):
        process = start_training("train.checkpoint_every=1000")
        wait_for_logged_steps(process, run_directory, step_count)
        process.send_signal(signal_number)
        assert "nothing lost" in commands.wait_for_exit(process, 128 + signal_number)
        log_path = max(run_directory.glob("*/log.jsonl"))
        last_step = len(tiny.read_jsonl(log_path))
        assert (log_path.parent / "checkpoints" / str(last_step)).exists()
    assert "resuming at step" in train_in_process()
    commands.assert_same_run(run_directory, reference_run)


def test_checkpoint_from_four_devices_resumes_on_two(start_training, train_in_process, run_directory, reference_run):
    process = start_training("mesh.fsdp=4", device_count=4)
    wait_for_logged_steps(process, run_directory, 2)
    process.terminate()
    commands.wait_for_exit(process, 128 + signal.SIGTERM)
    assert "first: resuming" in train_in_process("mesh.tensor=2", "train.accumulate=1", device_count=2)
    assert commands.read_log_column(run_directory, "tokens") == commands.read_log_column(reference_run, "tokens")
    expected_losses = commands.read_log_column(reference_run, "loss")
    assert commands.read_log_column(run_directory, "loss") == pytest.approx(expected_losses, rel=1e-4)


@pytest.mark.parametrize(
    "corrupt_bytes",
    [
        pytest.param(lambda content: content[: len(content) // 2], id="truncated"),
        pytest.param(lambda content: content[:-5000] + bytes(5000), id="zeroed"),
    ],
)
def test_corrupt_latest_checkpoint_falls_back_to_the_previous_one(
    start_training, run_directory, reference_run, corrupt_bytes
):
    shutil.copytree(reference_run, run_directory)
    (run_directory / "second/result.json").unlink()
    *_, previous_step, latest_step = sorted(int(path.name) for path in run_directory.glob("second/checkpoints/*"))
    largest_file = max(run_directory.glob(f"second/checkpoints/{latest_step}/**/d/*"), key=os.path.getsize)
    largest_file.write_bytes(corrupt_bytes(largest_file.read_bytes()))
    output = commands.wait_for_exit(start_training())
    assert f"Falling back to step {previous_step}." in output
    assert "Traceback" not in output
    assert (run_directory / f"second/damaged-checkpoint-{latest_step}").exists()
    commands.assert_same_run(run_directory, reference_run)


def test_full_disk_fails_without_a_traceback_and_the_run_resumes(
    start_training, train_in_process, run_directory, reference_run, tmp_path
):
    """The run is on a tmpfs that the second checkpoint overflows, and is copied out before the tmpfs is unmounted."""
    unshare = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if not shutil.which("unshare") or subprocess.run([*unshare, f"mount -t tmpfs none {tmp_path}"]).returncode:
        pytest.skip("cannot mount a tmpfs")
    checkpoint_directory = max(reference_run.glob("first/checkpoints/*/optimizer")).parent
    checkpoint_bytes = sum(path.stat().st_blocks * 512 for path in checkpoint_directory.rglob("*"))
    tmpfs_bytes = int(1.6 * checkpoint_bytes)
    script = f'mount -t tmpfs -o size={tmpfs_bytes} none "$0"; "$@"; code=$?; cp -r "$0" "$0.copy"; exit $code'
    run_directory.mkdir()
    output = commands.wait_for_exit(start_training(prefix=[*unshare, script, run_directory]), 1)
    assert "the disk is full" in output
    assert "resume from step 3" in output
    assert "Traceback" not in output, output

    run_directory.with_suffix(".copy").replace(run_directory)
    assert "resuming at step 3" in train_in_process()
    commands.assert_same_run(run_directory, reference_run)


def test_non_finite_loss_stops_the_run_at_a_valid_checkpoint(train_in_process, run_directory, monkeypatch):
    def compute_diverging_rate(_config, step_index, _step_count):
        return 1e38 if step_index == 4 else 1e-3

    monkeypatch.setattr(loop, "compute_learning_rate", compute_diverging_rate)
    with pytest.raises(UserError, match="not finite"):
        train_in_process("train.checkpoint_every=1", "train.eval_every=99")
    assert "(step 4, unfinished)" in open_model(str(run_directory / "first")).name
    assert all(np.abs(param).max() < 100 for param in commands.load_params(run_directory / "first").values())


def test_checkpoint_minutes_triggers_saves(train_in_process, run_directory, monkeypatch):
    saved_steps = []
    save_checkpoint = CheckpointStore.save

    def record_save(store, step, *arguments):
        saved_steps.append(step)
        save_checkpoint(store, step, *arguments)

    monkeypatch.setattr(CheckpointStore, "save", record_save)
    train_in_process("train.checkpoint_every=999", "train.eval_every=999", "train.checkpoint_minutes=1e-9")
    assert len(saved_steps) >= commands.count_logged_steps(run_directory) // 2


def test_run_lock_excludes_a_second_trainer(train_in_process, run_directory):
    with acquire_run_lock(epath.Path(run_directory)), pytest.raises(UserError, match="another trainer"):
        train_in_process()
    assert not (run_directory / "run.json").exists()


def test_last_checkpoint_has_no_optimizer_state_and_resumes(train_in_process, run_directory, reference_run):
    shutil.copytree(reference_run, run_directory)
    *earlier_paths, last_path = sorted(run_directory.glob("second/checkpoints/*"), key=lambda path: int(path.name))
    assert (earlier_paths[-1] / "optimizer").exists()
    assert not (last_path / "optimizer").exists()
    for name in ("result.json", "dev.jsonl"):
        (run_directory / "second" / name).unlink()
    assert f"resuming at step {last_path.name}" in train_in_process()
    commands.assert_same_run(run_directory, reference_run)
