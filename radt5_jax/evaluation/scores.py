"""Assembles the JSON scores of one set of predictions. They contain no report text and no NaN."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from radt5_jax.clinical.observations import OBSERVATIONS, Labeller
from radt5_jax.clinical.rules import RULES
from radt5_jax.errors import UserError
from radt5_jax.evaluation.baselines import predict_baselines
from radt5_jax.evaluation.bootstrap import (
    ResamplingPlan,
    drop_unreliable_intervals,
    estimate_differences,
    estimate_intervals,
)
from radt5_jax.evaluation.classification import compute_confusion_matrix, compute_reliability_bins, encode_one_hot
from radt5_jax.evaluation.clinical import ImpressionScorer, count_macro_f1_observations, is_impression_task
from radt5_jax.evaluation.extra_scores import ScoreColumns, TextScorer, make_extra_metric
from radt5_jax.evaluation.metrics import get_metric_settings, make_task_metric
from radt5_jax.evaluation.predictions import parse_label_indices, stack_probabilities
from radt5_jax.evaluation.selective_prediction import compute_selective_metrics
from radt5_jax.evaluation.slices import make_column_slices, make_novelty_slices
from radt5_jax.evaluation.statistics import Metric, combine_metrics, make_per_class_metric
from radt5_jax.evaluation.teacher_agreement import score_by_observation
from radt5_jax.tasks import Record, Task

Scores = dict[str, Any]

SECONDARY_TEXT_METRICS = ("bleu", "bertscore")  # Scored on each slice, like the primary metrics.


@dataclass(frozen=True)
class EvaluationContext:
    """The state that depends only on the references, and is reused for every system that is scored on them."""

    task: Task
    references: Sequence[Record]
    resampling: ResamplingPlan
    slices: dict[str, np.ndarray]  # Slice name -> bool[references]
    impression_scorer: ImpressionScorer | None  # None unless the task generates impressions.
    baseline_predictions: dict[str, list]  # Baseline name -> one predicted value per reference

    @cached_property
    def baseline_metrics(self) -> dict[str, Metric]:
        """The primary metrics of each baseline."""
        metrics = {}
        for name, outputs in self.baseline_predictions.items():
            predictions = [{"prediction": output} for output in outputs]
            metrics[name] = make_task_metric(self.task, predictions, self.references, primary_only=True)
        return metrics

    @cached_property
    def baseline_scores(self) -> dict[str, Scores]:
        """The `baselines` object of the scores."""
        scores = {}
        for name, metric in self.baseline_metrics.items():
            scores[name] = {
                "metrics": estimate_intervals(metric, self.resampling),
                "slices": self.score_slices(metric.select_values(self.task.metrics)),
            }
            if self.impression_scorer:
                clinical_metric, _ = self.impression_scorer.make_metrics(self.baseline_predictions[name])
                scores[name]["clinical"] = {"metrics": estimate_intervals(clinical_metric, self.resampling)}
        return scores

    def score_slices(self, metric: Metric) -> dict[str, Scores]:
        """Returns the example count and the estimates of `metric` on each slice."""
        scores = {}
        for name, mask in self.slices.items():
            resampling = self.resampling.select_examples(mask)
            estimates = estimate_intervals(metric.select_examples(mask), resampling)
            scores[name] = {"n": int(mask.sum()), "metrics": drop_unreliable_intervals(estimates, resampling)}
        return scores

    def score_extra_columns(self, columns: ScoreColumns) -> Scores:
        """Returns the `extra` object of the scores: the mean of each of `columns`, overall and on each slice."""
        metric = make_extra_metric(columns)
        return {"metrics": estimate_intervals(metric, self.resampling), "slices": self.score_slices(metric)}


def make_evaluation_context(
    task: Task,
    references: Sequence[Record],
    *,
    train: Sequence[Record] | None = None,
    by: Sequence[str] = (),
    labeller: Labeller = RULES,
    seed: int = 0,
) -> EvaluationContext:
    """Returns the context for scoring predictions of `task` against `references`.

    `train` adds the baselines and the seen and unseen slices, and `by` names more columns to slice by. `labeller`
    labels impressions, and `seed` seeds the resampling. Raises UserError if `references` is empty or a column in `by`
    cannot define slices.
    """
    if not references:
        raise UserError("references is empty: expected at least one record to score against")
    column_slices = make_column_slices(task, references, by)  # First, so that an invalid `by` fails before labelling.
    slices = make_novelty_slices(task, references, train) if train else {}
    impression_scorer = None
    if is_impression_task(task):
        impression_scorer = ImpressionScorer.from_references(task, references, labeller)
        slices |= impression_scorer.make_slices()
    slices |= column_slices
    return EvaluationContext(
        task=task,
        references=references,
        resampling=ResamplingPlan.from_records(references, seed),
        slices={name: mask for name, mask in slices.items() if mask.any()},
        impression_scorer=impression_scorer,
        baseline_predictions=predict_baselines(task, references, train) if train else {},
    )


def compute_scores(
    context: EvaluationContext,
    predictions: Sequence[Record],
    text_scorer: TextScorer | None = None,
    extra_scores: ScoreColumns | None = None,
) -> Scores:
    """Returns the `score --json` object for `predictions`, which are in the order of `context.references`.

    `text_scorer` adds to its `metrics`, and `extra_scores` adds the `extra` object.
    """
    task = context.task
    resampling = context.resampling
    metric = make_task_metric(task, predictions, context.references)
    settings = get_metric_settings(task)
    if text_scorer:
        metric = combine_metrics([metric, text_scorer.make_metric(task, predictions, context.references)])
        settings |= text_scorer.settings
    outputs = [str(prediction["prediction"]) for prediction in predictions]
    scores: Scores = {
        "task": task.name,
        "n": len(context.references),
        "headline": list(task.metrics),
        "metrics": estimate_intervals(metric, resampling),
        "settings": settings | {"interval": resampling.get_settings()},
        "empty": sum(not output.strip() for output in outputs),
        "hit_limit": sum(bool(prediction.get("hit_limit")) for prediction in predictions),
        "baselines": context.baseline_scores,
        "slices": context.score_slices(metric.select_values([*task.metrics, *SECONDARY_TEXT_METRICS])),
    }
    if extra_scores:
        scores["extra"] = context.score_extra_columns(extra_scores)
    if error_count := sum("error" in prediction for prediction in predictions):
        scores["errors"] = error_count
    if best_baseline := find_best_baseline(scores):
        scores["lead"] = _compare_with_baseline(context, predictions, best_baseline)

    selective_metrics = [metric.select_values(task.metrics[:1])]
    if scorer := context.impression_scorer:
        clinical_metric, per_observation_metric = scorer.make_metrics(outputs)
        selective_metrics.append(clinical_metric.select_values(["micro_f1_14"]))
        scores["clinical"] = scorer.get_metadata() | {
            "metrics": estimate_intervals(clinical_metric, resampling),
            "macro_f1_observations": count_macro_f1_observations(per_observation_metric),
            "observations": {},
        }
        if scorer.has_chest_reports:
            scores["clinical"]["observations"] = _score_classes(
                per_observation_metric, OBSERVATIONS, scorer.reference_observations, resampling
            )
    if all(prediction.get("confidence") is not None for prediction in predictions):
        scores["triage"] = compute_selective_metrics(combine_metrics(selective_metrics), predictions, resampling)
    if task.has_classes:
        scores |= _compute_classification_details(context, predictions)
    if task.slots or "observation" in task.input_fields:
        scores["observations"] = score_by_observation(task, predictions, context.references, resampling)
    return scores


def score_predictions(
    task: Task,
    predictions: Sequence[Record],
    references: Sequence[Record],
    *,
    train: Sequence[Record] | None = None,
    by: Sequence[str] = (),
    labeller: Labeller = RULES,
    seed: int = 0,
) -> Scores:
    """Returns the scores of `predictions`, which are in the order of `references`.

    The keyword arguments and errors are those of `make_evaluation_context`. To score several systems on the same
    references, call that once and pass its result to `compute_scores`.
    """
    context = make_evaluation_context(task, references, train=train, by=by, labeller=labeller, seed=seed)
    return compute_scores(context, predictions)


def find_best_baseline(scores: Mapping[str, Any]) -> str | None:
    """Returns the baseline in `scores` with the highest first primary metric, or None if none has a value."""
    metric_name = scores["headline"][0]
    values = {name: baseline["metrics"][metric_name]["value"] for name, baseline in scores["baselines"].items()}
    defined_values = {name: value for name, value in values.items() if value is not None}
    return max(defined_values, key=lambda name: defined_values[name], default=None)


def _compare_with_baseline(context: EvaluationContext, predictions: Sequence[Record], baseline_name: str) -> Scores:
    """Returns the `lead` object: the paired difference from a baseline, overall and on each slice."""
    # Pairing needs the same statistics as the baseline's metric, which was made with `primary_only`.
    metric = make_task_metric(context.task, predictions, context.references, primary_only=True)
    metric = metric.select_values(context.task.metrics)
    baseline_metric = context.baseline_metrics[baseline_name]
    slice_differences = {}
    for name, mask in context.slices.items():
        resampling = context.resampling.select_examples(mask)
        estimates = estimate_differences(
            metric.select_examples(mask), baseline_metric.select_examples(mask), resampling
        )
        slice_differences[name] = drop_unreliable_intervals(estimates, resampling)
    return {
        "over": baseline_name,
        "metrics": estimate_differences(metric, baseline_metric, context.resampling),
        "slices": slice_differences,
    }


def _compute_classification_details(context: EvaluationContext, predictions: Sequence[Record]) -> Scores:
    """Returns the `classes` and `confusion` objects, and `reliability` if `predictions` have probabilities."""
    task = context.task
    predicted = parse_label_indices(task, [prediction["prediction"] for prediction in predictions])
    expected = parse_label_indices(task, [reference[task.target] for reference in context.references])
    predicted_mask = encode_one_hot(predicted, len(task.labels))
    expected_mask = encode_one_hot(expected, len(task.labels))
    per_class_metric = make_per_class_metric(predicted_mask, expected_mask, task.labels)
    details: Scores = {
        "classes": _score_classes(per_class_metric, task.labels, expected_mask, context.resampling),
        "confusion": compute_confusion_matrix(predicted, expected, task.labels),
    }
    probabilities = stack_probabilities(task, predictions)
    if probabilities is not None:
        details["reliability"] = compute_reliability_bins(probabilities, expected)
    return details


def _score_classes(
    per_class_metric: Metric, classes: Sequence[str], expected_mask: np.ndarray, resampling: ResamplingPlan
) -> dict[str, Any]:
    """Returns the support `n` and the estimates of precision, recall and F1 for each of `classes`."""
    estimates = estimate_intervals(per_class_metric, resampling)
    return {
        class_name: {"n": int(support)}
        | {name: estimates[f"{class_name}/{name}"] for name in ("precision", "recall", "f1")}
        for class_name, support in zip(classes, expected_mask.sum(0), strict=True)
    }
