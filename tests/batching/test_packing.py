"""Tests of packing examples into rows."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from radt5_jax.batching.packing import pack_examples

length_pairs = st.lists(st.tuples(st.integers(1, 2048), st.integers(1, 512)), min_size=1, max_size=120)


@given(length_pairs, st.integers(1, 9))
def test_each_example_is_packed_once_within_the_capacities(pairs, max_segments):
    source_lengths, target_lengths = np.array(pairs).T
    rows = pack_examples(source_lengths, target_lengths, 2048, 512, max_segments)
    assert sorted(rows.values) == list(range(len(pairs)))
    for row_index in range(len(rows)):
        row = rows[row_index]
        assert 1 <= len(row) <= max_segments
        assert source_lengths[row].sum() <= 2048
        assert target_lengths[row].sum() <= 512
