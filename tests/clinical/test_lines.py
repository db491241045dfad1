"""Tests that the layout of a report does not change its labels."""

import textwrap
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from radt5_jax.clinical.rules import label_report
from radt5_jax.data.synthetic_reports import generate_report

LAYOUTS = {
    "lines": "\n".join,
    "paragraphs": "\n\n".join,
    "dashes": lambda sentences: "\n".join(f"- {sentence}" for sentence in sentences),
    "inline bullets": lambda sentences: " ".join(f"• {sentence}" for sentence in sentences),
    "numbers": lambda sentences: "\n".join(f"{number}) {text}" for number, text in enumerate(sentences, 1)),
    "indication": lambda sentences: f"INDICATION: Evaluate for pneumonia.\nFINDINGS: {'. '.join(sentences)}.",
}
letter_cases = st.sampled_from([str, str.upper, str.lower])


@pytest.mark.parametrize("layout", LAYOUTS)
@given(seed=st.integers(), change_case=letter_cases)
def test_layout_does_not_change_labels(layout, seed, change_case):
    findings = generate_report(Random(seed)).findings
    sentences = findings.removesuffix(".").split(". ")
    assert label_report(change_case(LAYOUTS[layout](sentences))) == label_report(findings)


@given(st.integers(), st.integers(15, 80), letter_cases)
def test_wrapping_does_not_change_labels(seed, width, change_case):
    findings = generate_report(Random(seed)).findings
    assert label_report(change_case(textwrap.fill(findings, width))) == label_report(findings)


@pytest.mark.parametrize(
    ("text", "prose"),
    [
        ("Pneumothorax: No Consolidation: Yes", "No pneumothorax. Consolidation."),
        ("PNEUMOTHORAX: NO EFFUSION: YES", "No pneumothorax. Effusion."),
        ("Effusion: Small Pneumothorax: None", "Effusion. No pneumothorax."),
        ("No pneumothorax Large right effusion", "No pneumothorax. Effusion."),
        ("NO EDEMA\nLEFT PNEUMOTHORAX.", "No edema. Pneumothorax."),
        ("NO CHEST TUBE\nCANNOT EXCLUDE RIB FRACTURE", "No chest tube. Possible rib fracture."),
        ("No edema Cannot exclude pneumothorax", "No edema. Possible pneumothorax."),
        ("Pneumothorax? No.", "No pneumothorax."),
        ("Pneumothorax:\nNone", "No pneumothorax."),
        ("Fracture: No acute fracture.", "No fracture."),
        ("Effusion: none on the right, small on the left.", "Effusion."),
        ("Heart: Enlarged\nPleura: No effusion", "Cardiomegaly. No effusion."),
        ("Negative for: effusion, edema.", "No effusion or edema."),
        ("?pneumonia", "Possible pneumonia."),
        ("Non-cavitating consolidation.", "Consolidation."),
    ],
)
def test_template_has_the_labels_of_prose(text, prose):
    assert label_report(text) == label_report(prose)
