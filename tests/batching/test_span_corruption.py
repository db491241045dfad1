"""Span corruption: T5's rates and lengths, the round trip, and the splitting of long texts."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from radt5_jax.batching.span_corruption import (
    MAX_CHUNK_LENGTH,
    compute_corrupted_lengths,
    compute_max_chunk_length,
    corrupt_spans,
    split_into_chunks,
)
from radt5_jax.errors import UserError
from radt5_jax.ragged import EOS
from tests.support.denoising import restore_tokens

SENTINEL_IDS = np.arange(32099, 31999, -1)


@given(st.lists(st.integers(2, 31999), min_size=1, max_size=40), st.integers(1, 14), st.integers(0, 2**32))
def test_target_restores_the_text_and_lengths_are_as_planned(pattern, repeat_count, seed):
    tokens = np.array(pattern * repeat_count)
    source, target = corrupt_spans(tokens, SENTINEL_IDS, np.random.default_rng(seed))
    assert restore_tokens(source, target, SENTINEL_IDS) == tokens.tolist()
    assert (len(source), len(target)) == compute_corrupted_lengths(np.array(len(tokens)))
    assert source[-1] == target[-1] == EOS
    for sequence in (source, target):
        is_sentinel = np.isin(sequence, SENTINEL_IDS)
        assert sequence[is_sentinel].tolist() == SENTINEL_IDS[: is_sentinel.sum()].tolist()
        assert not (is_sentinel[1:] & is_sentinel[:-1]).any()


def test_lengths_equal_those_of_t5_pretraining():
    """T5's `random_spans_helper` corrupts 568 tokens into a source of 512 and a target of 114."""
    source, target = corrupt_spans(np.arange(2, 570), SENTINEL_IDS, np.random.default_rng(0))
    assert (len(source), len(target)) == (512, 114)


@pytest.mark.parametrize("length_range", [(30, 120), (500, 568)])
def test_rates_equal_those_of_t5(length_range):
    rng = np.random.default_rng(0)
    lengths = rng.integers(*length_range, 500)
    targets = np.concatenate([corrupt_spans(np.arange(2, 2 + length), SENTINEL_IDS, rng)[1][:-1] for length in lengths])
    span_count = np.isin(targets, SENTINEL_IDS).sum()
    noise_count = len(targets) - span_count
    assert noise_count / lengths.sum() == pytest.approx(0.15, abs=0.002)
    assert noise_count / span_count == pytest.approx(3, abs=0.05)


def test_every_position_of_a_short_report_is_masked_at_a_similar_rate():
    rng = np.random.default_rng(0)
    tokens = np.arange(2, 62)
    rates = np.mean([np.isin(tokens, corrupt_spans(tokens, SENTINEL_IDS, rng)[1]) for _ in range(2000)], axis=0)
    assert rates.min() > 0.03
    assert rates.max() < 0.2


@given(st.lists(st.integers(0, 3000), max_size=8), st.integers(3, MAX_CHUNK_LENGTH))
def test_chunks_cover_every_token_once(lengths, max_length):
    lengths = np.array(lengths, int)
    starts = 10_000 * np.arange(len(lengths))
    chunk_starts, chunk_lengths = split_into_chunks(starts, lengths, max_length)
    actual = [
        index
        for start, length in zip(chunk_starts, chunk_lengths, strict=True)
        for index in range(start, start + length)
    ]
    assert actual == [
        index for start, length in zip(starts, lengths, strict=True) for index in range(start, start + length)
    ]
    assert (chunk_lengths <= max_length).all()
    assert (chunk_lengths == 1).sum() == (lengths == 1).sum()


@given(st.integers(1, 100), st.integers(4, 2048), st.integers(4, 512))
def test_longest_chunk_is_within_all_limits(sentinel_count, max_source_length, max_target_length):
    length = compute_max_chunk_length(sentinel_count, max_source_length, max_target_length)
    source, target = corrupt_spans(np.full(length, 5), SENTINEL_IDS[:sentinel_count], np.random.default_rng(0))
    assert len(source) <= max_source_length
    assert len(target) <= max_target_length
    assert restore_tokens(source, target, SENTINEL_IDS) == [5] * length


def test_impossible_limits_are_rejected():
    with pytest.raises(UserError, match="<extra_id_0>"):
        compute_max_chunk_length(0, None, None)
    with pytest.raises(UserError, match=r"truncate\.source=3"):
        compute_max_chunk_length(100, 3, None)
