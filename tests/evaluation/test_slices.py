"""Tests the slices of the scores, and that their names contain no report text."""

import json

import pytest

from radt5_jax.errors import UserError
from radt5_jax.evaluation.scores import score_predictions
from radt5_jax.tasks import TASKS
from tests.evaluation.records import TEST_RECORDS, TRAIN_RECORDS

SUMMARIZE = TASKS["summarize"]


def test_slices_have_expected_sizes_and_scores():
    predictions = [{"prediction": text} for text in ("Normal chest.", "Normal chest.", "Cardiomegaly.")]
    scores = score_predictions(SUMMARIZE, predictions, TEST_RECORDS, train=TRAIN_RECORDS, by=["ward"])
    actual = {
        name: (slice_scores["n"], slice_scores["metrics"]["rouge1"]["value"])
        for name, slice_scores in scores["slices"].items()
    }
    assert actual == {
        "input_seen": (1, 1),
        "input_unseen": (2, 0.5),
        "target_seen": (1, 0),
        "target_unseen": (2, 1),
        "normal": (1, 1),
        "abnormal": (2, 0.5),
        "ward=(none)": (1, 1),
        "ward=1": (2, 0.5),
        "site=north": (1, 1),
        "site=south": (2, 0.5),
    }
    assert scores["baselines"]["nearest_neighbour"]["slices"]["target_seen"]["metrics"]["rouge1"]["value"] == 1


@pytest.mark.parametrize("column", ["findings", "impression", "note", "patient", "absent"])
def test_slicing_by_text_identifier_or_missing_column_raises(column):
    extra_fields = {"note": "Seen with her daughter, who reports a fall at home.", "patient": "7"}
    references = [record | extra_fields for record in TEST_RECORDS]
    with pytest.raises(UserError, match=f"cannot slice by '{column}'"):
        score_predictions(SUMMARIZE, [{"prediction": ""}] * 3, references, by=[column])


def test_scores_contain_no_report_text():
    sentinel = "zanzibar"
    records = [
        {field: f"{text} {sentinel} " * 4 for field, text in record.items()} | {"site": sentinel * 6}
        for record in TRAIN_RECORDS
    ]
    scores = score_predictions(SUMMARIZE, [{"prediction": sentinel}] * 3, records, train=records)
    assert sentinel not in json.dumps(scores)
