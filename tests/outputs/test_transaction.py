"""Outputs are all or nothing under signals, failures and concurrent writers."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from radt5_jax.data.directory import find_data_files
from radt5_jax.errors import UserError
from radt5_jax.outputs.directories import OutputDirectory
from radt5_jax.outputs.transaction import STAGING_DIRECTORY
from radt5_jax.outputs.validation import ReplacePolicy
from radt5_jax.storage import open_atomic, write_json
from radt5_jax.training.preemption import PreemptionHandler
from radt5_prep.output import ImportResult, save_result
from tests.support import interrupted_write

OLD_STATE = {"train": "old", "dev": "old", "test": "old"}
NEW_STATE = {"train": "new", "test": "new"}


def interrupt_at_every_step(kind, signal_name, directory):
    """Returns the output directory of each step."""
    subprocess.run([sys.executable, "-m", interrupted_write.__name__, kind, signal_name, directory], check=True)
    return sorted(directory.iterdir(), key=lambda path: int(path.name))


def read_state(data_directory):
    return {path.stem: json.loads(path.read_text())["text"] for path in data_directory.glob("nli/*")}


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_interrupted_import_is_complete_or_absent_and_leaves_no_copy(signal_name, tmp_path):
    directories = interrupt_at_every_step("import", signal_name, tmp_path)
    states = [read_state(directory) for directory in directories]
    old_count = states.count(OLD_STATE)
    assert states == [OLD_STATE] * old_count + [NEW_STATE] * (len(states) - old_count)
    assert 3 < old_count < len(states) - 3
    for directory in directories:
        assert sorted(path.name for path in directory.iterdir()) == ["nli", "radt5-data.json"]


def test_killed_import_never_mixes_old_and_new_files_and_is_completed_by_the_next_reader(tmp_path):
    directories = interrupt_at_every_step("import", "SIGKILL", tmp_path)
    assert any(read_state(directory) not in (OLD_STATE, NEW_STATE) for directory in directories)
    for directory in directories:
        assert len(set(read_state(directory).values())) <= 1
        assert all(path.stat().st_mode & 0o077 == 0 for path in directory.glob(STAGING_DIRECTORY))
        find_data_files(directory, "nli")
        assert read_state(directory) in (OLD_STATE, NEW_STATE)
        save_result(ImportResult("sts", interrupted_write.NEW_SPLITS), directory)
        assert not (directory / STAGING_DIRECTORY).exists()


def test_terminated_file_write_leaves_no_temporary_copy(tmp_path):
    directories = interrupt_at_every_step("file", "SIGTERM", tmp_path)
    contents = {tuple(path.read_text() for path in directory.iterdir()) for directory in directories}
    assert contents == {("text\nold\n",), ("text\nnew\n",)}


def test_atomic_write_leaves_sigterm_to_the_preemption_handler(tmp_path):
    preemption = PreemptionHandler()
    with preemption.handle_signals(), open_atomic(tmp_path / "file") as stream:
        signal.raise_signal(signal.SIGTERM)
        stream.write(b"complete")
    assert preemption.signal_number == signal.SIGTERM
    assert (tmp_path / "file").read_bytes() == b"complete"


def test_failure_removes_a_new_directory(tmp_path):
    output = OutputDirectory(tmp_path / "out", ReplacePolicy("radt5 export"))
    with pytest.raises(OSError, match="disk full"), output.stage_files() as staging_directory:
        (staging_directory / "weights").write_text("partial")
        raise OSError("disk full")
    assert list(tmp_path.iterdir()) == []


def test_concurrent_imports_retain_each_others_files_and_manifest_entries(tmp_path):
    def import_corpus(name):
        result = ImportResult("nli", {"train": [{"text": name}]}, identifiers_removed=True)
        save_result(result, tmp_path / "data", corpus_name=name)

    with ThreadPoolExecutor(8) as executor:
        list(executor.map(import_corpus, "abcdefgh"))
    assert read_state(tmp_path / "data") == {f"train.{name}": name for name in "abcdefgh"}
    manifest = json.loads((tmp_path / "data/radt5-data.json").read_text())
    assert manifest["identifiers_removed"] == [f"nli/train.{name}" for name in "abcdefgh"]


def test_import_keeps_a_stricter_mode(tmp_path):
    save_result(ImportResult("nli", interrupted_write.OLD_SPLITS), tmp_path)
    (tmp_path / "nli/train.jsonl").chmod(0o400)
    (tmp_path / "nli/test.jsonl").chmod(0o644)
    save_result(ImportResult("nli", interrupted_write.NEW_SPLITS), tmp_path, overwrite=True)
    assert {path.stem: path.stat().st_mode & 0o777 for path in tmp_path.glob("nli/*")} == {
        "train": 0o400,
        "test": 0o600,
    }


def test_journal_cannot_delete_a_file_outside_its_directory(tmp_path):
    (tmp_path / "notes.txt").write_text("by the user")
    journal = {"new": [], "deleted": ["../notes.txt"], "directory_mode": 0o700}
    write_json(tmp_path / "data" / STAGING_DIRECTORY / "journal.json", journal)
    with pytest.raises(UserError, match="outside"):
        find_data_files(tmp_path / "data", "nli")
    assert (tmp_path / "notes.txt").exists()
