"""Seeded cluster bootstrap intervals and paired permutation tests. One patient's records form one cluster."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtr, stdtrit

from radt5_jax.evaluation.statistics import Metric, MetricValues
from radt5_jax.tables.patients import normalize_patient_id
from radt5_jax.tasks import Record

CONFIDENCE_LEVEL = 0.95
RESAMPLE_COUNT = 2000
MIN_SLICE_CLUSTER_COUNT = 10  # A slice with fewer clusters gets no interval.
_TAIL_PROBABILITY = (1 - CONFIDENCE_LEVEL) / 2
_WEIGHTS_CHUNK_SIZE = 500_000

# The keys are `value`, `low` and `high`, and `p_value` for a difference. All are None if the value is undefined.
Estimate = dict[str, float | None]
# (rng, resample_count, cluster_count) -> weights of shape [resample_count, cluster_count]
_WeightSampler = Callable[[np.random.Generator, int, int], np.ndarray]


@dataclass(frozen=True)
class ResamplingPlan:
    """The clusters of examples that are resampled together, and the random seed."""

    clusters: np.ndarray  # [examples], the cluster id of each example.
    unit: str = "record"  # What a cluster is: "patient", "group" or "record".
    seed: int = 0

    @classmethod
    def from_records(cls, references: Sequence[Record], seed: int = 0) -> Self:
        """Clusters `references` by `patient`, or else by `group`. A record with neither is its own cluster."""
        keys = [_get_cluster_key(record, index) for index, record in enumerate(references)]
        cluster_ids = {key: cluster_id for cluster_id, key in enumerate(dict.fromkeys(keys))}
        used_units = {unit for unit, _ in cluster_ids}
        unit = next(unit for unit in ("patient", "group", "record") if unit in used_units)
        return cls(np.array([cluster_ids[key] for key in keys]), unit, seed)

    def select_examples(self, mask: np.ndarray) -> Self:
        """Returns this plan restricted to the examples where `mask` is true."""
        return replace(self, clusters=self.clusters[mask])

    @property
    def cluster_count(self) -> int:
        """The number of distinct clusters."""
        return len(np.unique(self.clusters))

    def get_settings(self) -> dict[str, object]:
        """Returns the `settings.interval` object of the scores."""
        return {
            "method": "expanded percentile bootstrap",
            "level": CONFIDENCE_LEVEL,
            "resamples": RESAMPLE_COUNT,
            "seed": self.seed,
            "unit": self.unit,
            "clusters": self.cluster_count,
        }

    def sum_by_cluster(self, statistics: np.ndarray) -> np.ndarray:
        """Sums `statistics` from [examples, statistics] to [clusters, statistics]."""
        order = np.argsort(self.clusters, kind="stable")
        _, cluster_offsets = np.unique(self.clusters[order], return_index=True)
        return np.add.reduceat(statistics[order], cluster_offsets)


def estimate_intervals(metric: Metric, resampling: ResamplingPlan) -> dict[str, Estimate]:
    """Returns each value of `metric` with its bootstrap interval over the clusters of `resampling`."""
    cluster_sums = resampling.sum_by_cluster(metric.statistics)
    resampled_values = metric.reducer(_resample_sums(cluster_sums, _sample_bootstrap_weights, resampling.seed))
    cluster_values = metric.reducer(cluster_sums)

    estimates = {}
    for name, value in metric.compute_values().items():
        # Only clusters that define the value count: a class's recall depends on those that contain the class.
        cluster_count = int(np.count_nonzero(~np.isnan(cluster_values[name]))) or len(cluster_sums)
        estimates[name] = _make_estimate(value, resampled_values[name], cluster_count, _get_value_range(metric, name))
    return estimates


def estimate_differences(metric_a: Metric, metric_b: Metric, resampling: ResamplingPlan) -> dict[str, Estimate]:
    """Returns each value of `metric_a` minus that of `metric_b`, with a paired interval and a p-value.

    Both metrics must have the same statistics on the same examples. The p-value is from a two-sided permutation test
    that swaps whole clusters between the systems.
    """

    def compute_differences(sums_a: np.ndarray, sums_b: np.ndarray) -> MetricValues:
        values_b = metric_b.reducer(sums_b)
        return {name: value - values_b[name] for name, value in metric_a.reducer(sums_a).items()}

    cluster_sums_a = resampling.sum_by_cluster(metric_a.statistics)
    cluster_sums_b = resampling.sum_by_cluster(metric_b.statistics)
    total_a = cluster_sums_a.sum(0)
    total_b = cluster_sums_b.sum(0)

    paired_sums = np.hstack([cluster_sums_a, cluster_sums_b])
    resampled_sums = _resample_sums(paired_sums, _sample_bootstrap_weights, resampling.seed)
    resampled_differences = compute_differences(*np.split(resampled_sums, 2, axis=1))
    swap_deltas = _resample_sums(cluster_sums_b - cluster_sums_a, _sample_swap_masks, resampling.seed)
    permuted_differences = compute_differences(total_a + swap_deltas, total_b - swap_deltas)

    estimates = {}
    for name, difference in compute_differences(total_a, total_b).items():
        minimum, maximum = _get_value_range(metric_a, name)
        estimate = _make_estimate(
            float(difference),
            resampled_differences[name],
            cluster_count=len(cluster_sums_a),
            value_range=(minimum - maximum, maximum - minimum),
        )
        estimates[name] = estimate | {"p_value": _compute_p_value(float(difference), permuted_differences[name])}
    return estimates


def drop_unreliable_intervals(estimates: dict[str, Estimate], resampling: ResamplingPlan) -> dict[str, Estimate]:
    """Returns `estimates`, with None for all but each `value` if `resampling` has too few clusters for a slice."""
    if resampling.cluster_count >= MIN_SLICE_CLUSTER_COUNT:
        return estimates
    return {name: dict.fromkeys(estimate) | {"value": estimate["value"]} for name, estimate in estimates.items()}


def _get_cluster_key(record: Record, index: int) -> tuple[str, str]:
    if patient_id := normalize_patient_id(record.get("patient")):
        return "patient", patient_id
    if record.get("group") not in (None, ""):
        return "group", str(record["group"])
    return "record", str(index)


def _sample_bootstrap_weights(rng: np.random.Generator, resample_count: int, cluster_count: int) -> np.ndarray:
    """Returns how often each resample draws each cluster, with replacement."""
    cluster_indices = rng.integers(cluster_count, size=(resample_count, cluster_count))
    flat_indices = cluster_indices + cluster_count * np.arange(resample_count)[:, None]
    return np.bincount(flat_indices.ravel(), minlength=flat_indices.size).reshape(flat_indices.shape)


def _sample_swap_masks(rng: np.random.Generator, resample_count: int, cluster_count: int) -> np.ndarray:
    """Returns 1 where a permutation swaps a cluster between the two systems, and 0 elsewhere."""
    return rng.integers(2, size=(resample_count, cluster_count))


def _resample_sums(cluster_sums: np.ndarray, sample_weights: _WeightSampler, seed: int) -> np.ndarray:
    """Returns randomly weighted sums of the rows of `cluster_sums`, as [RESAMPLE_COUNT, statistics].

    The weights are sampled in chunks, so that memory does not grow with resamples times clusters.
    """
    rng = np.random.default_rng(seed)
    cluster_count = len(cluster_sums)
    chunk_count = min(RESAMPLE_COUNT, 1 + RESAMPLE_COUNT * cluster_count // _WEIGHTS_CHUNK_SIZE)
    chunks = np.array_split(np.arange(RESAMPLE_COUNT), chunk_count)
    return np.vstack([sample_weights(rng, len(chunk), cluster_count).astype(float) @ cluster_sums for chunk in chunks])


def _get_value_range(metric: Metric, name: str) -> tuple[float, float]:
    """Returns the minimum and maximum that the value `name` of `metric` can take."""
    if metric.value_range:
        return metric.value_range
    return (-1.0, 1.0) if name.startswith("pearson") else (0.0, 1.0)


def _compute_p_value(difference: float, permuted_differences: np.ndarray) -> float | None:
    if np.isnan(difference):
        return None
    less_extreme_count = np.count_nonzero(np.abs(permuted_differences) < abs(difference) - 1e-12)
    return 1 - int(less_extreme_count) / (RESAMPLE_COUNT + 1)


def _make_estimate(
    value: float, resampled_values: np.ndarray, cluster_count: int, value_range: tuple[float, float]
) -> Estimate:
    if np.isnan(value):
        return {"value": None, "low": None, "high": None}
    resampled_values = resampled_values[~np.isnan(resampled_values)]
    if cluster_count < 2 or np.allclose(resampled_values, value, rtol=0, atol=1e-9):
        # The bootstrap distribution is degenerate, as with 10 correct predictions out of 10. Widen the interval by
        # the largest fraction of the population that a sample of this size could have missed. For a proportion, this
        # is the exact binomial (Clopper-Pearson) bound.
        unobserved_fraction = 1 - _TAIL_PROBABILITY ** (1 / cluster_count)
        low, high = (value + unobserved_fraction * (bound - value) for bound in value_range)
    else:
        # With few clusters, plain percentiles are too narrow by the ratio of the Student's t and normal quantiles.
        t_quantile = stdtrit(cluster_count - 1, _TAIL_PROBABILITY)
        tail_probability = ndtr(np.sqrt(cluster_count / (cluster_count - 1)) * t_quantile)
        low, high = np.quantile(resampled_values, [tail_probability, 1 - tail_probability])
    return {"value": value, "low": min(float(low), value), "high": max(float(high), value)}
