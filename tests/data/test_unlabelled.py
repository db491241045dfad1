"""The recognition of held-out patients and reports in unlabelled records."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from radt5_jax.data.unlabelled.held_out import HeldOutIndex
from radt5_jax.storage import write_records
from radt5_jax.tasks import TASKS

FINDINGS = (
    "A spiculated 14 mm nodule lies in the lingula, as discussed with Dr. [name]. The left hilum is bulky and the "
    "aortopulmonary window is effaced. Healed fractures deform the right fourth and fifth ribs."
)
IMPRESSION = "Lingular nodule with hilar adenopathy, suspicious for a primary bronchogenic carcinoma."
NOTE = "Stat head CT for a fall from a ladder with brief loss of consciousness and vomiting."


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data")
    reports = [
        {"id": "CXR9", "MRN": "00417", "findings": FINDINGS, "impression": IMPRESSION},
        {"id": "2", "findings": "Clear lungs.", "impression": "Normal."},
    ]
    write_records(directory / "summarize/test.jsonl", reports)
    write_records(directory / "summarize/train.jsonl", [{"patient": "5", "findings": "Bad.", "impression": "Worse."}])
    write_records(directory / "nli/dev.jsonl", [{"source_id": "CT7", "premise": "a", "hypothesis": "b"}])
    (directory / "triage").mkdir()
    (directory / "triage/dev.ward.csv").write_text(f"Patient ID,note,urgency\nAB12,{NOTE},high\n")
    (directory / "exports").mkdir()
    (directory / "exports/all.csv").write_text("not a task")
    return HeldOutIndex(directory, TASKS, {})


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"text": f"INDICATION: Cough. FINDINGS: {FINDINGS.upper()} IMPRESSION: {IMPRESSION}"}, ("summarize/test", 1)),
        ({"text": FINDINGS.replace("[name]", "Ada van der Berg")}, ("summarize/test", 1)),
        ({"text": IMPRESSION}, ("summarize/test", 1)),
        ({"text": "FINDINGS: Clear lungs. IMPRESSION: Normal."}, ("summarize/test", 2)),
        ({"text": f"Order: {NOTE} Approved."}, ("triage/dev.ward", 1)),
        ({"text": "Reworded.", "source_id": "CXR9"}, ("summarize/test", 1)),
        ({"text": "The source of a derived pair.", "id": "CT7"}, ("nli/dev", 1)),
        ({"text": "Clear lungs. Normal heart. A new hiatal hernia."}, None),
        ({"text": "Healed fractures deform the right fourth and fifth ribs. No nodule."}, None),
        ({"text": "Bad. Worse.", "id": "CXR9", "source_id": "2"}, None),
    ],
)
def test_report_of_any_task_is_recognized(index, record, expected):
    assert index.find_report({"id": ""} | record) == expected


@given(st.text(), st.text())
def test_report_is_recognized_inside_any_text(index, prefix, suffix):
    assert index.find_report({"id": "", "text": f"{prefix} {FINDINGS} {suffix}"}) == ("summarize/test", 1)


@pytest.mark.parametrize(
    ("patient", "expected"),
    [("417.0", ("summarize/test", 1)), ("ab12", ("triage/dev.ward", 1)), ("5", None), ("", None)],
)
def test_patient_of_any_task_is_recognized(index, patient, expected):
    assert index.find_patient({"patient": patient}) == expected
