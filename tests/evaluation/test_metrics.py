"""Tests the classification and regression metrics against scikit-learn and SciPy."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.calibration import calibration_curve
from sklearn.metrics import (
    accuracy_score,
    brier_score_loss,
    confusion_matrix,
    f1_score,
    precision_recall_fscore_support,
)

from radt5_jax.evaluation.metrics import compute_primary_metrics, make_task_metric
from radt5_jax.evaluation.scores import score_predictions
from radt5_jax.tasks import TASKS
from tests.evaluation.records import compute_metric_values, make_records

NLI = TASKS["nli"]
STS = TASKS["sts"]


@given(st.lists(st.tuples(st.sampled_from([*NLI.labels, "maybe", ""]), st.sampled_from(NLI.labels)), min_size=1))
def test_accuracy_and_macro_f1_match_scikit_learn(pairs):
    outputs, targets = zip(*pairs, strict=True)
    present_labels = [label for label in NLI.labels if label in outputs + targets]
    expected = {
        "accuracy": accuracy_score(targets, outputs),
        "macro_f1": f1_score(targets, outputs, labels=present_labels, average="macro", zero_division=0),
        "invalid": np.mean([output not in NLI.labels for output in outputs]),
    }
    assert compute_metric_values(NLI, outputs, targets) == pytest.approx(expected)


def test_class_scores_confusion_matrix_and_calibration_match_scikit_learn():
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet([0.7] * 3, 300)
    predicted_indices = probabilities.argmax(1)
    target_indices = np.array([rng.choice(3, p=row) for row in probabilities])
    outputs = [NLI.labels[index] for index in predicted_indices]
    targets = [NLI.labels[index] for index in target_indices]
    predictions, references = make_records(NLI, outputs, targets)
    for prediction, row in zip(predictions, probabilities, strict=True):
        prediction["probabilities"] = dict(zip(NLI.labels, row, strict=True))
    scores = score_predictions(NLI, predictions, references)

    classes = scores["classes"].values()
    actual = [[class_scores[name]["value"] for class_scores in classes] for name in ("precision", "recall", "f1")]
    actual.append([class_scores["n"] for class_scores in classes])
    expected = precision_recall_fscore_support(targets, outputs, labels=NLI.labels, average=None)
    np.testing.assert_allclose(actual, expected)
    assert scores["confusion"]["counts"] == confusion_matrix(targets, outputs, labels=NLI.labels).tolist()

    expected_brier = brier_score_loss(target_indices, probabilities, scale_by_half=True)
    assert scores["metrics"]["brier"]["value"] == pytest.approx(expected_brier)
    is_correct = predicted_indices == target_indices
    accuracy, confidence = calibration_curve(is_correct, probabilities.max(1), n_bins=10, strategy="uniform")
    bins = scores["reliability"]
    np.testing.assert_allclose([confidence_bin["accuracy"] for confidence_bin in bins], accuracy)
    np.testing.assert_allclose([confidence_bin["confidence"] for confidence_bin in bins], confidence)
    expected_ece = np.average(np.abs(accuracy - confidence), weights=[confidence_bin["n"] for confidence_bin in bins])
    assert scores["metrics"]["ece"]["value"] == pytest.approx(expected_ece)


def test_confusion_matrix_has_column_for_invalid_predictions():
    scores = score_predictions(NLI, *make_records(NLI, ["neutral", "effusion"], ["neutral", "entailment"]))
    assert scores["confusion"]["predicted"][-1] == "(invalid)"
    assert scores["confusion"]["counts"] == [[0, 0, 0, 1], [0, 1, 0, 0], [0, 0, 0, 0]]
    assert "effusion" not in json.dumps(scores)


def test_alternative_label_spellings_are_valid():
    outputs = [1, 0.0, True, " Not Equivalent", "EQUIVALENT"]
    targets = ["equivalent", "not_equivalent", "equivalent", "not_equivalent", "equivalent"]
    assert compute_metric_values(TASKS["paraphrase"], outputs, targets)["accuracy"] == 1


@given(st.lists(st.tuples(st.sampled_from(STS.labels), st.integers(0, 500).map(lambda x: x / 100)), min_size=1))
def test_pearson_matches_scipy_on_unrounded_targets(pairs):
    outputs, targets = zip(*pairs, strict=True)
    actual = compute_metric_values(STS, outputs, targets)["pearson"]
    if len(set(outputs)) > 1 and len(set(targets)) > 1:
        assert actual == pytest.approx(stats.pearsonr(np.array(outputs, float), targets).statistic, abs=1e-8)
    else:
        assert np.isnan(actual)
        assert compute_primary_metrics(STS, *make_records(STS, outputs, targets)) == {"pearson": 0}


def test_sts_replaces_invalid_prediction_with_minus_one():
    targets = [4.1, 3.0, 2.2, 1.0, 0.5]
    values = compute_metric_values(STS, ["4.0", "similar", 2, "nan", "1e300"], targets)
    assert values["pearson"] == pytest.approx(stats.pearsonr([4, -1, 2, -1, -1], targets).statistic)
    assert values["invalid"] == 0.6


def test_sts_correlates_expected_value_of_probabilities():
    distributions = [{"0.0": 0.6, "5.0": 0.4}, {"0.0": 0.9, "1.0": 0.1}, {"2.0": 0.5, "4.0": 0.5}]
    targets = [2.5, 0.3, 2.9]
    predictions = [
        {"prediction": max(probabilities, key=probabilities.get), "probabilities": probabilities}
        for probabilities in distributions
    ]
    values = make_task_metric(STS, predictions, [{"score": target} for target in targets]).compute_values()
    assert values["pearson_expected"] == pytest.approx(stats.pearsonr([2, 0.1, 3], targets).statistic)
