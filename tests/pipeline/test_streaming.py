"""`predict` and `label` keep their finished work, resume, and use memory that does not grow with the input."""

import json
import os
import shutil
import signal
import stat
import tracemalloc

import pytest

import radt5_jax
from radt5_jax import UserError
from radt5_jax.inference.predictor import Predictor
from radt5_jax.pipeline import labelling
from radt5_jax.storage import write_records
from tests.support import commands, gcs_emulator, tiny

OVERRIDES = ["decode.beams=1", "decode.max_length=6"]


def write_findings(path, record_count):
    findings = ("Small left effusion.", "The lungs are clear.", "No pneumothorax. The heart is enlarged.")
    write_records(path, ({"findings": f"{findings[index % 3]} {index} mm."} for index in range(record_count)))
    return path


def spy_on_chunks(monkeypatch, owner, name, interrupted_call=None):
    """Returns a list that collects the size of each chunk. Call number `interrupted_call` raises KeyboardInterrupt."""
    chunk_sizes = []
    original = getattr(owner, name)

    def process_chunk(first_argument, rows, *arguments):
        if len(chunk_sizes) + 1 == interrupted_call:
            monkeypatch.undo()
            raise KeyboardInterrupt
        chunk_sizes.append(len(rows))
        return original(first_argument, rows, *arguments)

    monkeypatch.setattr(owner, name, process_chunk)
    return chunk_sizes


@pytest.fixture
def interrupted_call(tiny_t5, tmp_path, monkeypatch):
    """The arguments of a `predict` call that was interrupted after 128 of 200 records."""
    file = write_findings(tmp_path / "in.jsonl", 200)
    arguments = {"model": tiny_t5, "file": file, "out": tmp_path / "p.csv", "overrides": OVERRIDES}
    spy_on_chunks(monkeypatch, Predictor, "predict_records", interrupted_call=3)
    with pytest.raises(KeyboardInterrupt):
        radt5_jax.predict(**arguments)
    return arguments


def test_interrupted_prediction_resumes_with_a_moved_model(capsys, interrupted_call, tmp_path, monkeypatch):
    journal = tmp_path / "p.csv.partial"
    assert f"stopped with 128 records in {journal}" in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.jsonl", "p.csv.partial"]
    assert {stat.S_IMODE(path.stat().st_mode) for path in (journal, *journal.iterdir())} == {0o700, 0o600}

    moved_model = shutil.copytree(interrupted_call["model"], tmp_path / "moved")
    chunk_sizes = spy_on_chunks(monkeypatch, Predictor, "predict_records")
    predictions = radt5_jax.predict(**interrupted_call | {"model": moved_model})
    assert chunk_sizes == [72]
    assert not journal.exists()
    assert predictions == radt5_jax.predict(**interrupted_call | {"out": tmp_path / "expected.csv"})
    assert (tmp_path / "p.csv").read_bytes() == (tmp_path / "expected.csv").read_bytes()


def test_resume_rejects_a_changed_model_setting_or_input(interrupted_call, tmp_path, monkeypatch):
    with pytest.raises(UserError, match=r"changed: the model\."):
        radt5_jax.predict(**interrupted_call | {"model": tiny.write_model(tmp_path / "other", seed=1)})
    with pytest.raises(UserError, match=r"changed: decode.beams\."):
        radt5_jax.predict(**interrupted_call | {"overrides": [*OVERRIDES, "decode.beams=2"]})
    file = interrupted_call["file"]
    file.write_text(file.read_text().replace("left", "right", 1))
    with pytest.raises(UserError, match=r"changed: the input\."):
        radt5_jax.predict(**interrupted_call)

    chunk_sizes = spy_on_chunks(monkeypatch, Predictor, "predict_records")
    radt5_jax.predict(**interrupted_call, overwrite=True)
    assert sum(chunk_sizes) == 200


def test_user_file_with_the_name_of_the_journal_is_kept(tmp_path):
    file = write_findings(tmp_path / "in.jsonl", 2)
    (tmp_path / "labels.csv.partial").write_text("notes")
    with pytest.raises(UserError, match="holds other data"):
        radt5_jax.label(file, column="findings", out=tmp_path / "labels.csv", overwrite=True)
    assert (tmp_path / "labels.csv.partial").read_text() == "notes"


@pytest.mark.parametrize(
    ("last_line", "directory_mode", "message"),
    [
        ("", 0o500, "read-only"),
        ("{", 0o700, "line 201: is not"),
        ('{"id": 7}', 0o700, "row 201: repeats the id of row 7"),
    ],
)
def test_bad_destination_or_last_row_fails_before_decoding(
    tiny_t5, tmp_path, monkeypatch, last_line, directory_mode, message
):
    file = write_findings(tmp_path / "in.jsonl", 200)
    file.write_text(file.read_text() + last_line)
    (tmp_path / "output").mkdir(mode=directory_mode)
    chunk_sizes = spy_on_chunks(monkeypatch, Predictor, "predict_records")
    with pytest.raises(UserError, match=message):
        radt5_jax.predict(tiny_t5, file, out=tmp_path / "output/p.jsonl")
    assert chunk_sizes == []


def test_interrupted_labelling_resumes_and_keeps_its_counts(tmp_path, monkeypatch, capsys):
    file = tmp_path / "in.csv"
    file.write_text("text\nNULL\n" + "Small effusion.\nNo pneumothorax.\n" * 2000)
    spy_on_chunks(monkeypatch, labelling, "_label_rows", interrupted_call=2)
    with pytest.raises(KeyboardInterrupt):
        radt5_jax.label(file, column="text", out=tmp_path / "labels.csv")
    chunk_sizes = spy_on_chunks(monkeypatch, labelling, "_label_rows")
    labels_by_id = radt5_jax.label(file, column="text", out=tmp_path / "labels.csv")
    assert chunk_sizes == [4001 - 2048]
    assert "1 placeholder" in capsys.readouterr().err
    assert labels_by_id == radt5_jax.label(file, column="text")


def test_labelling_memory_does_not_grow_with_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(labelling, "_CHUNK_SIZE", 200)

    def measure_peak_bytes(row_count):
        (tmp_path / "in.csv").write_text("text,notes\n" + f"Small effusion.,{'x' * 2000}\n" * row_count)
        tracemalloc.start()
        labelling.write_labels(tmp_path / "in.csv", {"report": "text"}, tmp_path / "out.csv", "rules", (), None, False)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    measure_peak_bytes(1)  # Imports and caches.
    assert measure_peak_bytes(6000) <= 1.2 * measure_peak_bytes(1000)


@pytest.mark.release
def test_killed_labelling_resumes_in_a_bucket(tmp_path):
    file = write_findings(tmp_path / "in.jsonl", 30_000)
    radt5_jax.label(file, column="findings", out=tmp_path / "expected.csv")
    arguments = ["label", file, "--column=findings", f"--out=gs://{gcs_emulator.BUCKET_NAME}/labels.csv"]
    with gcs_emulator.run_emulator(gcs_emulator.Faults()) as (storage, process_options):

        def list_objects():
            return [entry["name"] for entry in storage.get_file_list(gcs_emulator.BUCKET_NAME, "labels")[0]]

        process = commands.start_command(*arguments, **process_options)
        assert commands.wait_until(lambda: "labels.csv.partial/0000002048.json" in list_objects(), process)
        process.kill()
        process.wait()
        assert "resuming from" in commands.wait_for_exit(commands.start_command(*arguments, **process_options))
        assert list_objects() == ["labels.csv"]
        assert storage.get_file(gcs_emulator.BUCKET_NAME, "labels.csv") == (tmp_path / "expected.csv").read_bytes()


def wait_for_peak_bytes(process):
    _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) == 0, process.read_output()
    return usage.ru_maxrss * 1024


@pytest.mark.parametrize(
    ("record_count", "signal_numbers"),
    [
        pytest.param(6000, (signal.SIGKILL, signal.SIGTERM), marks=pytest.mark.slow, id="quick"),
        pytest.param(200_000, (signal.SIGKILL,) * 5, marks=pytest.mark.release, id="full"),
    ],
)
def test_killed_prediction_writes_the_same_file_in_constant_memory(tiny_t5, tmp_path, record_count, signal_numbers):
    def start_prediction(file, name):
        return commands.start_command(
            "predict", tiny_t5, file, "--task=summarize", "--out", tmp_path / name, *OVERRIDES
        )

    file = write_findings(tmp_path / "in.jsonl", record_count)
    journal = tmp_path / "actual.jsonl.partial"
    for kill_number, signal_number in enumerate(signal_numbers, 1):
        min_index = record_count * kill_number // (len(signal_numbers) + 4)
        process = start_prediction(file, "actual.jsonl")
        assert commands.wait_until(
            lambda index=min_index: any(int(path.stem) >= index for path in journal.glob("0*.json")), process
        )
        process.send_signal(signal_number)
        assert process.wait() != 0
        assert not (tmp_path / "actual.jsonl").exists()
    assert "resuming from" in commands.wait_for_exit(start_prediction(file, "actual.jsonl"))

    peak_bytes = wait_for_peak_bytes(start_prediction(file, "expected.jsonl"))
    assert (tmp_path / "actual.jsonl").read_bytes() == (tmp_path / "expected.jsonl").read_bytes()
    assert json.loads((tmp_path / "actual.jsonl").read_text().splitlines()[-1])["id"] == str(record_count)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["actual.jsonl", "expected.jsonl", "in.jsonl"]
    if record_count >= 200_000:
        small_file = write_findings(tmp_path / "small.jsonl", record_count // 10)
        small_peak_bytes = wait_for_peak_bytes(start_prediction(small_file, "small-output.jsonl"))
        print(f"peak memory: {peak_bytes / 2**20:.0f} MB, and {small_peak_bytes / 2**20:.0f} MB for a tenth")
        assert peak_bytes <= 1.2 * small_peak_bytes
