"""Selects the metrics for each kind of task: free text, classes, numbers or one-pass labels."""

import math
from collections.abc import Sequence

import numpy as np

from radt5_jax.evaluation.classification import (
    CONFIDENCE_BIN_COUNT,
    make_calibration_metric,
    make_classification_metric,
)
from radt5_jax.evaluation.predictions import parse_label_indices, parse_numbers, stack_probabilities
from radt5_jax.evaluation.statistics import Metric, combine_metrics, make_correlation_metric, make_mean_metric
from radt5_jax.evaluation.teacher_agreement import ONE_PASS_SETTINGS, make_one_pass_metric
from radt5_jax.tasks import Record, Task


def make_task_metric(
    task: Task, predictions: Sequence[Record], references: Sequence[Record], *, primary_only: bool = False
) -> Metric:
    """Returns the metrics of `task` for `predictions`, which are in the order of `references`.

    `primary_only` skips BLEU, the ROUGE types outside `task.metrics`, and the metrics that need probabilities.
    """
    if task.slots:
        return make_one_pass_metric(task, predictions, references)
    outputs = [prediction["prediction"] for prediction in predictions]
    targets = [reference[task.target] for reference in references]
    if not task.labels:
        # Deferred: the stemmer takes seconds to import.
        from radt5_jax.evaluation.bleu import make_bleu_metric
        from radt5_jax.evaluation.rouge import make_rouge_metric

        outputs, targets = list(map(str, outputs)), list(map(str, targets))
        if primary_only:
            return make_rouge_metric(outputs, targets, task.metrics)
        return combine_metrics([make_rouge_metric(outputs, targets), make_bleu_metric(outputs, targets)])

    probabilities = None if primary_only else stack_probabilities(task, predictions)
    if task.is_numeric:
        return _make_regression_metric(task, parse_numbers(outputs), np.array(targets, float), probabilities)
    expected = parse_label_indices(task, targets)
    metric = make_classification_metric(parse_label_indices(task, outputs), expected, len(task.labels))
    if probabilities is None:
        return metric
    return combine_metrics([metric, make_calibration_metric(probabilities, expected)])


def compute_primary_metrics(
    task: Task, predictions: Sequence[Record], references: Sequence[Record]
) -> dict[str, float]:
    """Returns the values of `task.metrics` for `predictions`, without intervals. An undefined value becomes 0."""
    values = make_task_metric(task, predictions, references, primary_only=True).compute_values()
    return {name: 0.0 if math.isnan(values[name]) else values[name] for name in task.metrics}


def get_metric_settings(task: Task) -> dict[str, object]:
    """Returns the conventions by which the metrics of `task` may differ from those of other implementations."""
    if task.is_numeric:
        return {"gold": "unrounded", "invalid": f"counted as {_get_invalid_value(task):g}"}
    if task.slots:
        return dict(ONE_PASS_SETTINGS)
    if task.labels:
        return {
            "macro_f1": "over the labels in gold or predictions",
            "invalid": "counted as wrong",
            "ece_bins": CONFIDENCE_BIN_COUNT,
        }
    from radt5_jax.evaluation.bleu import get_bleu_signature

    return {
        "rouge": "mean per-example F by rouge-score, with stemming",
        "stemming": True,
        "rougeL": "over the whole text",
        "rougeLsum": "by sentence",
        "bleu": f"corpus BLEU / 100 by sacrebleu, {get_bleu_signature()}",
    }


def _get_invalid_value(task: Task) -> float:
    """Returns the value that replaces a non-numeric prediction. For STS it is -1, as in T5's own scoring."""
    return float(task.labels[0]) - 1


def _make_regression_metric(
    task: Task, predicted: np.ndarray, targets: np.ndarray, probabilities: np.ndarray | None
) -> Metric:
    """Returns the metric with `pearson` and `invalid`, and `pearson_expected` if there are `probabilities`."""
    is_invalid = np.isnan(predicted)
    metrics = [make_correlation_metric(np.where(is_invalid, _get_invalid_value(task), predicted), targets)]
    if probabilities is not None:
        expectations = probabilities @ np.array(task.labels, float) / probabilities.sum(1)
        metrics.append(make_correlation_metric(expectations, targets, "pearson_expected"))
    metrics.append(make_mean_metric({"invalid": is_invalid}))
    return combine_metrics(metrics)
