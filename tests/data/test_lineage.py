"""The audit of dev and test data against the digests of what a model was trained on."""

import json
import shutil

import pytest
from etils import epath

from radt5_jax.config.loading import load_recipe
from radt5_jax.data.directory import DataFile
from radt5_jax.data.lineage.checking import audit_lineage
from radt5_jax.data.lineage.digests import compute_digests, decode_digests, read_digests, write_run_digests
from radt5_jax.data.lineage.key import KEY_FILE_VARIABLE, get_key_path
from radt5_jax.errors import UserError
from radt5_jax.pipeline.auditing import audit_directory
from radt5_jax.pipeline.exporting import export
from radt5_jax.pipeline.training import train
from radt5_jax.tasks import TASKS

TRAIN = DataFile("summarize", "train", "", "train.jsonl")
TEST = DataFile("summarize", "test", "", "test.jsonl")


def make_reports(indices, **fields):
    return [
        {"id": f"r{index}", "patient": str(1000 + index), "findings": f"Secret {index}.", "impression": "Normal."}
        | fields
        for index in indices
    ]


def store_digests(directory, records, inherited=()):
    """Writes the digests of a run that trains on `records` to `directory`, and reads them as a later run does."""
    write_run_digests(directory, inherited, load_recipe("summarize"), {TRAIN: records, TEST: make_reports([900])})
    return read_digests(epath.Path(directory), ["summarize"])


def audit_test_records(digests, records):
    return audit_lineage(digests, {TEST: records}, TASKS)


@pytest.fixture
def digests(tmp_path, monkeypatch):
    monkeypatch.setenv(KEY_FILE_VARIABLE, str(tmp_path / "config/audit.key"))
    return store_digests(tmp_path / "run", make_reports(range(20)))


def test_unseen_patients_and_the_earlier_test_set_are_clean(digests):
    assert audit_test_records(digests, make_reports([20, 21, 900])) == ([], [], [])


def test_new_report_of_a_trained_patient_is_a_leak(digests):
    audit = audit_test_records(digests, make_reports([50]) + make_reports([51, 52], patient="01003.0"))
    assert audit.leaks == ["the model was trained on 1 of the patients of summarize/test (first: row 2)"]


def test_one_trained_record_without_a_patient_is_a_leak(digests):
    audit = audit_test_records(digests, make_reports([50, 51, 3], patient=""))
    assert audit.leaks == ["the model was trained on 1 of the records of summarize/test (first: row 3)"]
    assert "patients not checked" in audit.not_checked[0]


def test_report_that_a_trained_record_was_derived_from_is_a_leak(digests, tmp_path):
    derived_digests = store_digests(tmp_path / "derived", make_reports([1], source_id="r50"))
    assert "1 of the records" in audit_test_records(derived_digests, make_reports([50])).leaks[0]


def test_a_few_equal_texts_of_other_patients_are_only_noted(digests):
    audit = audit_test_records(digests, make_reports([50], findings="Secret 3.") + make_reports([51, 52]))
    assert (audit.leaks, len(audit.notes)) == ([], 1)


def test_without_the_key_texts_are_checked_and_patients_are_not(digests):
    get_key_path().unlink()
    audit = audit_test_records(digests, make_reports(range(5), id="renumbered"))
    assert audit.leaks == ["the model was trained on 5 of the records of summarize/test (first: row 1)"]
    assert "patients not checked" in audit.not_checked[0]


def test_digests_follow_a_chain_of_runs(digests, tmp_path):
    chained_digests = store_digests(tmp_path / "second", make_reports([30]), inherited=digests)
    assert "2 of the patients" in audit_test_records(chained_digests, make_reports([3, 30, 50])).leaks[0]


def test_model_without_digests_is_not_checked_in_any_later_run(digests, tmp_path):
    assert read_digests(epath.Path(tmp_path), []) == []
    inherited = read_digests(epath.Path(tmp_path), ["summarize"])
    chained_digests = store_digests(tmp_path / "second", make_reports([30]), inherited)
    assert "stored no digests" in audit_test_records(chained_digests, make_reports([50])).not_checked[0]


def test_patient_ids_cannot_be_enumerated_from_the_stored_file(digests, tmp_path):
    [entry] = digests
    candidates = [str(number).encode() for number in range(2000)]

    def count_recovered(key):
        return len(set(compute_digests(candidates, entry.salt, key)) & set(decode_digests(entry.patients)))

    key = get_key_path().read_bytes()
    assert (count_recovered(b""), count_recovered(key)) == (0, 20)
    [path] = (tmp_path / "run").iterdir()
    assert key not in path.read_bytes()
    assert get_key_path().stat().st_mode & 0o077 == 0


def test_corrupt_digests_raise_user_error(digests, tmp_path):
    [path] = (tmp_path / "run").iterdir()
    path.write_text(json.dumps({"format": 1, "files": [{"file": "summarize/train", "texts": "AAAA"}]}))
    with pytest.raises(UserError, match="is corrupt"):
        read_digests(epath.Path(path.parent), ["summarize"])


@pytest.mark.parametrize("is_exported", [False, True])
def test_training_rejects_test_records_that_the_initial_model_saw(reference_run, tiny_data, tmp_path, is_exported):
    model = export(reference_run, out=tmp_path / "export") if is_exported else reference_run
    assert audit_directory(tiny_data, model=str(model)).leaks == []
    (tmp_path / "data/summarize").mkdir(parents=True)
    for source_split, split in (("train", "test"), ("test", "train")):
        shutil.copy(tiny_data / f"summarize/{source_split}.jsonl", tmp_path / f"data/summarize/{split}.jsonl")
    with pytest.raises(UserError, match="the model was trained on 24 of the patients of summarize/test"):
        train("summarize", data=tmp_path / "data", out=tmp_path / "second", overrides=[f"model={model}"])
