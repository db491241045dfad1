"""Tests of the demo corpus."""

from collections import Counter
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from radt5_jax.clinical.observations import PRESENT_STATES
from radt5_jax.data.synthetic import generate_demo_corpus
from radt5_jax.data.synthetic_reports import generate_report
from radt5_jax.tasks import TASKS

CORPUS = generate_demo_corpus()


def test_every_record_is_valid_for_its_task():
    assert set(CORPUS) == {"summarize", "nli", "sts", "paraphrase", "chex"}
    for task_name, splits in CORPUS.items():
        task = TASKS[task_name]
        assert {split: len(records) for split, records in splits.items()} == {"train": 256, "dev": 32, "test": 48}
        for records in splits.values():
            assert len({record["id"] for record in records}) == len(records)
            assert all(task.format_source(record) for record in records)
            assert not task.labels or {task.format_target(record) for record in records} <= set(task.labels)


@pytest.mark.parametrize(("task_name", "label_count"), [("nli", 3), ("sts", 6), ("paraphrase", 2), ("chex", 4)])
def test_labels_are_balanced(task_name, label_count):
    for records in CORPUS[task_name].values():
        counts = Counter(record[TASKS[task_name].target] for record in records)
        assert len(counts) == label_count
        assert max(counts.values()) - min(counts.values()) <= 1


def test_no_patient_is_in_two_splits():
    split_by_patient = {}
    for splits in CORPUS.values():
        for split, records in splits.items():
            for record in records:
                assert split_by_patient.setdefault(record["patient"], split) == split


def test_split_depends_on_the_seed_but_not_on_other_split_sizes():
    assert generate_demo_corpus(train=3)["nli"]["test"] == CORPUS["nli"]["test"]
    assert generate_demo_corpus(train=3, seed=1)["nli"]["test"] != CORPUS["nli"]["test"]


def test_train_and_test_findings_are_disjoint():
    train_findings = {record["findings"] for record in CORPUS["summarize"]["train"]}
    assert train_findings.isdisjoint(record["findings"] for record in CORPUS["summarize"]["test"])


@given(st.integers())
def test_impression_is_normal_if_and_only_if_no_observation_is_present(seed):
    report = generate_report(Random(seed))
    has_observation = any(state in PRESENT_STATES for state in report.labels[:13])  # The last is "No Finding".
    assert (report.impression == "No acute disease.") == (not has_observation)
