"""Tests of the paraphrase check and the summary flags."""

from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from radt5_jax.clinical.facts import changed_facts, summary_flags
from radt5_jax.data.synthetic_reports import generate_report

EQUIVALENT_QUANTITIES = [
    ("<5 mm", "less than 5 mm"),
    ("≤5 mm", "less than or equal to 5 mm"),
    ("≥5 mm", "greater than or equal to 5 mm"),
    (">5mm", "greater than 5 mm"),
    ("5±1 mm", "5 plus or minus 1 mm"),
    ("3×4 cm", "3 x 4 cm"),
    ("50 µm", "50 microm"),
    ("~5 mm", "approximately 5 mm"),
    ("12 mm", "1.2 centimetres"),
    ("2.0 cm", "two cm"),
]
WORDS = "no not left right both effusion heart is large , . or and may 5 mm < resolved stable but XXXX 1. fever İ"
random_texts = st.lists(st.sampled_from(WORDS.split())).map(" ".join)


@pytest.mark.parametrize(
    ("original", "paraphrase", "reason"),
    [
        ("No pneumothorax.", "A pneumothorax.", "negation"),
        ("No edema. Effusion is seen.", "Edema is seen. No effusion.", "negation"),
        ("She denies fever.", "She has a temperature.", "negation"),
        ("No fever, but a cough.", "No cough, but a fever.", "negation"),
        ("The bones look unremarkable.", "The bones look remarkable.", "negation"),
        ("Possible pneumonia.", "Pneumonia.", "uncertainty"),
        ("He may have sepsis.", "He has sepsis.", "uncertainty"),
        ("Left effusion.", "Right effusion.", "side"),
        ("Bilateral effusions.", "Effusions.", "side"),
        ("Left effusion and right nodule.", "Right effusion and left nodule.", "side"),
        ("Effusions, left greater than right.", "Effusions, right greater than left.", "side"),
        ("A 5 mm nodule.", "A 6 mm nodule.", "number"),
        ("A nodule <5 mm.", "A nodule 5 mm.", "number"),
        ("A 5 mm nodule.", "A 5 cm nodule.", "unit"),
        ("Given 50 µg.", "Given 50 mg.", "unit"),
        ("Seen on ___.", "Seen on.", "placeholder"),
        ("Seen by [**Name 12**].", "Seen by [**Nom 12**].", "placeholder"),
        ("A pleural effusion.", "A pleural spill.", "finding"),
    ],
)
def test_changed_fact_is_reported(original, paraphrase, reason):
    assert changed_facts(original, paraphrase) == changed_facts(paraphrase, original) == [reason]


@pytest.mark.parametrize(
    ("original", "paraphrase"),
    [
        ("No effusion or pneumothorax.", "There is no pneumothorax and no pleural fluid."),
        ("The heart is not enlarged.", "Normal heart size."),
        ("Pneumonia cannot be excluded.", "Possible pneumonia."),
        ("Bilateral effusions.", "Effusions on both sides."),
        ("Fractured 5th rib.", "Fracture of the fifth rib."),
        ("1. Edema 2. Effusion.", "Edema. Effusion."),
    ],
)
def test_valid_paraphrase_has_no_changed_facts(original, paraphrase):
    assert changed_facts(original, paraphrase) == []


@pytest.mark.parametrize(("symbols", "words"), EQUIVALENT_QUANTITIES)
def test_quantity_in_words_equals_quantity_in_symbols(symbols, words):
    assert changed_facts(f"Nodule {symbols} wide.", f"Nodule {words} wide.") == []
    assert summary_flags(f"Nodule {words}.", f"A nodule {symbols} wide.") == []


FINDINGS = "No pneumothorax. Small left effusion. A <5 mm nodule on the right. Patchy opacity."


@pytest.mark.parametrize(
    ("summary", "expected"),
    [
        ("1. Left effusion. 2. Possible pneumonia. No fracture.", []),
        ("No right effusion.", []),
        ("Small pneumothorax.", [("flipped negation", "pneumothorax")]),
        ("No pleural effusion.", [("flipped negation", "effusion")]),
        ("Right effusion.", [("wrong side", "Right")]),
        ("Bilateral effusions.", [("wrong side", "Bilateral")]),
        ("A 5 mm nodule.", [("changed number", "5 mm")]),
        ("Nodule less than 5 cm.", [("changed number", "less than 5 cm")]),
        (
            "Rib fracture. Enlarged heart.",
            [("unsupported finding", "fracture"), ("unsupported finding", "Enlarged heart")],
        ),
    ],
)
def test_flags_have_expected_kinds_and_spans(summary, expected):
    assert [(flag.kind, summary[flag.start : flag.end]) for flag in summary_flags(summary, FINDINGS)] == expected


def test_reference_counts_as_evidence():
    assert summary_flags("Rib fracture, repeat in 6 weeks.", FINDINGS, "Fractured rib. Film in six weeks.") == []


@given(st.integers())
def test_impression_is_flagged_only_if_its_side_is_swapped(seed):
    report = generate_report(Random(seed))
    assert summary_flags(report.impression, report.findings) == []
    swapped_impression = report.impression.replace("left", "right")
    assert bool(summary_flags(swapped_impression, report.findings)) == (swapped_impression != report.impression)


@given(random_texts | st.text(), random_texts)
def test_checks_are_reflexive_and_symmetric_with_spans_in_bounds(text, second_text):
    assert changed_facts(text, text) == summary_flags(text, text) == []
    assert changed_facts(text, second_text) == changed_facts(second_text, text)
    assert all(0 <= flag.start < flag.end <= len(text) for flag in summary_flags(text, second_text))
