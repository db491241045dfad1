"""Selective prediction: the scores that remain when the least confident predictions are deferred to a radiologist."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from radt5_jax.evaluation.bootstrap import ResamplingPlan, estimate_differences, estimate_intervals
from radt5_jax.evaluation.statistics import Metric
from radt5_jax.tasks import Record

DEFERRED_FRACTION = 0.2


def compute_selective_metrics(
    metric: Metric, predictions: Sequence[Record], resampling: ResamplingPlan
) -> dict[str, Any]:
    """Returns the `triage` object of the scores: `metric` without the least confident of `predictions`.

    Deferring the longest predictions instead is the baseline, because it needs no model.
    """
    by_confidence = _defer_most_uncertain(metric, [-prediction["confidence"] for prediction in predictions])
    by_length = _defer_most_uncertain(metric, [len(str(prediction["prediction"])) for prediction in predictions])
    return {
        "set_aside": DEFERRED_FRACTION,
        "all": estimate_intervals(metric, resampling),
        "without_longest": estimate_intervals(by_length, resampling),
        "without_least_confident": estimate_intervals(by_confidence, resampling),
        "gain_over_all": estimate_differences(by_confidence, metric, resampling),
        "gain_over_length": estimate_differences(by_confidence, by_length, resampling),
    }


def _defer_most_uncertain(metric: Metric, uncertainties: Sequence[float]) -> Metric:
    """Zeroes the statistics of the examples with the highest `uncertainties`.

    The rows are not removed, so that the result can still be paired with `metric`.
    """
    deferred_count = round(DEFERRED_FRACTION * len(uncertainties))
    descending_order = np.argsort(np.negative(uncertainties), kind="stable")
    weights = np.ones(len(uncertainties))
    weights[descending_order[:deferred_count]] = 0
    return Metric(metric.statistics * weights[:, None], metric.reducer)
