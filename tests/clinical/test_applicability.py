"""Tests the decision whether the 14 observations apply, and the labels of `radt5 label` on known hard cases."""

import csv
from pathlib import Path

import pytest

from radt5_jax.clinical.applicability import find_exclusions, find_record_exclusions
from radt5_jax.clinical.observations import BLANK, NEGATIVE, OBSERVATIONS, POSITIVE
from radt5_jax.pipeline.labelling import label

CASES_PATH = Path(__file__).parent / "cases/labels.csv"
STATE_BY_CODE = {"": BLANK, "0": NEGATIVE, "1": POSITIVE}


def test_label_gives_the_expected_states_of_each_case():
    labels_by_id = label(CASES_PATH, column="text")
    with CASES_PATH.open(encoding="utf-8", newline="") as stream:
        for row in csv.DictReader(stream):
            for name, code in (item.split("=") for item in row["expected"].split(";")):
                assert labels_by_id[row["id"]][OBSERVATIONS.index(name)] == STATE_BY_CODE[code], row["id"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Normal.", None),
        ("No acute disease.", None),
        ("Chest. No active disease. Left knee. Degenerative joint disease.", None),
        ("Stable Sjögren-related lung disease.", None),
        (" ", "empty"),
        ("See above.", "placeholder"),
        ("XXXX XXXX.", "placeholder"),
        ("Report pending", "placeholder"),
        ("Kein Nachweis eines Pneumothorax.", "non-English"),
        ("Pas d'épanchement pleural.", "non-English"),
        ("両肺に異常なし", "non-English"),
        ("Lung bases are clear. The liver, spleen and kidneys are normal.", "other body part"),
        ("Distal radius fracture.", "other body part"),
    ],
)
def test_exclusion_follows_from_the_text(text, expected):
    assert find_exclusions([text]) == [expected]


def test_exam_column_takes_precedence_over_the_text():
    records = [
        {"impression": "Normal.", "Modality": "CT head"},
        {"impression": "Humeral fracture.", "Body Part": "CHEST"},
        {"impression": "Subdural hematoma.", "modality": "CT"},
    ]
    assert find_record_exclusions(records) == ["other body part", None, "other body part"]


def test_text_without_anatomy_follows_the_majority_of_its_file():
    assert find_exclusions(["Normal.", "Subdural hematoma."])[0] == "other body part"
    assert find_exclusions(["Normal.", "Subdural hematoma.", "Clear lungs."])[0] is None
