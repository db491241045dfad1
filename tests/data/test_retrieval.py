"""Tests of example retrieval, and of which stored files contain the indexed reports."""

import shutil
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

import radt5_jax
from radt5_jax import UserError
from radt5_jax.artifacts.formats import RETRIEVAL_INDEX_FILE, RUN_MANIFEST, read_manifest, write_manifest
from radt5_jax.config.schema import ContextConfig, build_tasks
from radt5_jax.data import retrieval, similarity
from radt5_jax.data.retrieval import RetrievalIndex
from radt5_jax.data.synthetic import generate_demo_corpus
from radt5_jax.storage import read_jsonl, write_records
from radt5_jax.tasks import RETRIEVED_FIELD

TASK = build_tasks({}, ContextConfig(background=True, examples=16))["summarize"]
REPORTS = generate_demo_corpus(train=60, dev=1, test=10)["summarize"]
# Words that occur only in the impressions of one split.
TRAIN_MARKER = "quokka"
TEST_MARKER = "wombat"

optional_ids = st.sampled_from([None, "a", "b", "c"])


def make_report(record_id, findings, impression, **extra_fields):
    return {"id": str(record_id), "findings": findings, "impression": impression, **extra_fields}


def retrieve_examples(train_records, query_records, *, training=False):
    index = RetrievalIndex.from_records(TASK, train_records)
    return [record[RETRIEVED_FIELD] for record in index.add_retrieved_examples(query_records, training=training)]


def find_files_containing(directory, text):
    return {path.name for path in directory.rglob("*") if path.is_file() and text.encode() in path.read_bytes()}


def test_nearest_example_matches_scikit_learn():
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+")
    train_vectors = vectorizer.fit_transform(map("{findings} {background}".format_map, REPORTS["train"]))
    test_vectors = vectorizer.transform(map("{findings} {background}".format_map, REPORTS["test"]))
    expected_similarities = (test_vectors @ train_vectors.T).toarray()
    retrieved = retrieve_examples(REPORTS["train"], REPORTS["test"])
    for examples, similarities in zip(retrieved, expected_similarities, strict=True):
        nearest_example = max(examples, key=lambda example: example.cosine)
        assert nearest_example.cosine == pytest.approx(similarities.max(), abs=3e-3)
        nearest_indices = np.flatnonzero(similarities > similarities.max() - 3e-3)
        assert nearest_example.text in [REPORTS["train"][index]["impression"] for index in nearest_indices]
        assert sum(example.weight for example in examples) == pytest.approx(1)


@pytest.mark.parametrize("max_exact_records", [0, 100])
@given(st.lists(st.tuples(optional_ids, optional_ids, st.booleans()), min_size=1, max_size=8))
def test_training_excludes_examples_from_the_same_report_patient_or_group(max_exact_records, report_specs):
    original_records = []
    derived_records = []
    for index, (patient, group, has_derived_record) in enumerate(report_specs):
        record = make_report(index, "Lungs clear.", f"impression {index}", patient=patient, group=group)
        original_records.append(record)
        if has_derived_record:
            derived_records.append(record | {"id": f"{index}-backtranslated", "source_id": record["id"]})
    records = original_records + derived_records
    with patch.object(retrieval, "MAX_EXACT_RECORDS", max_exact_records):
        retrieved = retrieve_examples(records, records, training=True)
    for record, examples in zip(records, retrieved, strict=True):
        linking_fields = [field for field in ("impression", "patient", "group") if record[field]]
        expected_texts = {
            candidate["impression"]
            for candidate in original_records
            if all(record[field] != candidate[field] for field in linking_fields)
        }
        assert {example.text for example in examples} == expected_texts


def test_inference_does_not_exclude_a_training_report_with_the_same_id():
    [examples] = retrieve_examples([make_report(1, "Clear.", "Normal.")], [make_report(1, "Clear.", "")])
    assert [example.text for example in examples] == ["Normal."]


def test_equal_impressions_are_merged_and_ranked_by_total_weight():
    impressions = ["Rare.", "No acute disease", "no acute disease.", "word " * 60]
    records = [make_report(index, "Lungs clear.", impression) for index, impression in enumerate(impressions)]
    [examples] = retrieve_examples([*records, make_report(9, "Fracture", "Unrelated.")], records[:1])
    assert [example.text for example in examples] == ["No acute disease", "Rare."]
    assert [round(example.weight, 2) for example in examples] == [0.67, 0.33]


def test_sampled_index_is_evenly_spaced_and_exact(monkeypatch):
    expected = retrieve_examples(REPORTS["train"][::3], REPORTS["test"])
    monkeypatch.setattr(retrieval, "_MAX_SAMPLED_RECORDS", 20)
    monkeypatch.setattr(retrieval, "MAX_EXACT_RECORDS", 0)
    monkeypatch.setattr(similarity, "_CANDIDATE_COUNT", 1)
    index = RetrievalIndex.from_records(TASK, REPORTS["train"]).sample_records()
    assert index.records == REPORTS["train"][::3]
    records = index.add_retrieved_examples(REPORTS["test"], training=False)
    assert [record[RETRIEVED_FIELD] for record in records] == expected


def test_patient_ids_are_compared_in_plain_form():
    patients = enumerate(["7", "7.0", "8"])
    records = [make_report(index, "Clear.", f"text {index}", patient=patient) for index, patient in patients]
    assert [example.text for example in retrieve_examples(records, records, training=True)[0]] == ["text 2"]


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("retrieval_data")
    for split, marker in {"train": TRAIN_MARKER, "test": TEST_MARKER}.items():
        records = [record | {"impression": f"{marker} {record['impression']}"} for record in REPORTS[split]]
        write_records(directory / f"summarize/{split}.jsonl", records)
    return directory


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory, tiny_t5, data_directory):
    directory = tmp_path_factory.mktemp("retrieval_run")
    overrides = [
        f"model={tiny_t5}",
        "train={steps: 2, batch_size: 4, max_buckets: 1}",
        "decode.max_length=8",
        "decode.candidates=2",
        "context.background=true",
    ]
    radt5_jax.train("recommended", data=data_directory, out=directory, overrides=overrides)
    return directory


def test_run_retrieves_from_its_data_directory_and_stores_no_report(run_directory, data_directory):
    test_path = data_directory / "summarize/test.jsonl"
    for prompt in radt5_jax.prompts(run_directory, test_path):
        assert "background: " in prompt
        assert TRAIN_MARKER in prompt
        assert TEST_MARKER not in prompt
    stored_predictions = read_jsonl(run_directory / "summarize/predictions/summarize.test.jsonl")
    assert radt5_jax.predict(run_directory, test_path, task="summarize") == stored_predictions
    assert all(0 <= prediction["confidence"] <= 1 and "flags" in prediction for prediction in stored_predictions)
    assert not find_files_containing(run_directory, TRAIN_MARKER)


def test_export_contains_the_index_only_with_the_with_reports_option(run_directory, data_directory, tmp_path):
    test_path = data_directory / "summarize/test.jsonl"
    expected_prompts = radt5_jax.prompts(run_directory, test_path)

    radt5_jax.export(run_directory, out=tmp_path, with_reports=True)
    assert find_files_containing(tmp_path, TRAIN_MARKER) == {RETRIEVAL_INDEX_FILE}
    assert not find_files_containing(tmp_path, "summarize-train-")  # The prefix of the record ids.
    assert radt5_jax.prompts(tmp_path, test_path) == expected_prompts

    radt5_jax.export(run_directory, out=tmp_path)
    assert not find_files_containing(tmp_path, TRAIN_MARKER)
    with pytest.raises(UserError, match=r"--with-reports.*index=FILE"):
        radt5_jax.predict(tmp_path, test_path, task="summarize")
    overrides = [f"index={data_directory / 'summarize/train.jsonl'}"]
    assert radt5_jax.prompts(tmp_path, test_path, overrides=overrides) == expected_prompts


def test_changed_or_missing_training_reports_are_rejected(run_directory, data_directory, tmp_path):
    run_copy = shutil.copytree(run_directory, tmp_path / "run")
    data_copy = shutil.copytree(data_directory, tmp_path / "data")
    write_manifest(run_copy / RUN_MANIFEST, read_manifest(run_copy / RUN_MANIFEST) | {"data_dir": str(data_copy)})
    test_path = data_directory / "summarize/test.jsonl"
    assert radt5_jax.prompts(run_copy, test_path) == radt5_jax.prompts(run_directory, test_path)

    write_records(data_copy / "summarize/train.jsonl", REPORTS["train"])
    with pytest.raises(UserError, match="have changed"):
        radt5_jax.predict(run_copy, test_path, task="summarize")

    shutil.rmtree(data_copy)
    with pytest.raises(UserError, match=r"no such data directory.*index=FILE"):
        radt5_jax.predict(run_copy, test_path, task="summarize")
