"""Metrics as functions of summed per-example statistics.

In this form, resampling or permuting the examples is one matrix product.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

MetricValues = dict[str, np.ndarray]

# A variance below this fraction of the second moment is rounding error, so the variable is constant.
_MIN_RELATIVE_VARIANCE = 1e-10


@dataclass(frozen=True)
class Metric:
    """One system's per-example statistics, and the function that reduces their sums to named values."""

    statistics: np.ndarray  # [examples, statistics]
    reducer: Callable[[np.ndarray], MetricValues]  # [..., statistics] -> {name: [...]}, NaN where undefined.
    value_range: tuple[float, float] | None = None  # The bounds of every value. None derives them from its name.

    def compute_values(self) -> dict[str, float]:
        """Returns each named value over all examples. An undefined value is NaN."""
        return {name: float(value) for name, value in self.reducer(self.statistics.sum(0)).items()}

    def select_examples(self, mask: np.ndarray) -> Self:
        """Returns this metric restricted to the examples where `mask` is true."""
        return replace(self, statistics=self.statistics[mask])

    def select_values(self, names: Sequence[str]) -> Self:
        """Returns this metric restricted to the values in `names`. Names that it does not define are ignored."""

        def reduce_sums(sums: np.ndarray) -> MetricValues:
            values = self.reducer(sums)
            return {name: values[name] for name in names if name in values}

        return replace(self, reducer=reduce_sums)


def divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Returns `numerator / denominator`, with NaN where `denominator` is zero."""
    return numerator / np.where(denominator == 0, np.nan, denominator)


def make_mean_metric(columns: Mapping[str, ArrayLike]) -> Metric:
    """Returns the metric that averages each of `columns`, a mapping from a name to one value per example."""
    names = list(columns)
    values = np.array(list(columns.values()), float).T

    def reduce_sums(sums: np.ndarray) -> MetricValues:
        example_count = sums[..., -1]
        return {name: divide_or_nan(sums[..., index], example_count) for index, name in enumerate(names)}

    return Metric(np.column_stack([values, np.ones(len(values))]), reduce_sums)


def make_correlation_metric(x: np.ndarray, y: np.ndarray, name: str = "pearson") -> Metric:
    """Returns Pearson's r of `x` and `y` as the value `name`. It is undefined if either is constant."""

    def reduce_sums(sums: np.ndarray) -> MetricValues:
        count, sum_x, sum_y, sum_xx, sum_yy, sum_xy = np.moveaxis(sums, -1, 0)
        # All three moments are scaled by count ** 2, which cancels in the quotient.
        variance_x = count * sum_xx - sum_x * sum_x
        variance_y = count * sum_yy - sum_y * sum_y
        covariance = count * sum_xy - sum_x * sum_y
        has_variance_x = variance_x > _MIN_RELATIVE_VARIANCE * count * sum_xx
        has_variance_y = variance_y > _MIN_RELATIVE_VARIANCE * count * sum_yy
        denominator = np.sqrt(np.where(has_variance_x & has_variance_y, variance_x * variance_y, 0))
        return {name: np.clip(divide_or_nan(covariance, denominator), -1, 1)}

    return Metric(np.column_stack([np.ones_like(x), x, y, x * x, y * y, x * y]), reduce_sums)


def combine_metrics(metrics: Sequence[Metric]) -> Metric:
    """Returns one metric with the values of all `metrics`, which must cover the same examples."""
    offsets = np.cumsum([metric.statistics.shape[1] for metric in metrics])[:-1]
    reducers = [metric.reducer for metric in metrics]

    def reduce_sums(sums: np.ndarray) -> MetricValues:
        values: MetricValues = {}
        for reducer, metric_sums in zip(reducers, np.split(sums, offsets, axis=-1), strict=True):
            values |= reducer(metric_sums)
        return values

    return Metric(np.hstack([metric.statistics for metric in metrics]), reduce_sums)


def count_outcomes(predicted: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Returns true positives, false positives and false negatives, concatenated to [examples, 3 * classes].

    `predicted` and `expected` are boolean masks of shape [examples, classes].
    """
    return np.hstack([predicted & expected, predicted & ~expected, ~predicted & expected]).astype(float)


def compute_f1(true_positives: np.ndarray, false_positives: np.ndarray, false_negatives: np.ndarray) -> np.ndarray:
    """Returns the elementwise F1 score, with NaN where all three counts are zero."""
    return divide_or_nan(2 * true_positives, 2 * true_positives + false_positives + false_negatives)


def flatten_class_values(values: MetricValues, classes: Sequence[str]) -> MetricValues:
    """Splits each of `values`, of shape [..., classes], into one value per class, named `<class>/<name>`."""
    return {
        f"{class_name}/{name}": class_values[..., index]
        for index, class_name in enumerate(classes)
        for name, class_values in values.items()
    }


def make_per_class_metric(predicted: np.ndarray, expected: np.ndarray, classes: Sequence[str]) -> Metric:
    """Returns the metric with `<class>/precision`, `<class>/recall` and `<class>/f1` for each of `classes`.

    `predicted` and `expected` are boolean masks of shape [examples, classes].
    """

    def reduce_sums(sums: np.ndarray) -> MetricValues:
        true_positives, false_positives, false_negatives = np.split(sums, 3, axis=-1)
        values = {
            "precision": divide_or_nan(true_positives, true_positives + false_positives),
            "recall": divide_or_nan(true_positives, true_positives + false_negatives),
            "f1": compute_f1(true_positives, false_positives, false_negatives),
        }
        return flatten_class_values(values, classes)

    return Metric(count_outcomes(predicted, expected), reduce_sums)
