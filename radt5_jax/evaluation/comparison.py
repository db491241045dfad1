"""Paired comparison of two systems on the same examples. Each may have been trained with several seeds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from radt5_jax.clinical.observations import Labeller
from radt5_jax.clinical.rules import RULES
from radt5_jax.evaluation.bootstrap import ResamplingPlan, estimate_differences
from radt5_jax.evaluation.clinical import ImpressionScorer, is_impression_task
from radt5_jax.evaluation.extra_scores import TextScorer
from radt5_jax.evaluation.metrics import get_metric_settings, make_task_metric
from radt5_jax.evaluation.predictions import stack_probabilities
from radt5_jax.evaluation.statistics import Metric, combine_metrics
from radt5_jax.tasks import Record, Task

# One list of predictions per training seed, each in the order of the references.
PredictionsBySeed = Sequence[Sequence[Record]]


def compare_predictions(
    task: Task,
    system_a: PredictionsBySeed,
    system_b: PredictionsBySeed,
    references: Sequence[Record],
    *,
    labeller: Labeller = RULES,
    text_scorer: TextScorer | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Returns the `compare --json` object for `system_a` minus `system_b` on `references`.

    Metrics that need probabilities are included only if every prediction has them. `text_scorer` adds metrics, and
    `seed` seeds the resampling.
    """
    resampling = ResamplingPlan.from_records(references, seed)
    if any(stack_probabilities(task, predictions) is None for predictions in (*system_a, *system_b)):
        system_a = [_drop_probabilities(predictions) for predictions in system_a]
        system_b = [_drop_probabilities(predictions) for predictions in system_b]

    def make_metric(predictions: Sequence[Record]) -> Metric:
        metric = make_task_metric(task, predictions, references)
        if text_scorer:
            return combine_metrics([metric, text_scorer.make_metric(task, predictions, references)])
        return metric

    metrics_a = list(map(make_metric, system_a))
    metrics_b = list(map(make_metric, system_b))
    settings = get_metric_settings(task) | (text_scorer.settings if text_scorer else {})
    comparison = {
        "task": task.name,
        "n": len(references),
        "metrics": compare_systems(metrics_a, metrics_b, resampling),
        "settings": settings | {"interval": resampling.get_settings()},
    }
    if is_impression_task(task):
        scorer = ImpressionScorer.from_references(task, references, labeller)
        metrics_a = [_make_clinical_metric(scorer, predictions) for predictions in system_a]
        metrics_b = [_make_clinical_metric(scorer, predictions) for predictions in system_b]
        comparison["clinical"] = scorer.get_metadata() | {"metrics": compare_systems(metrics_a, metrics_b, resampling)}
    return comparison


def compare_systems(
    metrics_a: Sequence[Metric], metrics_b: Sequence[Metric], resampling: ResamplingPlan
) -> dict[str, dict[str, Any]]:
    """Returns, by metric name, the values of systems A and B and the estimate of A minus B.

    `metrics_a` and `metrics_b` hold one metric per training seed. If either has several, `seeds` summarizes them.
    """
    pooled_a = _pool_seeds(metrics_a)
    pooled_b = _pool_seeds(metrics_b)
    values_a = pooled_a.compute_values()
    values_b = pooled_b.compute_values()

    results: dict[str, dict[str, Any]] = {}
    for name, estimate in estimate_differences(pooled_a, pooled_b, resampling).items():
        results[name] = {
            "a": _convert_nan_to_none(values_a[name]),
            "b": _convert_nan_to_none(values_b[name]),
            "difference": estimate["value"],
            "low": estimate["low"],
            "high": estimate["high"],
            "p_value": estimate["p_value"],
        }
        if len(metrics_a) > 1 or len(metrics_b) > 1:
            seed_values_a = [metric.compute_values()[name] for metric in metrics_a]
            seed_values_b = [metric.compute_values()[name] for metric in metrics_b]
            results[name]["seeds"] = {
                "a": summarize_seeds(seed_values_a),
                "b": summarize_seeds(seed_values_b),
                "p_value": _compute_welch_p_value(seed_values_a, seed_values_b),
            }
    return results


def summarize_seeds(values: Sequence[float | None]) -> dict[str, Any]:
    """Returns the count `n`, the `mean` and the sample standard deviation `sd` of `values`, one per seed.

    `mean` and `sd` are None if any value is undefined, and `sd` is also None for a single seed.
    """
    samples = np.array(values, float)
    standard_deviation = _convert_nan_to_none(samples.std(ddof=1)) if len(samples) > 1 else None
    return {"n": len(samples), "mean": _convert_nan_to_none(samples.mean()), "sd": standard_deviation}


def _drop_probabilities(predictions: Sequence[Record]) -> list[Record]:
    return [prediction | {"probabilities": None} for prediction in predictions]


def _make_clinical_metric(scorer: ImpressionScorer, predictions: Sequence[Record]) -> Metric:
    overall_metric, _ = scorer.make_metrics([str(prediction["prediction"]) for prediction in predictions])
    return overall_metric


def _pool_seeds(metrics: Sequence[Metric]) -> Metric:
    """Returns the metric whose per-example statistics are the mean of those of `metrics`."""
    return replace(metrics[0], statistics=np.mean([metric.statistics for metric in metrics], 0))


def _compute_welch_p_value(values_a: Sequence[float], values_b: Sequence[float]) -> float | None:
    """Returns the p-value of Welch's t-test across seeds, or None with too few seeds or no variance."""
    from scipy.stats import ttest_ind_from_stats  # Deferred: scipy.stats takes a second to import.

    total_variance = np.var(values_a) + np.var(values_b)
    if min(len(values_a), len(values_b)) < 2 or np.isnan(total_variance) or total_variance <= 1e-24:
        return None
    result = ttest_ind_from_stats(
        mean1=np.mean(values_a),
        std1=np.std(values_a, ddof=1),
        nobs1=len(values_a),
        mean2=np.mean(values_b),
        std2=np.std(values_b, ddof=1),
        nobs2=len(values_b),
        equal_var=False,
    )
    return float(result.pvalue)


def _convert_nan_to_none(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
