import logging
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax.numpy as jnp
import orbax.checkpoint as ocp
import pytest
from etils import epath

from radt5_jax import UserError
from radt5_jax.training.checkpoints import CheckpointStore, CorruptCheckpointError, select_retained_steps
from tests.support import commands


@pytest.fixture
def directory(tmp_path):
    return epath.Path(tmp_path) / "checkpoints"


@pytest.fixture(autouse=True)
def restore_logging(monkeypatch, caplog):
    """Undoes the log suppression that a failed save or restore leaves in effect."""
    monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)
    for name in ("absl", "asyncio", "concurrent.futures"):
        caplog.set_level(logging.WARNING, name)


def make_params(step):
    return {"kernel": jnp.full((4, 4), float(step))}


def save_steps(store, steps, dev_scores=None):
    for step in steps:
        store.save(step, {"params": make_params(step)}, {"step": step}, dev_scores or {})
    store.wait_until_saved()


def list_directory(directory):
    return sorted(path.name for path in directory.iterdir())


@pytest.mark.parametrize(
    ("dev_scores", "expected"),
    [
        ({}, {3, 4}),
        ({1: 0.9, 2: 0.1, 4: 0.5}, {1, 3, 4}),
        ({1: 0.1, 2: 0.5, 4: 0.9}, {2, 3, 4}),  # Step 2 is the best if step 4 turns out to be corrupt.
        ({1: 0.5, 2: 0.5}, {2, 3, 4}),
    ],
)
def test_retention_keeps_the_last_two_steps_and_the_best_up_to_each(directory, dev_scores, expected):
    assert select_retained_steps([1, 2, 3, 4], dev_scores) == expected
    save_steps(CheckpointStore(directory), [1, 2, 3, 4], dev_scores)
    assert list_directory(directory) == [str(step) for step in sorted(expected)]


def test_opening_a_store_writes_nothing(directory):
    assert CheckpointStore(directory).list_steps() == []
    assert not directory.exists()


def test_incomplete_save_is_not_listed_and_only_the_trainer_deletes_it(directory):
    save_steps(CheckpointStore(directory), [1])
    incomplete_path = directory / f"2{ocp.utils.TMP_DIR_SUFFIX}"
    incomplete_path.mkdir()
    assert CheckpointStore(directory).list_steps() == [1]
    assert incomplete_path.exists()
    save_steps(CheckpointStore(directory, delete_incomplete=True), [3])
    assert list_directory(directory) == ["1", "3"]


def test_partially_deleted_step_is_deleted_later(directory):
    save_steps(CheckpointStore(directory), [2, 3])
    shutil.copytree(directory / "2", directory / "1", ignore=shutil.ignore_patterns("params", "_CHECKPOINT_METADATA"))
    CheckpointStore(directory).delete_unretained_steps({})
    assert list_directory(directory) == ["2", "3"]


def test_step_with_corrupt_metadata_is_quarantined_and_can_be_saved_again(directory):
    save_steps(CheckpointStore(directory), [1, 2])
    for name in ("_CHECKPOINT_METADATA", "notes/metadata"):
        (directory / "2" / name).write_text("{")
    store = CheckpointStore(directory)
    with pytest.raises(CorruptCheckpointError):
        store.restore_params(2, make_params(0))
    store.quarantine_step(2)
    assert store.list_steps() == [1]
    assert (directory.parent / "damaged-checkpoint-2/params").exists()
    save_steps(store, [2])
    assert (store.restore_params(2, make_params(0))["kernel"] == 2).all()


def test_failed_background_save_is_reported_by_polling_and_deletes_nothing(directory, monkeypatch, caplog):
    store = CheckpointStore(directory)
    save_steps(store, [1, 2])

    def raise_disk_full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(ocp.PyTreeCheckpointHandler, "finalize", raise_disk_full)
    store.save(3, {"params": make_params(3)}, {}, {})
    deadline = time.monotonic() + 30
    with pytest.raises(UserError, match=r"step 3 .* the disk is full.* resume from step 2"):
        while time.monotonic() < deadline:
            store.raise_if_save_failed()
    store.wait_until_saved()
    assert CheckpointStore(directory).list_steps() == [1, 2]
    assert not caplog.records


def test_library_logs_are_suppressed_only_during_a_save(directory):
    logger = logging.getLogger("asyncio")
    unraisable_hook = sys.unraisablehook
    store = CheckpointStore(directory)
    store.save(1, {"params": make_params(1)}, {}, {})
    assert not logger.isEnabledFor(logging.ERROR)
    store.wait_until_saved()
    assert logger.isEnabledFor(logging.ERROR)
    assert sys.unraisablehook is unraisable_hook


@pytest.mark.slow
def test_failed_save_in_a_cluster_is_reported_without_waiting_for_the_other_process(directory):
    with socket.create_server(("127.0.0.1", 0)) as server:
        coordinator = f"127.0.0.1:{server.getsockname()[1]}"
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.support.failed_save", str(process_id), coordinator, directory],
            cwd=Path(__file__).parents[2],
        )
        for process_id in range(2)
    ]
    try:
        error_path = directory.with_name("error.txt")
        commands.wait_until(error_path.exists, processes[0])  # Orbax's barriers have a much longer timeout.
        assert "the disk is full" in error_path.read_text()
    finally:
        for process in processes:
            process.kill()


def test_non_finite_parameters_are_not_saved(directory):
    store = CheckpointStore(directory)
    with pytest.raises(FloatingPointError):
        store.save(1, {"params": make_params(1) | {"bias": jnp.array([0, jnp.inf])}}, {}, {})
    assert store.list_steps() == []
