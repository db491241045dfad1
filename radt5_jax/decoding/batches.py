"""Packs source sequences into batches for inference."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from jax import Array

from radt5_jax.batching.buckets import round_up_to_boundary
from radt5_jax.batching.collate import pack_features
from radt5_jax.batching.packing import pack_examples
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.ragged import RaggedArray, compute_positions

ProgressCallback = Callable[[int], None]  # Receives the number of inputs that finished since its last call.

TOKENS_PER_BATCH = 1024  # Times the partitioner's `batch_size_multiplier`.
MAX_SMALL_CALL_SIZE = 32  # For this few sources, better shapes save less time than they take to compile.
_ROWS_PER_SMALL_BATCH = 4  # Times the partitioner's `batch_size_multiplier`.
_MIN_SMALL_BATCH_LENGTH = 128

# Few boundaries, so that different input files share compiled programs.
_BUCKET_BOUNDARIES = np.array([64, 128, 256, 384, 512, 768, 1024, 1536, 2048])
_MIN_SOURCES_FOR_TWO_GROUPS = 64
_MAX_OUTPUT_POSITIONS_PER_ROW = 256


@dataclass(frozen=True)
class PackedBatch:
    """Packed source rows, and the location of each source in them."""

    tokens: np.ndarray  # int[rows, sequence_length]
    segments: np.ndarray  # int[rows, sequence_length]
    # The arrays below have one entry per source in the batch.
    source_indices: np.ndarray
    row_indices: np.ndarray
    segment_indices: np.ndarray  # The segment id minus 1.


def group_by_length(lengths: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Returns one or two groups of (row length, indices into `lengths`), longest first.

    Among many sources, the few that are much longer than the 90th percentile form a group of their own.
    """
    max_length = int(lengths.max())
    if max_length <= _BUCKET_BOUNDARIES[-1]:
        max_length = round_up_to_boundary(max_length, _BUCKET_BOUNDARIES)
    percentile_90 = np.clip(np.quantile(lengths, 0.9), 128, _BUCKET_BOUNDARIES[-1])
    typical_length = round_up_to_boundary(percentile_90, _BUCKET_BOUNDARIES)
    if len(lengths) < _MIN_SOURCES_FOR_TWO_GROUPS or max_length <= typical_length:
        return [(max_length, np.arange(len(lengths)))]
    is_long = lengths > typical_length
    return [(max_length, np.flatnonzero(is_long)), (typical_length, np.flatnonzero(~is_long))]


def plan_small_batch(
    partitioner: Partitioner, source_count: int, max_length: int, batch_size: int | None
) -> tuple[int, int]:
    """Returns the row count and length for a small call, with one source a row. Few exist, so calls share programs."""
    row_count = batch_size or _ROWS_PER_SMALL_BATCH * partitioner.batch_size_multiplier
    sequence_length = max(_MIN_SMALL_BATCH_LENGTH, 2 ** math.ceil(math.log2(max_length)))
    return partitioner.round_up_row_count(1 if source_count == 1 else row_count), sequence_length


def iterate_packed_batches(
    sources: RaggedArray, source_indices: np.ndarray, *, row_count: int, sequence_length: int, max_segments: int
) -> Iterator[PackedBatch]:
    """Yields the `sources` at `source_indices`, packed into batches of shape [row_count, sequence_length].

    A row holds at most `max_segments` sources.
    """
    target_lengths = np.zeros(len(source_indices))
    all_rows = pack_examples(
        sources.lengths[source_indices],
        target_lengths,
        source_capacity=sequence_length,
        target_capacity=1,
        max_segments=max_segments,
    )
    all_rows = RaggedArray(source_indices[all_rows.values], all_rows.offsets)
    for start in range(0, len(all_rows), row_count):
        rows = all_rows.take(np.arange(start, min(start + row_count, len(all_rows))))
        tokens, segments = pack_features(sources, rows, row_count, sequence_length)
        yield PackedBatch(
            tokens=tokens,
            segments=segments,
            source_indices=rows.values,
            row_indices=np.repeat(np.arange(len(rows)), rows.lengths),
            segment_indices=compute_positions(rows.lengths),
        )


def map_packed_batches(
    sources: RaggedArray,
    partitioner: Partitioner,
    batch_fn: Callable[[np.ndarray, np.ndarray, int], Array],
    *,
    positions_per_source: int = 1,
    batch_size: int | None = None,
    on_progress: ProgressCallback = lambda _: None,
) -> np.ndarray:
    """Packs `sources`, applies `batch_fn` to each batch, and returns the results as [sources, ...], in input order.

    `batch_fn(tokens, segments, max_segments)` returns [rows, max_segments, ...]. `positions_per_source` is the number
    of output positions that it computes per source, and `batch_size` the approximate number of sources per batch.
    """
    results = []
    result_indices = []

    def collect_results(batch: PackedBatch, output: Array) -> None:
        results.append(np.asarray(output)[batch.row_indices, batch.segment_indices])
        result_indices.append(batch.source_indices)
        on_progress(len(batch.source_indices))

    for sequence_length, source_indices in group_by_length(sources.lengths):
        if len(sources) <= MAX_SMALL_CALL_SIZE:
            max_segments = 1
            row_count, sequence_length = plan_small_batch(partitioner, len(sources), sequence_length, batch_size)
        else:
            mean_sources_per_row = math.ceil(sequence_length / sources.lengths[source_indices].mean())
            max_segments = max(1, min(mean_sources_per_row, _MAX_OUTPUT_POSITIONS_PER_ROW // positions_per_source))
            if batch_size:
                row_count = batch_size // max_segments
            else:
                positions_per_row = max(sequence_length, max_segments * positions_per_source)
                row_count = TOKENS_PER_BATCH * partitioner.batch_size_multiplier // positions_per_row
            max_row_count = 2 ** math.ceil(math.log2(len(source_indices)))
            row_count = partitioner.round_up_row_count(min(row_count, max_row_count))

        pending = None
        for batch in iterate_packed_batches(
            sources, source_indices, row_count=row_count, sequence_length=sequence_length, max_segments=max_segments
        ):
            # Dispatch this batch before blocking on the previous one, so that the device is never idle.
            output = batch_fn(batch.tokens, batch.segments, max_segments)
            if pending:
                collect_results(*pending)
            pending = (batch, output)
        if pending:
            collect_results(*pending)
    return np.concatenate(results)[np.argsort(np.concatenate(result_indices))]
