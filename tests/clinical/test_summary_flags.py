"""Tests the summary flags on reports of other body parts than the chest."""

import json
from pathlib import Path

import pytest

from benchmarks.fact_checks import collect_outcomes, read_reports
from radt5_jax.clinical.facts import CHANGED_CERTAINTY, CHANGED_NUMBER, FLIPPED_NEGATION, WRONG_SIDE, summary_flags

TEST_DIRECTORY = Path(__file__).parent
CASES = [json.loads(line) for line in (TEST_DIRECTORY / "cases/facts.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_flipped_negation_is_flagged_only_where_expected(case):
    kinds = {flag.kind for flag in summary_flags(case["prediction"], case["findings"], case["impression"])}
    assert (FLIPPED_NEGATION in kinds) == case["expected_flipped_negation"]


@pytest.mark.parametrize(
    ("findings", "summary", "kind"),
    [
        ("No pneumatosis.", "Bowel wall pneumatosis.", FLIPPED_NEGATION),
        ("There is a syrinx at T4.", "No syrinx.", FLIPPED_NEGATION),
        ("Diverticulitis: Yes\nAbscess: No", "Diverticulitis with an abscess.", FLIPPED_NEGATION),
        ("The ACL is intact. The medial meniscus is torn.", "Anterior cruciate ligament tear.", FLIPPED_NEGATION),
        ("The medial meniscus is torn. Lateral meniscus intact.", "Intact medial meniscus.", FLIPPED_NEGATION),
        ("Acute subdural haemorrhage.", "No acute intracranial abnormality.", FLIPPED_NEGATION),
        ("Acute subdural haemorrhage.", "Normal CT head.", FLIPPED_NEGATION),
        ("The portal vein is patent.", "Portal vein thrombosis.", FLIPPED_NEGATION),
        ("Nondisplaced scaphoid fracture.", "Displaced scaphoid fracture.", FLIPPED_NEGATION),
        ("The disc compresses the root.", "The disc does not compress the root.", FLIPPED_NEGATION),
        ("Normal appendix.", "Appendicitis.", FLIPPED_NEGATION),
        ("Liver cyst. No renal cyst.", "Kidney cyst.", FLIPPED_NEGATION),
        ("Left renal cyst. Right ureteral stone.", "Left ureteric calculus.", WRONG_SIDE),
        ("Right varicocele. Left hydrocele.", "Left varicocele.", WRONG_SIDE),
        ("The lesion may be a hemangioma.", "Hepatic haemangioma.", CHANGED_CERTAINTY),
        ("Disc protrusion at L4-5.", "L2-3 disc protrusion.", CHANGED_NUMBER),
        ("The aneurysm is 5.7 cm, previously 5.1 cm.", "A 5.1 cm aneurysm.", CHANGED_NUMBER),
        ("Scalp hematoma. No intracranial hemorrhage.", "No bleed. Scalp hematoma.", None),
        ("Old rib fracture.", "No acute fracture.", None),
        ("Stable 4 mm nodule.", "No new nodule. Repeat CT in 12 months.", None),
        ("Obstructing ureteral stone.", "No bowel obstruction.", None),
        ("Renal mass, not seen on the CT of 2020.", "Renal mass.", None),
        ("Splenomegaly. The liver and kidneys are normal.", "Enlarged spleen. Normal liver.", None),
        ("The aneurysm measures 5.7 cm.", "Aneurysm over 5 cm.", None),
    ],
)
def test_summary_gets_the_expected_flag(findings, summary, kind):
    kinds = {flag.kind for flag in summary_flags(summary, findings)}
    assert kind in kinds if kind else not kinds


def test_flag_rates_on_the_model_labelled_dev_reports():
    outcomes = collect_outcomes(read_reports(TEST_DIRECTORY / "reports/dev.jsonl"))
    rates = {name: sum(values) / len(values) for name, values in outcomes.items()}
    assert rates["flips caught"] >= 0.9
    assert rates["false alarms"] < 0.05
