"""Tests of the rule-based labeller."""

from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from radt5_jax.clinical.observations import FINDINGS, OBSERVATIONS, ONE_PASS_SLOTS
from radt5_jax.clinical.rules import RULES, label_report
from radt5_jax.data.synthetic_reports import generate_report

CARDIOMEGALY = "Cardiomegaly"
EFFUSION = "Pleural Effusion"
MEDIASTINUM = "Enlarged Cardiomediastinum"
OPACITY = "Lung Opacity"
PNEUMOTHORAX = "Pneumothorax"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("no effusion or pneumothorax", {EFFUSION: "negative", PNEUMOTHORAX: "negative"}),
        ("No sign of pneumothorax or large pleural effusions.", {EFFUSION: "negative", PNEUMOTHORAX: "negative"}),
        (
            "No edema, small effusion, or pneumothorax.",
            {"Edema": "negative", EFFUSION: "negative", PNEUMOTHORAX: "negative"},
        ),
        ("No pneumothorax, small left effusion.", {PNEUMOTHORAX: "negative", EFFUSION: "positive"}),
        ("No pneumothorax but an effusion.", {PNEUMOTHORAX: "negative", EFFUSION: "positive"}),
        ("NO PNEUMOTHORAX.EFFUSION ON THE LEFT", {PNEUMOTHORAX: "negative", EFFUSION: "positive"}),
        ("No 1.5 cm nodule\n or mass.", {"Lung Lesion": "negative"}),
        ("Cannot exclude pneumonia.", {"Pneumonia": "uncertain"}),
        ("Dense opacity, pneumonia cannot be excluded.", {OPACITY: "positive", "Pneumonia": "uncertain"}),
        ("An opacity that may be atelectasis.", {OPACITY: "positive", "Atelectasis": "uncertain"}),
        ("Atelectasis vs. pneumonia.", {"Atelectasis": "uncertain", "Pneumonia": "uncertain"}),
        ("No opacity is seen to suggest pneumonia.", {OPACITY: "negative", "Pneumonia": "negative"}),
        ("The effusion has resolved.", {EFFUSION: "negative"}),
        ("The effusion has not resolved.", {EFFUSION: "positive"}),
        ("Resolved edema, persistent effusion.", {"Edema": "negative", EFFUSION: "positive"}),
        ("Edema persists and the effusion is no longer seen.", {"Edema": "positive", EFFUSION: "negative"}),
        ("No change in the effusion.", {EFFUSION: "positive"}),
        ("A nodule, not seen on the prior film.", {"Lung Lesion": "positive"}),
        ("Removal of the drain with a new pneumothorax.", {"Support Devices": "negative", PNEUMOTHORAX: "positive"}),
        ("Non-displaced rib fracture.", {"Fracture": "positive"}),
        ("No right effusion. Left effusion.", {EFFUSION: "positive"}),
        ("Pericardial effusion.", {}),
        ("The heart is not enlarged.", {CARDIOMEGALY: "negative"}),
        ("The heart isn't enlarged.", {CARDIOMEGALY: "negative"}),
        ("No effusion, heart is enlarged.", {EFFUSION: "negative", CARDIOMEGALY: "positive"}),
        ("Heart, hila and mediastinum look normal.", {CARDIOMEGALY: "negative", MEDIASTINUM: "negative"}),
        ("Enlarged heart with a normal mediastinum.", {CARDIOMEGALY: "positive", MEDIASTINUM: "negative"}),
        ("The heart is normal and pulmonary arteries are enlarged.", {CARDIOMEGALY: "negative"}),
        ("The heart looks unchanged.", {CARDIOMEGALY: "uncertain"}),
        ("A large hernia behind the heart.", {}),
        ("", {}),
    ],
)
def test_negation_and_hedge_scopes(text, expected):
    states = zip(FINDINGS, label_report(text), strict=False)
    assert {name: state for name, state in states if state != "blank"} == expected


@pytest.mark.parametrize(
    ("text", "state"),
    [("No edema.", "positive"), ("A pacemaker.", "positive"), ("Possible edema.", "blank"), ("Emphysema.", "blank")],
)
def test_no_finding_state(text, state):
    assert label_report(text)[OBSERVATIONS.index("No Finding")] == state


@given(st.integers())
def test_synthetic_reports_get_their_reference_labels(seed):
    report = generate_report(Random(seed))
    assert RULES.label([report.findings, report.findings.upper()]) == [report.labels] * 2


@given(st.text())
def test_arbitrary_text_gets_valid_labels(text):
    for state, (_, allowed_states) in zip(label_report(text), ONE_PASS_SLOTS, strict=True):
        assert state in allowed_states
