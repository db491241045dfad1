"""Builds the padded arrays of a step from its packed rows."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from radt5_jax.batching.buckets import RowShape
from radt5_jax.ragged import PAD, RaggedArray, compute_positions

Batch = dict[str, Any]


def pack_features(
    features: RaggedArray, rows: RaggedArray, row_count: int, sequence_length: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the packed values and their segment ids, each of shape [row_count, sequence_length].

    Each of `rows` lists indices into `features`. A row's examples have segment ids 1, 2, ..., and padding has 0.
    """
    examples = features.take(rows.values)
    row_lengths = np.diff(examples.offsets[rows.offsets])
    row_indices = np.repeat(np.arange(len(rows)), row_lengths)
    column_indices = compute_positions(row_lengths)
    values = np.zeros((row_count, sequence_length), features.values.dtype)
    values[row_indices, column_indices] = examples.values
    segment_ids = np.zeros((row_count, sequence_length), np.int32)
    segment_ids[row_indices, column_indices] = np.repeat(compute_positions(rows.lengths) + 1, examples.lengths)
    return values, segment_ids


def build_batch(
    sources: RaggedArray, targets: RaggedArray, rows: RaggedArray, shape: RowShape, row_count: int
) -> dict[str, np.ndarray]:
    """Returns the model inputs for `rows` of example indices, padded to `shape` and to `row_count` rows.

    `decoder_input` is the target shifted right within each segment.
    """
    source, source_segments = pack_features(sources, rows, row_count, shape.source)
    target, target_segments = pack_features(targets, rows, row_count, shape.target)
    is_continuation = np.diff(target_segments, axis=1, prepend=-1) == 0
    return {
        "source": source,
        "source_segments": source_segments,
        "decoder_input": np.where(is_continuation, np.roll(target, 1, axis=1), np.int32(PAD)),
        "target": target,
        "target_segments": target_segments,
    }


def prefetch_batches[BatchT](
    make_batch: Callable[[int], BatchT], steps: Iterable[int], buffer_size: int = 4
) -> Iterator[BatchT]:
    """Yields `make_batch(step)` for each of `steps`, computed up to `buffer_size` steps ahead in a thread."""
    with ThreadPoolExecutor(max_workers=1) as executor:
        pending: deque[Future[BatchT]] = deque()
        for step in steps:
            pending.append(executor.submit(make_batch, step))
            if len(pending) > buffer_size:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
