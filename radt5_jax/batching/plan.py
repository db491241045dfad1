"""A stage's batch plan: the rows of every step, determined by the data, the recipe, the seed and a cost model."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from radt5_jax.batching.buckets import BucketSelection, RowShape, select_buckets
from radt5_jax.batching.cost_model import CPU_COST_MODEL, CostModel
from radt5_jax.batching.mixture import sample_epochs
from radt5_jax.batching.packing import pack_examples
from radt5_jax.batching.single_bucket import select_single_bucket
from radt5_jax.config.schema import MixtureConfig, TrainConfig
from radt5_jax.ragged import RaggedArray


@dataclass(frozen=True)
class Bucket:
    """All packed rows of one shape."""

    shape: RowShape
    rows_per_step: int
    rows: RaggedArray  # Example indices, in training order.


@dataclass(frozen=True)
class BatchPlan:
    """The buckets of a stage and the order of their steps. Its length is the step count."""

    buckets: list[Bucket]
    step_order: np.ndarray  # int[steps, 2]: the bucket index, and the step's index within that bucket.
    epochs: float
    loss_divisor: float  # Constant across steps, so that a token has the same weight in every bucket.
    cost_model: CostModel

    def __len__(self) -> int:
        return len(self.step_order)

    def get_step(self, step_index: int) -> tuple[Bucket, RaggedArray]:
        """Returns the bucket and the rows of the step at `step_index`."""
        bucket_index, bucket_step = self.step_order[step_index]
        bucket = self.buckets[bucket_index]
        start = bucket_step * bucket.rows_per_step
        stop = min(start + bucket.rows_per_step, len(bucket.rows))
        return bucket, bucket.rows.take(np.arange(start, stop))

    def list_used_buckets(self) -> list[int]:
        """Returns the indices of the buckets that have at least one step."""
        return np.unique(self.step_order[:, 0]).tolist()

    def count_bucket_steps(self, bucket_index: int) -> int:
        """Returns the number of steps that use the bucket at `bucket_index`."""
        return int((self.step_order[:, 0] == bucket_index).sum())

    def get_bucket_examples(self, bucket_index: int) -> np.ndarray:
        """Returns the example indices in all steps of the bucket at `bucket_index`, with repeats."""
        bucket = self.buckets[bucket_index]
        row_count = min(len(bucket.rows), self.count_bucket_steps(bucket_index) * bucket.rows_per_step)
        return bucket.rows.values[: bucket.rows.offsets[row_count]]


def make_batch_plan(
    source_lengths: np.ndarray,
    target_lengths: np.ndarray,
    task_sizes: Sequence[int],
    train_config: TrainConfig,
    mixture_config: MixtureConfig,
    seed: int,
    replay_task_count: int = 0,
    cost_model: CostModel = CPU_COST_MODEL,
) -> BatchPlan:
    """Returns the plan for examples with the given token lengths.

    The examples are concatenated in the order of `task_sizes`, whose last `replay_task_count` are replay tasks.
    """
    rng = np.random.default_rng([seed, 0])
    epoch_stream = sample_epochs(task_sizes, mixture_config, [seed, 1], replay_task_count)
    first_epoch = next(epoch_stream)
    epoch_size = len(first_epoch)
    max_steps = train_config.steps
    epoch_count = train_config.epochs if max_steps is None else max_steps * train_config.batch_size / epoch_size
    example_count = max(1, round(epoch_count * epoch_size))
    epochs = [first_epoch, *itertools.islice(epoch_stream, math.ceil(example_count / epoch_size) - 1)]
    if max_steps is None:
        epochs[-1] = epochs[-1][: example_count - epoch_size * (len(epochs) - 1)]

    # With `mixture.cap`, the longest examples may first occur in a later epoch.
    longest_indices = [source_lengths.argmax(), target_lengths.argmax()]
    sample = np.append(epochs[0], np.setdiff1d(longest_indices, epochs[0]))
    pass_count = example_count / len(epochs[0])
    selection = _select_shapes(source_lengths[sample], target_lengths[sample], train_config, cost_model, pass_count)

    def pack_epoch(example_indices: np.ndarray) -> list[RaggedArray]:
        """Returns the shuffled rows of each bucket."""
        bucket_indices = selection.assign_examples(source_lengths[example_indices], target_lengths[example_indices])
        bucket_rows = []
        for bucket_index, shape in enumerate(selection.shapes):
            indices = example_indices[bucket_indices == bucket_index]
            rows = pack_examples(
                source_lengths[indices],
                target_lengths[indices],
                *shape,
                selection.max_segments,
                selection.imbalance_weight,
            )
            rows = RaggedArray(indices[rows.values], rows.offsets)
            bucket_rows.append(rows.take(rng.permutation(len(rows))))
        return bucket_rows

    packed_epochs = [pack_epoch(epoch) for epoch in epochs]
    bucket_rows = _concatenate_epochs(packed_epochs)
    rows_per_step = selection.rows_per_step or compute_rows_per_step(
        selection.shapes, bucket_rows, train_config.batch_size, cost_model
    )
    while max_steps and _count_full_steps(bucket_rows, rows_per_step) < max_steps:
        extra_epoch_count = 1 + len(packed_epochs) // 8
        packed_epochs += [pack_epoch(next(epoch_stream)) for _ in range(extra_epoch_count)]
        bucket_rows = _concatenate_epochs(packed_epochs)

    buckets = [
        Bucket(shape, row_count, rows)
        for shape, row_count, rows in zip(selection.shapes, rows_per_step, bucket_rows, strict=True)
        if len(rows)
    ]
    step_counts = [math.ceil(len(bucket.rows) / bucket.rows_per_step) for bucket in buckets]
    return BatchPlan(
        buckets=buckets,
        step_order=_interleave_steps(step_counts, rng)[:max_steps],
        epochs=epoch_count,
        loss_divisor=train_config.batch_size * float(target_lengths[first_epoch].mean()),
        cost_model=cost_model,
    )


def _select_shapes(
    source_lengths: np.ndarray,
    target_lengths: np.ndarray,
    train_config: TrainConfig,
    cost_model: CostModel,
    epoch_count: float,
) -> BucketSelection:
    batch_size = train_config.batch_size
    if train_config.packing and cost_model.has_fused_attention:
        return select_single_bucket(source_lengths, target_lengths, batch_size, cost_model.batch_shard_count)
    return select_buckets(
        source_lengths,
        target_lengths,
        max_segments=max(1, batch_size // cost_model.min_rows_per_step) if train_config.packing else 1,
        max_buckets=train_config.max_buckets,
        epochs=epoch_count,
        cost_model=cost_model,
    )


def compute_rows_per_step(
    shapes: list[RowShape], bucket_rows: list[RaggedArray], batch_size: int, cost_model: CostModel
) -> list[int]:
    """Returns each bucket's rows per step, such that steps cost about the same and average `batch_size` examples."""
    row_counts = np.maximum(1, [len(rows) for rows in bucket_rows])
    row_costs = np.array([cost_model.estimate_row_cost(*shape) for shape in shapes])
    expected_step_count = max(1.0, sum(len(rows.values) for rows in bucket_rows) / batch_size)
    # Rounding to whole rows changes the step count, so search over budgets around the mean step cost.
    step_budgets = (row_counts @ row_costs / expected_step_count) * np.geomspace(0.7, 1.5, 64)
    candidate_rows_per_step = np.clip(np.round(step_budgets[:, None] / row_costs), 1, row_counts)
    candidate_step_counts = np.ceil(row_counts / candidate_rows_per_step)
    best_index = np.abs(candidate_step_counts.sum(axis=1) - expected_step_count).argmin()
    return np.ceil(row_counts / candidate_step_counts[best_index]).astype(int).tolist()


def _concatenate_epochs(packed_epochs: list[list[RaggedArray]]) -> list[RaggedArray]:
    """Returns each bucket's rows over all epochs. Steps span epochs, so only a bucket's last step can be partial."""
    return [RaggedArray.concatenate(epoch_rows) for epoch_rows in zip(*packed_epochs, strict=True)]


def _count_full_steps(bucket_rows: list[RaggedArray], rows_per_step: list[int]) -> int:
    return sum(len(rows) // row_count for rows, row_count in zip(bucket_rows, rows_per_step, strict=True))


def _interleave_steps(step_counts: list[int], rng: np.random.Generator) -> np.ndarray:
    """Returns a `BatchPlan.step_order` that spreads each bucket's steps evenly over the stage."""
    steps = np.array(
        [(bucket_index, step) for bucket_index, step_count in enumerate(step_counts) for step in range(step_count)]
    )
    bucket_indices, bucket_steps = steps.T
    relative_positions = (bucket_steps + rng.random(len(steps))) / np.array(step_counts)[bucket_indices]
    return steps[np.argsort(relative_positions, kind="stable")]
