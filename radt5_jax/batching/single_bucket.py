"""Selects one wide row shape for all examples, for hardware on which wide rows cost no more per token.

Every step is then a random sample of the data, and only one program is compiled.
"""

import math

import numpy as np

from radt5_jax.batching.buckets import BucketSelection, RowShape
from radt5_jax.batching.packing import pack_examples

_LENGTH_MULTIPLE = 16
_MAX_SOURCE_LENGTH = 1280  # Wider rows pack no better, and their masks are quadratic in size.
_IMBALANCE_WEIGHT = 1.0  # On Open-i's lengths it raises the non-padding fraction from 85% to 95%.
_TRIAL_EXAMPLE_COUNT = 4096
_CAPACITY_FACTORS = np.geomspace(1.04, 2, 32)  # A step's capacity, relative to its mean token count.
_BATCH_SIZE_TOLERANCE = 0.02


def select_single_bucket(
    source_lengths: np.ndarray, target_lengths: np.ndarray, batch_size: int, batch_shard_count: int
) -> BucketSelection:
    """Returns the smallest rows, in a multiple of `batch_shard_count`, that hold `batch_size` examples on average.

    The lengths must be in random order, since a prefix of them is packed as a trial.
    """
    batch_size = min(batch_size, len(source_lengths))

    def compute_shape(row_count: int, capacity_factor: float) -> RowShape:
        examples_per_row = capacity_factor * batch_size / row_count
        return RowShape(
            source=_compute_row_length(source_lengths, examples_per_row),
            target=_compute_row_length(target_lengths, examples_per_row),
        )

    # The fewest rows that are not too wide: more rows are narrower, and so pack worse.
    max_examples_per_row = max(1.0, _MAX_SOURCE_LENGTH / source_lengths.mean() / _CAPACITY_FACTORS[0])
    row_count = batch_shard_count * math.ceil(batch_size / max_examples_per_row / batch_shard_count)

    trial_lengths = source_lengths[:_TRIAL_EXAMPLE_COUNT], target_lengths[:_TRIAL_EXAMPLE_COUNT]
    max_segments = len(source_lengths)
    for capacity_factor in _CAPACITY_FACTORS:
        shape = compute_shape(row_count, capacity_factor)
        rows = pack_examples(*trial_lengths, *shape, max_segments, _IMBALANCE_WEIGHT)
        examples_per_step = row_count * rows.lengths.mean()
        if examples_per_step >= (1 - _BATCH_SIZE_TOLERANCE) * batch_size:
            break
    if examples_per_step > 1.1 * batch_size:  # The longest examples set the shape, so the rows have room to spare.
        max_segments = math.ceil(batch_size / row_count)
        row_count = math.ceil(batch_size / max_segments)
    return BucketSelection([shape], 1.0, max_segments, _IMBALANCE_WEIGHT, [row_count])


def _compute_row_length(lengths: np.ndarray, examples_per_row: float) -> int:
    length = max(lengths.max(), examples_per_row * lengths.mean())
    return _LENGTH_MULTIPLE * math.ceil(length / _LENGTH_MULTIPLE)
