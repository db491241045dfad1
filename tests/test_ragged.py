"""Property tests that compare `RaggedArray` with the same operations on lists of lists."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from radt5_jax.ragged import EOS, RaggedArray, compute_positions

token_ids = st.integers(2, 4)  # Few distinct ids, so that duplicate rows are common. Excludes PAD and EOS.
token_rows = st.lists(st.lists(token_ids, max_size=4), max_size=8)
non_empty_token_rows = token_rows.filter(bool)


def convert_to_lists(array):
    return [array[index].tolist() for index in range(len(array))]


@given(token_rows)
def test_from_iterable_round_trips(rows):
    array = RaggedArray.from_iterable(iter(rows))
    assert convert_to_lists(array) == rows
    assert array.lengths.tolist() == [len(row) for row in rows]
    assert array.values.dtype == np.int32


@given(st.lists(st.integers(0, 5), max_size=8))
def test_positions_restart_in_each_row(lengths):
    expected = [position for length in lengths for position in range(length)]
    assert compute_positions(np.array(lengths, np.int64)).tolist() == expected


@given(st.lists(token_rows, min_size=1, max_size=3))
def test_concatenate_preserves_row_order(row_lists):
    array = RaggedArray.concatenate([RaggedArray.from_iterable(rows) for rows in row_lists])
    assert convert_to_lists(array) == [row for rows in row_lists for row in rows]


@given(non_empty_token_rows, st.data())
def test_take_matches_list_indexing(rows, data):
    indices = data.draw(st.lists(st.integers(0, len(rows) - 1)))
    array = RaggedArray.from_iterable(rows).take(np.array(indices, np.int64))
    assert convert_to_lists(array) == [rows[index] for index in indices]


@given(token_rows, st.integers(1, 6))
def test_truncate_keeps_eos_and_does_not_modify_its_input(rows, max_length):
    terminated_rows = [[*row, EOS] for row in rows]
    array = RaggedArray.from_iterable(terminated_rows)
    assert convert_to_lists(array.truncate(max_length)) == [[*row[: max_length - 1], EOS] for row in rows]
    assert convert_to_lists(array) == terminated_rows


@given(token_rows, token_ids)
def test_find_rows_with_matches_list_membership(rows, token_id):
    expected = [index for index, row in enumerate(rows) if token_id in row]
    assert RaggedArray.from_iterable(rows).find_rows_with(token_id).tolist() == expected


@given(non_empty_token_rows)
def test_deduplicate_keeps_first_occurrences_and_is_invertible(rows):
    unique_rows, inverse_indices = RaggedArray.from_iterable(rows).deduplicate()
    assert convert_to_lists(unique_rows) == [list(row) for row in dict.fromkeys(map(tuple, rows))]
    assert convert_to_lists(unique_rows.take(inverse_indices)) == rows
