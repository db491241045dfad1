"""Selects the few row shapes that hold a stage's examples at the lowest estimated cost.

Each shape compiles to one XLA program, so padding is traded against compile time.
"""

from typing import NamedTuple

import numpy as np

from radt5_jax.batching.cost_model import CostModel

# All are multiples of 8, the tile size of matrix units.
SOURCE_BUCKET_BOUNDARIES = np.array(
    [16, 32, 48, 64, 96, 128, 160, 192, 224, 256, 320, 384, 448, 512, 640, 768, 1024, 1536, 2048]
)
TARGET_BUCKET_BOUNDARIES = np.array(
    [8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384, 512]
)

# The candidate shapes: every pair of a source boundary and a target boundary, in row-major order.
_CANDIDATE_SOURCE_LENGTHS = np.repeat(SOURCE_BUCKET_BOUNDARIES, len(TARGET_BUCKET_BOUNDARIES))
_CANDIDATE_TARGET_LENGTHS = np.tile(TARGET_BUCKET_BOUNDARIES, len(SOURCE_BUCKET_BOUNDARIES))
_CANDIDATE_COUNT = len(_CANDIDATE_SOURCE_LENGTHS)

_MIN_BUCKET_SAVING = 0.01  # The fraction of the single-bucket cost that an additional bucket must save.
# An example that takes a larger fraction of a row's source or target leaves a gap that no other example can fill.
_MAX_EXAMPLE_FRACTION = 0.8
# Above this median source length, attention over two packed examples costs more than padding.
_MAX_PACKED_MEDIAN_LENGTH = 256
_SMOOTH_MAX_EXPONENT = 12
_UNUSED_SEGMENTS_PER_ROW = 0.2  # The capacity that packing leaves unused, in examples.


class RowShape(NamedTuple):
    """The padded source and target lengths of a row, in tokens. `plan.json` stores the field names."""

    source: int
    target: int


class BucketSelection(NamedTuple):
    """Nested row shapes, smallest first, and the rule that assigns examples to them."""

    shapes: list[RowShape]
    max_example_fraction: float  # The fraction of a row that one example may take, except in the last shape.
    max_segments: int  # The most examples in a row.
    imbalance_weight: float = 0.0  # See `pack_examples`.
    rows_per_step: list[int] | None = None  # Set if the shapes were chosen for these row counts.

    def assign_examples(self, source_lengths: np.ndarray, target_lengths: np.ndarray) -> np.ndarray:
        """Returns, for each example, the index of the first shape that it fits."""
        fraction = self.max_example_fraction
        fit_masks = [
            (source_lengths <= fraction * shape.source) & (target_lengths <= fraction * shape.target)
            for shape in self.shapes[:-1]
        ]
        fit_masks.append(np.ones(len(source_lengths), bool))
        return np.argmax(fit_masks, axis=0)


def round_up_to_boundary(length: float, bucket_boundaries: np.ndarray) -> int:
    """Returns the smallest of the sorted `bucket_boundaries` that is at least `length`."""
    return int(bucket_boundaries[np.searchsorted(bucket_boundaries, length)])


def select_buckets(
    source_lengths: np.ndarray,
    target_lengths: np.ndarray,
    *,
    max_segments: int,
    max_buckets: int,
    epochs: float,
    cost_model: CostModel,
) -> BucketSelection:
    """Returns up to `max_buckets` nested shapes that minimize the cost of `epochs` passes over the examples.

    A row holds at most `max_segments` examples. The last shape fits every example.
    """
    is_packed = max_segments > 2 and np.median(source_lengths) <= _MAX_PACKED_MEDIAN_LENGTH
    max_example_fraction = _MAX_EXAMPLE_FRACTION if is_packed else 1.0
    candidate_totals, corpus_totals = _sum_fitting_examples(source_lengths, target_lengths, max_example_fraction)

    # The last bucket takes all remaining examples, so it must fit the longest source and the longest target.
    fits_sources = source_lengths.max() <= _CANDIDATE_SOURCE_LENGTHS
    fits_targets = target_lengths.max() <= _CANDIDATE_TARGET_LENGTHS
    remainder_costs = _estimate_bucket_costs(candidate_totals, corpus_totals, max_segments, epochs, cost_model)
    last_bucket_costs = np.where(fits_sources & fits_targets, remainder_costs, np.inf)

    single_bucket_cost = last_bucket_costs[-1].min()
    bucket_costs = _estimate_bucket_costs(candidate_totals, candidate_totals, max_segments, epochs, cost_model)
    extra_bucket_costs = bucket_costs + cost_model.compile_cost + _MIN_BUCKET_SAVING * single_bucket_cost

    shapes = [
        RowShape(int(_CANDIDATE_SOURCE_LENGTHS[index]), int(_CANDIDATE_TARGET_LENGTHS[index]))
        for index in _find_cheapest_path(extra_bucket_costs, last_bucket_costs, max_buckets)
    ]
    return BucketSelection(shapes, max_example_fraction, max_segments)


def _sum_fitting_examples(
    source_lengths: np.ndarray, target_lengths: np.ndarray, max_example_fraction: float
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the totals of the examples that fit each candidate, [3, candidates], and of all examples, [3, 1].

    The three totals are the example count, the source token count and the target token count.
    """
    source_indices = np.searchsorted(max_example_fraction * SOURCE_BUCKET_BOUNDARIES, source_lengths)
    target_indices = np.searchsorted(max_example_fraction * TARGET_BUCKET_BOUNDARIES, target_lengths)
    bin_indices = (source_indices, target_indices)
    # The last bin of each axis holds the examples that exceed every boundary.
    histograms = np.zeros((3, len(SOURCE_BUCKET_BOUNDARIES) + 1, len(TARGET_BUCKET_BOUNDARIES) + 1))
    np.add.at(histograms[0], bin_indices, 1)
    np.add.at(histograms[1], bin_indices, source_lengths)
    np.add.at(histograms[2], bin_indices, target_lengths)
    cumulative_sums = histograms.cumsum(axis=1).cumsum(axis=2)
    return cumulative_sums[:, :-1, :-1].reshape(3, -1), cumulative_sums[:, -1, -1:]


def _estimate_bucket_costs(
    inner_totals: np.ndarray, outer_totals: np.ndarray, max_segments: int, epochs: float, cost_model: CostModel
) -> np.ndarray:
    """Returns float[inner, outer]: the cost in shape `outer` of the examples that shape `inner` does not take.

    An additional last row stands for no inner shape. The cost is infinite where `outer` does not contain `inner`,
    takes no example, or is not aligned.
    """
    source_capacities = _CANDIDATE_SOURCE_LENGTHS
    target_capacities = _CANDIDATE_TARGET_LENGTHS
    is_nested = (source_capacities[:, None] <= source_capacities) & (target_capacities[:, None] <= target_capacities)
    is_nested = np.vstack([is_nested, np.ones(_CANDIDATE_COUNT, bool)])
    inner_totals = np.pad(inner_totals, ((0, 0), (0, 1)))
    example_count, source_tokens, target_tokens = np.maximum(outer_totals[:, None, :] - inner_totals[:, :, None], 0)

    # A smooth maximum, because rows fill worse when both the source and the target are nearly full.
    source_term = (source_tokens / source_capacities) ** _SMOOTH_MAX_EXPONENT
    target_term = (target_tokens / target_capacities) ** _SMOOTH_MAX_EXPONENT
    ideal_row_count = np.maximum((source_term + target_term) ** (1 / _SMOOTH_MAX_EXPONENT), 1e-9)

    # Rows with few examples waste the most, and rows with capacity for fewer than two are not packed at all.
    segments_per_row = np.clip(example_count / ideal_row_count, 1, max_segments)
    row_count = example_count / np.where(segments_per_row < 2, 1, segments_per_row - _UNUSED_SEGMENTS_PER_ROW)
    costs = np.ceil(row_count) * cost_model.estimate_row_cost(source_capacities, target_capacities) * epochs
    is_aligned = cost_model.is_aligned(source_capacities, target_capacities)
    return np.where(is_nested & is_aligned & (example_count > 0), costs, np.inf)


def _find_cheapest_path(extra_bucket_costs: np.ndarray, last_bucket_costs: np.ndarray, max_buckets: int) -> list[int]:
    """Returns the candidate indices of the cheapest sequence of at most `max_buckets` shapes (Bellman-Ford).

    Both cost matrices are laid out as in `_estimate_bucket_costs`.
    """
    # Entry i describes the cheapest path that ends in candidate i. The last entry is the empty path.
    path_costs = np.append(np.full(_CANDIDATE_COUNT, np.inf), 0)
    paths: list[list[int]] = [[] for _ in path_costs]
    for _ in range(max_buckets - 1):
        extended_costs = path_costs[:, None] + extra_bucket_costs
        predecessors = extended_costs.argmin(axis=0)
        paths[:-1] = [[*paths[predecessor], index] for index, predecessor in enumerate(predecessors)]
        path_costs[:-1] = extended_costs.min(axis=0)
    total_costs = path_costs[:, None] + last_bucket_costs
    predecessor, last_index = divmod(int(total_costs.argmin()), _CANDIDATE_COUNT)
    return [*paths[predecessor], last_index]
