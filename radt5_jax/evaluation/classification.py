"""Classification metrics: accuracy, macro-F1, the confusion matrix and calibration.

`predicted` and `expected` are label indices of shape [examples], and `probabilities` has shape [examples, labels].
"""

from collections.abc import Sequence

import numpy as np

from radt5_jax.evaluation.predictions import INVALID
from radt5_jax.evaluation.statistics import (
    Metric,
    MetricValues,
    combine_metrics,
    compute_f1,
    count_outcomes,
    divide_or_nan,
    make_mean_metric,
)

CONFIDENCE_BIN_COUNT = 10


def encode_one_hot(indices: np.ndarray, class_count: int) -> np.ndarray:
    """Returns a boolean mask of shape [len(indices), class_count]. The row of an INVALID index is all false."""
    return indices[:, None] == np.arange(class_count)


def make_classification_metric(predicted: np.ndarray, expected: np.ndarray, class_count: int) -> Metric:
    """Returns the metric with `accuracy`, `macro_f1` and `invalid`. An INVALID prediction counts as incorrect.

    Macro-F1 averages over the classes that occur in `predicted` or `expected`.
    """

    def reduce_macro_f1(sums: np.ndarray) -> MetricValues:
        class_f1 = compute_f1(*np.split(sums, 3, axis=-1))
        present_class_count = (~np.isnan(class_f1)).sum(-1)
        return {"macro_f1": divide_or_nan(np.nansum(class_f1, -1), present_class_count)}

    outcomes = count_outcomes(encode_one_hot(predicted, class_count), encode_one_hot(expected, class_count))
    accuracy = make_mean_metric({"accuracy": predicted == expected})
    invalid_rate = make_mean_metric({"invalid": predicted == INVALID})
    return combine_metrics([accuracy, Metric(outcomes, reduce_macro_f1), invalid_rate])


def compute_confusion_matrix(predicted: np.ndarray, expected: np.ndarray, labels: Sequence[str]) -> dict[str, list]:
    """Returns the `confusion` object of the scores, with a row per expected label and a column per predicted label.

    If any prediction is INVALID, a last column counts those.
    """
    counts = np.zeros((len(labels), len(labels) + 1), int)
    np.add.at(counts, (expected, predicted), 1)  # INVALID is -1, which indexes the last column.
    columns = [*labels, "(invalid)"] if counts[:, INVALID].any() else list(labels)
    return {"gold": list(labels), "predicted": columns, "counts": counts[:, : len(columns)].tolist()}


def make_calibration_metric(probabilities: np.ndarray, expected: np.ndarray) -> Metric:
    """Returns the metric with `ece`, the top-label expected calibration error, and `brier`.

    The Brier score is halved, so that it lies between 0 and 1.
    """

    def reduce_calibration_error(sums: np.ndarray) -> MetricValues:
        return {"ece": divide_or_nan(np.abs(sums[..., :-1]).sum(-1), sums[..., -1])}

    bin_indices, confidence, is_correct = _bin_by_confidence(probabilities, expected)
    bin_errors = encode_one_hot(bin_indices, CONFIDENCE_BIN_COUNT) * (confidence - is_correct)[:, None]
    calibration_error = Metric(np.column_stack([bin_errors, np.ones(len(expected))]), reduce_calibration_error)
    squared_errors = (probabilities - encode_one_hot(expected, probabilities.shape[1])) ** 2
    return combine_metrics([calibration_error, make_mean_metric({"brier": squared_errors.sum(1) / 2})])


def compute_reliability_bins(probabilities: np.ndarray, expected: np.ndarray) -> list[dict[str, float]]:
    """Returns the example count, mean confidence and accuracy of each non-empty confidence bin."""
    bin_indices, confidence, is_correct = _bin_by_confidence(probabilities, expected)
    masks = (bin_indices == bin_index for bin_index in np.unique(bin_indices))
    return [
        {"n": int(mask.sum()), "confidence": float(confidence[mask].mean()), "accuracy": float(is_correct[mask].mean())}
        for mask in masks
    ]


def _bin_by_confidence(probabilities: np.ndarray, expected: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each example's bin index, its top probability, and whether its top label is the expected one."""
    confidence = probabilities.max(1)
    inner_edges = np.linspace(0, 1, CONFIDENCE_BIN_COUNT + 1)[1:-1]
    return np.searchsorted(inner_edges, confidence), confidence, probabilities.argmax(1) == expected
