"""The statistics of a batch plan that `plan.json` stores."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from radt5_jax.batching.plan import BatchPlan


def summarize_batch_plan(
    plan: BatchPlan,
    source_lengths: np.ndarray,
    target_lengths: np.ndarray,
    task_sizes: Mapping[str, int],
    truncated_count: int,
) -> dict[str, Any]:
    """Returns the content of `plan.json`, for examples that are concatenated in the order of `task_sizes`."""
    examples_by_bucket = {index: plan.get_bucket_examples(index) for index in plan.list_used_buckets()}
    buckets = [
        _summarize_bucket(plan, index, int(source_lengths[examples].sum() + target_lengths[examples].sum()))
        for index, examples in examples_by_bucket.items()
    ]
    token_count = sum(bucket["tokens"] for bucket in buckets)
    padded_token_count = sum(bucket["tokens"] / bucket["fill"] for bucket in buckets)

    example_indices = np.concatenate(list(examples_by_bucket.values()))
    task_offsets = np.cumsum([0, *task_sizes.values()])
    task_indices = np.searchsorted(task_offsets, example_indices, side="right") - 1
    task_fractions = np.bincount(task_indices, minlength=len(task_sizes)) / len(example_indices)
    length_histograms = {}
    for task, start, end in zip(task_sizes, task_offsets[:-1], task_offsets[1:], strict=True):
        length_histograms[task] = {
            "source": _compute_histogram(source_lengths[start:end]),
            "target": _compute_histogram(target_lengths[start:end]),
        }
    return {
        "steps": len(plan),
        "examples": len(example_indices),
        "truncated": truncated_count,
        "fill": token_count / padded_token_count,
        "shares": dict(zip(task_sizes, task_fractions.tolist(), strict=True)),
        "buckets": buckets,
        "lengths": length_histograms,
    }


def _summarize_bucket(plan: BatchPlan, bucket_index: int, token_count: int) -> dict[str, Any]:
    bucket = plan.buckets[bucket_index]
    step_count = plan.count_bucket_steps(bucket_index)
    return {
        "source": bucket.shape.source,
        "target": bucket.shape.target,
        "rows": bucket.rows_per_step,
        "steps": step_count,
        "tokens": token_count,
        "fill": token_count / (step_count * bucket.rows_per_step * sum(bucket.shape)),
    }


def _compute_histogram(lengths: np.ndarray) -> dict[int, int]:
    distinct_lengths, counts = np.unique(lengths, return_counts=True)
    return dict(zip(distinct_lengths.tolist(), counts.tolist(), strict=True))
