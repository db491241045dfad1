"""Two-dimensional bin packing of examples into rows with a source capacity and a target capacity."""

import math

import numpy as np

from radt5_jax.ragged import RaggedArray

_WINDOW_SIZE = 512  # The examples that a row selects from. Larger windows pack tighter, at proportional cost.
_WINDOW_CHUNK_SIZE = 128  # The windows in one vectorized call: few enough to stay in the CPU cache.


def pack_examples(
    source_lengths: np.ndarray,
    target_lengths: np.ndarray,
    source_capacity: int,
    target_capacity: int,
    max_segments: int,
    imbalance_weight: float = 0.0,
) -> RaggedArray:
    """Returns rows of at most `max_segments` example indices whose summed lengths fit both capacities.

    A positive `imbalance_weight` keeps the source and the target of a row equally full, which suits rows that hold
    many examples. The time is linear in the example count, because fixed-size windows are packed independently.
    """
    example_count = len(source_lengths)
    if max_segments == 1 or example_count == 0:
        return RaggedArray.from_lengths(np.arange(example_count), np.ones(example_count, int))
    assert source_lengths.max() <= source_capacity and target_lengths.max() <= target_capacity

    window_count = math.ceil(example_count / _WINDOW_SIZE)
    window_size = math.ceil(example_count / window_count)
    padded_lengths = np.full((2, window_count * window_size), np.inf, np.float32)
    padded_lengths[0, :example_count] = source_lengths
    padded_lengths[1, :example_count] = target_lengths
    lengths = padded_lengths.reshape(2, window_count, window_size)
    capacities = np.array([source_capacity, target_capacity], np.float32)

    chunks = [
        _pack_windows(lengths[:, start : start + _WINDOW_CHUNK_SIZE], capacities, max_segments, imbalance_weight)
        for start in range(0, window_count, _WINDOW_CHUNK_SIZE)
    ]
    window_offsets = window_size * np.arange(window_count)[:, None]
    row_ids = (np.concatenate(chunks) + window_offsets).ravel()[:example_count]
    _, segment_counts = np.unique(row_ids, return_counts=True)
    return RaggedArray.from_lengths(np.argsort(row_ids, kind="stable"), segment_counts)


def _pack_windows(
    lengths: np.ndarray, capacities: np.ndarray, max_segments: int, imbalance_weight: float
) -> np.ndarray:
    """Returns each example's row within its window, int[windows, window_size], by best-fit packing.

    `lengths` is float[2, windows, window_size], with infinity for padding and, once packed, for each example.
    Each iteration adds to every window's open row the example that leaves the least capacity, or opens a new row.
    """
    window_count, window_size = lengths.shape[1:]
    window_indices = np.arange(window_count)
    full_capacity = capacities[:, None, None]
    free_capacity = np.broadcast_to(full_capacity, (2, window_count, 1)).copy()
    row_ids = np.zeros((window_count, window_size), int)
    open_row_ids = np.zeros(window_count, int)
    segment_counts = np.zeros(window_count, int)
    remaining_counts = np.isfinite(lengths[0]).sum(axis=1)
    while remaining_counts.any():
        source_slack, target_slack = (free_capacity - lengths) / full_capacity
        waste = np.where(np.minimum(source_slack, target_slack) >= 0, source_slack**2 + target_slack**2, np.inf)
        if imbalance_weight:  # Not for a row's first example, so that the largest ones are not left until last.
            imbalance = np.abs(np.maximum(source_slack, 0) - np.maximum(target_slack, 0))
            waste += imbalance_weight * (segment_counts > 0)[:, None] * imbalance
        best_indices = waste.argmin(axis=1)
        has_fit = np.isfinite(waste[window_indices, best_indices]) & (segment_counts < max_segments)

        windows = window_indices[has_fit]
        examples = best_indices[has_fit]
        row_ids[windows, examples] = open_row_ids[has_fit]
        free_capacity[:, windows, 0] -= lengths[:, windows, examples]
        lengths[:, windows, examples] = np.inf
        remaining_counts -= has_fit

        free_capacity[:, ~has_fit] = full_capacity
        open_row_ids += ~has_fit
        segment_counts = np.where(has_fit, segment_counts + 1, 0)
    return row_ids
