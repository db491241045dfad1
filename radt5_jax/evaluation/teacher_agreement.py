"""Agreement with a teacher's observation labels, predicted with one prompt per observation or all in one pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from radt5_jax.clinical.observations import BLANK, FINDINGS, OBSERVATIONS, PRESENT_STATES, format_labels, parse_labels
from radt5_jax.evaluation.bootstrap import ResamplingPlan, estimate_intervals
from radt5_jax.evaluation.predictions import parse_label_indices
from radt5_jax.evaluation.statistics import (
    Metric,
    MetricValues,
    combine_metrics,
    compute_f1,
    count_outcomes,
    divide_or_nan,
    flatten_class_values,
    make_mean_metric,
)
from radt5_jax.tasks import Record, Task

ALL_BLANK = format_labels((BLANK,) * len(OBSERVATIONS))
ONE_PASS_SETTINGS = {
    "accuracy": "on four states, over the 13 observations other than No Finding",
    "micro_f1": "positive and uncertain count as 1",
    "invalid": "counts as wrong in every observation",
}
_INVALID_STATE = "invalid"


class _AgreementCounts(NamedTuple):
    """The column blocks of `_ObservationStates.compute_statistics`, each of shape [..., observations]."""

    queried: np.ndarray
    correct: np.ndarray
    expected_blank: np.ndarray
    true_positives: np.ndarray
    false_positives: np.ndarray
    false_negatives: np.ndarray

    @classmethod
    def from_sums(cls, sums: np.ndarray) -> Self:
        return cls(*np.split(sums, len(cls._fields), axis=-1))


@dataclass(frozen=True)
class _ObservationStates:
    """Predicted and expected label states. Each field broadcasts to [examples, observations]."""

    predicted: np.ndarray
    expected: np.ndarray
    is_queried: np.ndarray  # Whether the example's prompt covers the observation.

    def compute_statistics(self) -> np.ndarray:
        """Returns the per-example fields of `_AgreementCounts`, concatenated along the last axis."""
        is_correct = self.is_queried & (self.expected == self.predicted)
        is_expected_blank = self.is_queried & (self.expected == BLANK)
        is_predicted_present = self.is_queried & np.isin(self.predicted, PRESENT_STATES)
        is_expected_present = self.is_queried & np.isin(self.expected, PRESENT_STATES)
        outcomes = count_outcomes(is_predicted_present, is_expected_present)
        return np.hstack([self.is_queried, is_correct, is_expected_blank, outcomes])


def make_one_pass_metric(task: Task, predictions: Sequence[Record], references: Sequence[Record]) -> Metric:
    """Returns the metric with `accuracy`, `micro_f1`, `all_14_right` and `invalid` for one-pass `predictions`.

    Accuracy and F1 exclude No Finding, so that they are comparable with those of 13 separate prompts.
    """

    def reduce_sums(sums: np.ndarray) -> MetricValues:
        blocks = _AgreementCounts.from_sums(sums)
        totals = _AgreementCounts(*(block[..., : len(FINDINGS)].sum(-1) for block in blocks))
        return {
            "accuracy": divide_or_nan(totals.correct, totals.queried),
            "micro_f1": compute_f1(totals.true_positives, totals.false_positives, totals.false_negatives),
        }

    states = _parse_states(task, predictions, references)
    indicators = {
        "all_14_right": (states.predicted == states.expected).all(1),
        "invalid": states.predicted[:, 0] == _INVALID_STATE,
    }
    return combine_metrics([Metric(states.compute_statistics(), reduce_sums), make_mean_metric(indicators)])


def score_by_observation(
    task: Task, predictions: Sequence[Record], references: Sequence[Record], resampling: ResamplingPlan
) -> dict[str, dict[str, Any]]:
    """Returns the `observations` object of the scores, for each observation that `references` cover.

    It holds the accuracy (table 5.3 of the thesis), the accuracy of always predicting blank, and F1.
    """

    def reduce_sums(sums: np.ndarray) -> MetricValues:
        counts = _AgreementCounts.from_sums(sums)
        values = {
            "accuracy": divide_or_nan(counts.correct, counts.queried),
            "all_blank": divide_or_nan(counts.expected_blank, counts.queried),
            "f1": compute_f1(counts.true_positives, counts.false_positives, counts.false_negatives),
        }
        return flatten_class_values(values, OBSERVATIONS)

    statistics = _parse_states(task, predictions, references).compute_statistics()
    estimates = estimate_intervals(Metric(statistics, reduce_sums), resampling)
    totals = _AgreementCounts.from_sums(statistics.sum(0))
    present_counts = totals.true_positives + totals.false_negatives
    return {
        observation: {"n": int(example_count), "present": int(present_count)}
        | {name: estimates[f"{observation}/{name}"] for name in ("accuracy", "all_blank", "f1")}
        for observation, example_count, present_count in zip(OBSERVATIONS, totals.queried, present_counts, strict=True)
        if example_count
    }


def _parse_states(task: Task, predictions: Sequence[Record], references: Sequence[Record]) -> _ObservationStates:
    outputs = [prediction["prediction"] for prediction in predictions]
    targets = [reference[task.target] for reference in references]
    if task.slots:
        predicted = np.array([_parse_one_pass_states(str(output)) for output in outputs])
        expected = np.array([_parse_one_pass_states(str(target)) for target in targets])
        return _ObservationStates(predicted, expected, is_queried=np.ones(expected.shape, bool))

    states = np.array([*task.labels, _INVALID_STATE])  # The INVALID index is -1, which selects the last state.
    queried_observations = np.array([str(reference.get("observation")).lower() for reference in references])
    return _ObservationStates(
        predicted=states[parse_label_indices(task, outputs), None],
        expected=states[parse_label_indices(task, targets), None],
        is_queried=queried_observations[:, None] == np.char.lower(OBSERVATIONS),
    )


def _parse_one_pass_states(text: str) -> tuple[str, ...]:
    """Returns the state of each observation in `text`. All are invalid if `text` is malformed."""
    try:
        return parse_labels(text)
    except ValueError:
        return (_INVALID_STATE,) * len(OBSERVATIONS)
