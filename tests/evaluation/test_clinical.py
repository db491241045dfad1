"""Tests clinical F1 against f1chexbert and scikit-learn, and the fact-check flag rates."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from radt5_jax.clinical.facts import FLAG_KINDS
from radt5_jax.clinical.observations import BLANK, NEGATIVE, OBSERVATIONS, POSITIVE, UNCERTAIN, Labeller
from radt5_jax.evaluation.clinical import COMPETITION_OBSERVATIONS, make_clinical_f1_metric
from radt5_jax.evaluation.scores import score_predictions
from radt5_jax.pipeline.scoring import score
from radt5_jax.reports.score_tables import build_score_tables
from radt5_jax.tasks import TASKS
from tests.evaluation.records import make_records

SUMMARIZE = TASKS["summarize"]


def parse_json_labels(texts):
    """A labelling function for texts that are JSON objects from observation to state."""
    return [tuple(json.loads(text).get(name, BLANK) for name in OBSERVATIONS) for text in texts]


def test_clinical_f1_matches_f1chexbert_check_values():
    """The counts are those of f1chexbert's own test: TP/FP/FN of 2/3/4 over 14 observations and 1/2/2 over 5."""
    reference_labels = [
        {"Cardiomegaly": POSITIVE, "Edema": NEGATIVE},
        {"Edema": UNCERTAIN, "Atelectasis": POSITIVE},
        {"Lung Opacity": POSITIVE},
        {"Lung Opacity": POSITIVE},
        {"Fracture": POSITIVE},
    ]
    predicted_labels = [
        {"Cardiomegaly": UNCERTAIN},
        {"Edema": NEGATIVE, "Consolidation": POSITIVE},
        {"Lung Opacity": POSITIVE, "Pleural Effusion": POSITIVE},
        {"No Finding": POSITIVE},
        {},
    ]
    labeller = Labeller("CheXbert", parse_json_labels)
    records = make_records(SUMMARIZE, map(json.dumps, predicted_labels), map(json.dumps, reference_labels))
    clinical = score_predictions(SUMMARIZE, *records, labeller=labeller)["clinical"]
    expected = {
        "micro_f1_14": 4 / 11,
        "macro_f1_14": (1 + 2 / 3) / 8,
        "micro_f1_5": 1 / 3,
        "macro_f1_5": 0.2,
        "accuracy_5": 0.6,
    }
    assert {name: clinical["metrics"][name]["value"] for name in expected} == pytest.approx(expected)
    assert clinical["name"] == "F1-CheXbert"
    assert clinical["macro_f1_observations"] == {"macro_f1_14": 8, "macro_f1_5": 5}


@given(st.integers(0, 1000))
def test_clinical_f1_matches_scikit_learn(seed):
    predicted, targets = np.random.default_rng(seed).random((2, 12, 14)) < 0.15
    actual = make_clinical_f1_metric(predicted, targets).compute_values()
    subsets = {"14": slice(None), "5": [OBSERVATIONS.index(name) for name in COMPETITION_OBSERVATIONS]}
    for suffix, indices in subsets.items():
        for average in ("micro", "macro"):
            expected = f1_score(targets[:, indices], predicted[:, indices], average=average, zero_division=np.nan)
            assert actual[f"{average}_f1_{suffix}"] == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    ("summary", "metric_name"),
    [
        ("Pneumothorax.", "flipped_negation"),
        ("Right pleural effusion.", "wrong_side"),
        ("8 mm nodule.", "changed_number"),
        ("Rib fracture.", "unsupported_finding"),
        ("Possible left effusion.", "changed_certainty"),
    ],
)
def test_factual_error_increases_only_its_own_flag_rate(summary, metric_name):
    reference = {"findings": "No pneumothorax. Left pleural effusion. A 5 mm nodule.", "impression": "Left effusion."}
    predictions = [{"prediction": summary}, {"prediction": "Left pleural effusion."}]
    clinical = score_predictions(SUMMARIZE, predictions, [reference] * 2)["clinical"]
    expected = {kind.replace(" ", "_"): 0 for kind in FLAG_KINDS}
    expected[metric_name] = 0.5
    assert {name: clinical["metrics"][name]["value"] for name in expected} == expected
    assert clinical["name"] == "F1-rules"


OTHER_BODY_PARTS = [
    ("Acute left subdural hematoma.", "No subdural hematoma."),
    ("Acute appendicitis.", "No appendicitis."),
    ("Severe L4-5 canal stenosis.", "No canal stenosis."),
    ("No intracranial hemorrhage.", "Intracranial hemorrhage."),
]


def score_pairs(pairs):
    """Returns the scores of (reference, prediction) `pairs`."""
    references = [{"findings": reference, "impression": reference} for reference, _ in pairs]
    return score_predictions(SUMMARIZE, [{"prediction": prediction} for _, prediction in pairs], references)


def test_other_body_parts_get_fact_checks_and_no_chest_metric():
    scores = score_pairs(OTHER_BODY_PARTS * 10)
    assert list(scores["clinical"]["metrics"]) == [kind.replace(" ", "_") for kind in FLAG_KINDS]
    assert scores["clinical"]["metrics"]["flipped_negation"]["value"] == 1
    assert scores["clinical"]["excluded"] == {"other body part": 40}
    assert scores["slices"] == {}
    assert not any("observation" in table.title + table.note for table in build_score_tables(scores))


def test_chest_metrics_of_a_mixed_file_equal_those_of_its_chest_reports():
    chest_pairs = [("Pleural effusion.", "Pleural effusion."), ("Clear lungs.", "Cardiomegaly.")]
    expected = score_pairs(chest_pairs)
    actual = score_pairs(chest_pairs + OTHER_BODY_PARTS)
    for name in ("micro_f1_14", "macro_f1_14", "accuracy_5"):
        assert actual["clinical"]["metrics"][name]["value"] == expected["clinical"]["metrics"][name]["value"]
    assert actual["slices"] == expected["slices"]


def test_perfect_predictions_have_macro_f1_of_one():
    clinical = score_pairs([(text, text) for text in ("Pleural effusion.", "Cardiomegaly.", "Normal.")])["clinical"]
    assert clinical["metrics"]["macro_f1_14"]["value"] == 1
    assert clinical["macro_f1_observations"] == {"macro_f1_14": 3, "macro_f1_5": 2}


def test_empty_prediction_is_not_no_finding():
    assert score_pairs([("Clear lungs.", "")])["clinical"]["metrics"]["micro_f1_14"]["value"] == 0


def test_score_slices_by_capitalized_columns_and_keeps_line_breaks(tmp_path):
    path = tmp_path / "records.csv"
    rows = [
        f'{index},"No effusion\nLungs clear","Lungs clear\nNo effusion",{"A" if index else "B"},CR'
        for index in range(11)
    ]
    path.write_text("\n".join(["id,impression,prediction,Site,Modality", *rows]))
    scores = score(path, "summarize", path, by=["site"])
    assert scores["metrics"]["rougeLsum"]["value"] == 1
    assert list(scores["slices"]) == ["normal", "site=A", "site=B", "modality=CR"]
    assert scores["slices"]["site=A"]["metrics"]["rouge2"]["low"] is not None
    assert scores["slices"]["site=B"]["metrics"]["rouge2"]["low"] is None
