"""The fused attention kernels against PyTorch, over random segment layouts."""

import functools

import jax
import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from radt5_jax.kernels.dropout import make_dropout_mask
from radt5_jax.kernels.fused.attention import (
    AttentionRanges,
    AttentionSettings,
    BucketedBias,
    compute_fused_attention,
    list_relative_positions,
)
from radt5_jax.models.context import ForwardContext
from tests.support import parity

pytestmark = pytest.mark.usefixtures("triton_interpreter")

HEAD_COUNT = 2
HEAD_SIZE = 16
BUCKET_COUNT = 11
SOURCE_LENGTH = 150  # Neither length is a multiple of the tile size.
TARGET_LENGTH = 72
ROW_KEYS = np.array([123_456_789, 4_000_000_000], np.uint32)

# A row is a list of (source length, target length). Examples that overflow it are shortened or dropped.
ROWS = st.lists(st.tuples(st.integers(1, SOURCE_LENGTH), st.integers(1, TARGET_LENGTH)), max_size=6)


def make_segments(rows):
    """Returns the source and the target segment ids of `rows`."""
    source_segments = np.zeros((len(rows), SOURCE_LENGTH), int)
    target_segments = np.zeros((len(rows), TARGET_LENGTH), int)
    for row, examples in enumerate(rows):
        source_start = target_start = 0
        for segment, (source_length, target_length) in enumerate(examples, start=1):
            if source_start < SOURCE_LENGTH and target_start < TARGET_LENGTH:
                source_segments[row, source_start : source_start + source_length] = segment
                target_segments[row, target_start : target_start + target_length] = segment
            source_start += source_length
            target_start += target_length
    return source_segments, target_segments


def make_mask(kind, rows):
    source_segments, target_segments = make_segments(rows)
    query_segments = target_segments if kind in ("decoder", "cross") else source_segments
    key_segments = target_segments if kind == "decoder" else source_segments
    mask = query_segments[:, :, None] == key_segments[:, None, :]
    return np.tril(mask) if kind == "decoder" else mask


@functools.partial(jax.jit, static_argnums=0)
def run_kernels(attention_settings, queries, key_values, table, buckets, mask, cotangent):
    def attend(queries, key_values, table):
        bias = None if table is None else BucketedBias(table, buckets)
        ranges = AttentionRanges.from_mask(mask)
        return compute_fused_attention(attention_settings, queries, key_values, bias, ranges, ROW_KEYS)

    output, compute_gradients = jax.vjp(attend, queries, key_values, table)
    return jax.tree.leaves((output, compute_gradients(cotangent)))


def run_torch(attention_settings, queries, key_values, table, buckets, mask, cotangent):
    inputs = [None if x is None else torch.tensor(x, requires_grad=True) for x in (queries, key_values, table)]
    projections = [x.unflatten(-1, (HEAD_COUNT, -1, HEAD_SIZE)).unbind(-2) for x in inputs[:2] if x is not None]
    q, k, v = sum(projections, ())
    scores = torch.einsum("bthk,bshk->bhts", q, k) * attention_settings.score_scale
    if table is not None:
        positions = np.arange(mask.shape[1])
        indices = np.searchsorted(list_relative_positions(len(positions)), positions[None, :] - positions[:, None])
        scores = scores + inputs[2][buckets[indices]].permute(2, 0, 1)
    allowed = torch.tensor(mask)[:, None]
    rate = attention_settings.dropout_rate
    keep_mask = torch.tensor(np.asarray(make_dropout_mask(ROW_KEYS, tuple(scores.shape[1:]), rate)))
    weights = scores.masked_fill(~allowed, -1e9).softmax(-1) * allowed * keep_mask / (1 - rate)
    output = torch.einsum("bhts,bshk->bthk", weights, v).flatten(-2)
    output.backward(torch.tensor(cotangent))
    return [output.detach(), *(x.grad for x in inputs if x is not None)]


@pytest.mark.parametrize(("kind", "dropout_rate"), [("encoder", 0.1), ("decoder", 0.1), ("cross", 0.1), ("bert", 0.0)])
@settings(max_examples=6)
@given(rows=st.tuples(ROWS, ROWS))
@example(rows=([], [(SOURCE_LENGTH, TARGET_LENGTH)]))
@example(rows=([(64, 64), (64, 1), (22, 3)], [(1, 1)] * 6))
def test_outputs_and_gradients_equal_pytorch(kind, dropout_rate, rows):
    generator = np.random.default_rng(0)
    mask = make_mask(kind, rows)
    row_count, query_length, key_length = mask.shape

    def sample(length, projection_count):
        return generator.standard_normal((row_count, length, HEAD_COUNT * projection_count * HEAD_SIZE), np.float32)

    queries = sample(query_length, 1 if kind == "cross" else 3)
    key_values = sample(key_length, 2) if kind == "cross" else None
    has_bias = kind in ("encoder", "decoder")
    table = generator.standard_normal((BUCKET_COUNT, HEAD_COUNT), np.float32) if has_bias else None
    buckets = generator.integers(BUCKET_COUNT, size=len(list_relative_positions(query_length)))
    target = ForwardContext().enable_fused_kernels(parity.create_partitioner(), 90).kernel_target
    attention_settings = AttentionSettings(target, HEAD_SIZE, dropout_rate, score_scale=0.25 if kind == "bert" else 1.0)

    arguments = (attention_settings, queries, key_values, table, buckets, mask, sample(query_length, 1))
    for actual, expected in zip(run_kernels(*arguments), run_torch(*arguments), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)
