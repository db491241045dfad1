"""Tests of the corpus audit: which overlaps are leaks, its statistics, and that it reveals no report text."""

import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from radt5_jax.data.audit import audit_records
from radt5_jax.data.directory import DataFile
from radt5_jax.errors import UserError
from radt5_jax.reports.audit import render_audit
from radt5_jax.tasks import TASKS

TRAIN = "summarize/train"
TEST = "summarize/test"

patient_lists = st.lists(st.sampled_from(["", *"abcdefgh"]), min_size=1, max_size=6)


def make_data_file(key):
    task_name, _, stem = key.partition("/")
    split, _, name = stem.partition(".")
    return DataFile(task_name, split, name, path=key)


def run_audit(records_by_key, token_lengths=None, unknown_characters=None):
    records_by_file = {make_data_file(key): records for key, records in records_by_key.items()}
    return audit_records(records_by_file, TASKS, token_lengths or {}, unknown_characters or {})


def make_report(record_id, findings, **fields):
    return {"id": record_id, "findings": findings, "impression": "Normal."} | fields


def make_numbered_reports(*findings):
    return [make_report(str(row_number), text) for row_number, text in enumerate(findings, 1)]


def make_chex_record(record_id, text="unrelated text", **fields):
    return {"id": record_id, "text": text, "observation": "Edema", "label": "blank"} | fields


# The first word of each name is the kind of leak.
LEAKING_CORPORA = {
    "patient": {TRAIN: [make_report("a", "x", patient="p")], TEST: [make_report("b", "y", patient="p")]},
    "patient in another spelling": {
        TRAIN: [make_report("a", "x", patient="0042")],
        TEST: [make_report("b", "y", patient="42.0")],
    },
    "patient in a second patient column": {
        TRAIN: [make_report("a", "x", patient="Zq Name", MRN="42")],
        TEST: [make_report("b", "y", patient="Name, Zq", MRN=42)],
    },
    "patient across tasks": {
        "chex/train": [make_chex_record("a", patient="p")],
        TEST: [make_report("b", "y", patient="p")],
    },
    "record": {TRAIN: [make_report("a", "x"), make_report("b", "x")], "summarize/dev.site": [make_report("b", "x")]},
    "record in a copied file": {
        TRAIN: make_numbered_reports("x", "x", "y"),
        TEST: make_numbered_reports("x", "x", "y"),
    },
    "record among restarting ids": {
        TRAIN: make_numbered_reports("a", "rare", "b"),
        TEST: make_numbered_reports("c", "rare", "d"),
    },
    "record across tasks": {"chex/train": [make_chex_record("a", "x")], TEST: [make_report("a", "x")]},
    "source report in test": {
        "chex/train.silver": [make_chex_record("1", source_id="r9")],
        TEST: [make_report("r9", "x")],
    },
    "source report in train": {TRAIN: [make_report("r9", "x")], "chex/dev": [make_chex_record("1", source_id="r9")]},
    "source report that is absent": {
        "chex/train": [make_chex_record("1", source_id="r")],
        "chex/test": [make_chex_record("2", source_id="r")],
    },
    "source report by row number": {
        TRAIN: make_numbered_reports("a"),
        "summarize/train.bt": [make_report("1", "z", source_id="2")],
        TEST: make_numbered_reports("b", "c"),
    },
}
LEAK_FREE_CORPORA = {
    "restarting ids": {TRAIN: make_numbered_reports("a", "b"), TEST: make_numbered_reports("b", "c")},
    "a template on the same row": {
        TRAIN: make_numbered_reports("clear", "a", "clear"),
        TEST: make_numbered_reports("clear", "b", "c"),
    },
    "the same row of different patients": {
        TRAIN: [make_report("1", "x", patient="p")],
        TEST: [make_report("1", "x", patient="q")],
    },
    "empty patients": {TRAIN: [make_report("a", "x", patient="")], TEST: [make_report("b", "y", patient="")]},
    "null patients": {TRAIN: [make_report("a", "x", patient="NULL")], TEST: [make_report("b", "y", patient="NULL")]},
    "dev and test": {"summarize/dev": [make_report("a", "x", patient="p")], TEST: [make_report("a", "x", patient="p")]},
    "a shared group": {TRAIN: [make_report("a", "x", group="g")], TEST: [make_report("b", "y", group="g")]},
    "derived in each split from restarting ids": {
        TRAIN: make_numbered_reports("a"),
        TEST: make_numbered_reports("b"),
        "chex/train": [make_chex_record("1", "c", source_id="1")],
        "chex/test": [make_chex_record("1", "d", source_id="1")],
    },
    "derived from a file that is not loaded": {
        "summarize/train.bt": [make_report("1", "z", source_id="1")],
        TEST: make_numbered_reports("b"),
    },
}


@pytest.mark.parametrize("case", LEAKING_CORPORA)
def test_leak_is_rejected(case):
    with pytest.raises(UserError, match=f"share [0-9]+ {case.split()[0]}"):
        run_audit(LEAKING_CORPORA[case]).validate_no_leaks()


@pytest.mark.parametrize("case", LEAK_FREE_CORPORA)
def test_benign_overlap_is_not_a_leak(case):
    assert run_audit(LEAK_FREE_CORPORA[case]).leaks == []


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("restarting ids", "patients not checked, for lack of a patient id: 2 of 2 records of summarize/train"),
        ("null patients", "patients not checked"),
        ("dev and test", "leaks not checked: there is no train file"),
    ],
)
def test_impossible_check_is_not_reported_as_a_pass(case, expected):
    audit = run_audit(LEAK_FREE_CORPORA[case])
    for output in (audit.format_summary(), render_as_text(audit)):
        assert expected in output
        assert "no patient or record is in both" not in output.lower()


@given(patient_lists, patient_lists)
def test_patient_overlap_equals_the_set_intersection(train_patients, test_patients):
    records_by_key = {
        key: [make_report(f"{key}{index}", "x", patient=patient) for index, patient in enumerate(patients)]
        for key, patients in {TRAIN: train_patients, TEST: test_patients}.items()
    }
    overlaps = run_audit(records_by_key).overlaps
    assert sum(overlap.count for overlap in overlaps) == len((set(train_patients) & set(test_patients)) - {""})
    for overlap in overlaps:
        assert train_patients[overlap.train_row - 1] == test_patients[overlap.held_out_row - 1]


@pytest.fixture
def audit():
    """The audit of a corpus whose texts and identifiers contain the word "secret"."""
    records_by_key = {
        TRAIN: [
            make_report("SECRET1", "SECRET lungs.", patient="SECRET"),
            make_report("SECRET2", "secret  LUNGS", impression="Fine."),
            make_report("SECRET3", "Effusion."),
        ],
        TEST: [
            make_report("SECRET4", "Secret lungs", patient="SECRET"),
            make_report("5", "Edema.", impression="SECRET edema."),
        ],
        "chex/train": [make_chex_record("1", "SECRET edema")],
    }
    train_file = make_data_file(TRAIN)
    return run_audit(
        records_by_key,
        token_lengths={train_file: (np.array([10, 20, 90]), np.array([3, 3, 3]))},
        unknown_characters={train_file: Counter("≤≤[")},
    )


def render_as_text(audit):
    console = Console(record=True, width=80)
    render_audit(audit, console)
    return " ".join(console.export_text().split())


def test_record_counts(audit):
    train_audit = audit.files[TRAIN]
    test_audit = audit.files[TEST]
    assert (train_audit.records, train_audit.patients, train_audit.duplicates, train_audit.conflicts) == (3, 1, 1, 1)
    assert (test_audit.inputs_in_train, test_audit.targets_in_train, test_audit.texts_in_other_tasks) == (1, 1, 1)
    assert audit.files["chex/train"].labels == {"blank": 1, "positive": 0, "negative": 0, "uncertain": 0}


def test_length_statistics(audit):
    statistics = audit.files[TRAIN].source_tokens
    assert (statistics.mean, statistics.median, statistics.p90) == (40, 20, 90)
    assert sum(statistics.histogram) == 3
    assert statistics.histogram[20 // statistics.bin_width] == 1


def test_output_reports_unknown_characters_histograms_and_overlaps(audit):
    output = render_as_text(audit)
    assert "'≤' 2" in output
    assert "####" in output
    assert f"row 1 of {TRAIN}, row 1 of {TEST}" in output
    assert "50.0% of its inputs" in audit.format_summary()


def test_output_contains_no_report_text_or_identifier(audit):
    for output in (render_as_text(audit), audit.format_summary(), json.dumps(audit.to_json())):
        assert "secret" not in output.lower()
