"""Accuracy estimates for ensemble methods, from probabilities of shape [examples, labels]."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from radt5_jax.ensembles.stacking import BEST_SINGLE
from radt5_jax.evaluation.bootstrap import Estimate, ResamplingPlan, estimate_differences, estimate_intervals
from radt5_jax.evaluation.statistics import Metric, make_mean_metric


def estimate_accuracy(probabilities: np.ndarray, labels: np.ndarray, plan: ResamplingPlan) -> Estimate:
    """Returns the accuracy of `probabilities` on the label indices `labels`, with its interval under `plan`."""
    return estimate_intervals(_make_accuracy_metric(probabilities, labels), plan)["accuracy"]


def compare_with_best_single(
    probabilities_by_method: Mapping[str, np.ndarray], labels: np.ndarray, plan: ResamplingPlan
) -> dict[str, Any]:
    """Returns each method's `accuracy`, and as `lead` its paired difference from the best single member."""
    baseline_metric = _make_accuracy_metric(probabilities_by_method[BEST_SINGLE], labels)
    scores = {}
    for name, probabilities in probabilities_by_method.items():
        accuracy = estimate_accuracy(probabilities, labels, plan)
        difference = None
        if name != BEST_SINGLE:
            metric = _make_accuracy_metric(probabilities, labels)
            difference = estimate_differences(metric, baseline_metric, plan)["accuracy"]
        scores[name] = {"accuracy": accuracy, "lead": difference}
    return scores


def _make_accuracy_metric(probabilities: np.ndarray, labels: np.ndarray) -> Metric:
    return make_mean_metric({"accuracy": probabilities.argmax(axis=1) == labels})
