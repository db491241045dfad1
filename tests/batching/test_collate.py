"""Tests of building and prefetching batches."""

from hypothesis import given
from hypothesis import strategies as st

from radt5_jax.batching.buckets import RowShape
from radt5_jax.batching.collate import build_batch, prefetch_batches
from radt5_jax.ragged import RaggedArray


def test_decoder_input_restarts_in_each_segment_and_padding_rows_are_zero():
    sources = RaggedArray.from_iterable([[5, 1], [6, 7, 1]])
    targets = RaggedArray.from_iterable([[8, 9, 1], [4, 1]])
    rows = RaggedArray.from_iterable([[0, 1]])
    batch = build_batch(sources, targets, rows, RowShape(6, 6), row_count=2)
    assert {name: array[0].tolist() for name, array in batch.items()} == {
        "source": [5, 1, 6, 7, 1, 0],
        "source_segments": [1, 1, 2, 2, 2, 0],
        "decoder_input": [0, 8, 9, 0, 4, 0],
        "target": [8, 9, 1, 4, 1, 0],
        "target_segments": [1, 1, 1, 2, 2, 0],
    }
    assert not any(array[1].any() for array in batch.values())


@given(st.integers(0, 12))
def test_prefetch_preserves_step_order(step_count):
    steps = range(3, 3 + step_count)
    assert list(prefetch_batches(lambda step: -step, steps)) == [-step for step in steps]
