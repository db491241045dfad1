"""Dot-product attention: the reference implementation, the fused one, and the dispatch between them.

Shapes: B rows, H heads, T queries, S keys, K head size. Every function takes

    queries[B, H, T, K], keys[B, H, K, S], values[B, H, S, K], mask: bool[B, T, S], bias: float32[B, H, T, S] or None.

The B axis of `mask` and `bias`, and the T axis of `mask`, may have size 1. Scores are not scaled by `K**-0.5`: T5 does
not scale them, and BERT scales its queries.
"""

from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from radt5_jax.kernels.dropout import apply_dropout
from radt5_jax.kernels.linear import compute_einsum, get_accumulation_dtype

FusedImplementation = Literal["cudnn", "xla"]

MASKED_SCORE = -1e9  # Finite, so that the softmax of a fully masked row is not NaN.


def compute_attention(
    queries: Array,
    keys: Array,
    values: Array,
    mask: Array,
    bias: Array | None,
    *,
    dropout_keys: Array | None = None,
    dropout_rate: float = 0.0,
    implementation: FusedImplementation | None = None,
) -> Array:
    """Returns the attention output, [B, H, T, K].

    Uses the fused `implementation` if one is given and it supports the inputs, and the reference otherwise.
    """
    # cuDNN cannot reproduce the masks of `dropout_keys`, and supports only even sequence lengths.
    has_even_lengths = mask.shape[1] % 2 == 0 and mask.shape[2] % 2 == 0
    if implementation and not dropout_rate and has_even_lengths:
        return compute_fused_attention(queries, keys, values, mask, bias, implementation=implementation)
    return compute_reference_attention(
        queries, keys, values, mask, bias, dropout_keys=dropout_keys, dropout_rate=dropout_rate
    )


def compute_reference_attention(
    queries: Array,
    keys: Array,
    values: Array,
    mask: Array,
    bias: Array | None,
    *,
    dropout_keys: Array | None = None,
    dropout_rate: float = 0.0,
) -> Array:
    """Returns the attention output, [B, H, T, K], computed from the full matrix of float32 scores."""
    scores = compute_einsum("bhtk,bhks->bhts", queries, keys, get_accumulation_dtype(queries))
    weights = compute_attention_weights(
        scores, mask, bias, dtype=values.dtype, dropout_keys=dropout_keys, dropout_rate=dropout_rate
    )
    return compute_einsum("bhts,bhsk->bhtk", weights, values)


def compute_fused_attention(
    queries: Array, keys: Array, values: Array, mask: Array, bias: Array | None, *, implementation: FusedImplementation
) -> Array:
    """Returns the attention output, [B, H, T, K], from `jax.nn.dot_product_attention`. It applies no dropout."""
    masked_bias = jnp.where(mask[:, None], 0 if bias is None else bias, MASKED_SCORE).astype(queries.dtype)
    # dot_product_attention takes and returns [B, length, H, K].
    output = jax.nn.dot_product_attention(
        queries.swapaxes(1, 2),
        keys.transpose(0, 3, 1, 2),
        values.swapaxes(1, 2),
        masked_bias,
        scale=1.0,
        implementation=implementation,
    )
    return output.swapaxes(1, 2)


def compute_attention_weights(
    scores: Array,
    mask: Array,
    bias: Array | None,
    *,
    dtype: DTypeLike,
    dropout_keys: Array | None = None,
    dropout_rate: float = 0.0,
) -> Array:
    """Returns the softmax of scores[B, H, T, S] plus `bias` over the keys in `mask`, after dropout, in `dtype`."""
    if bias is not None:
        scores = scores + bias
    weights = jax.nn.softmax(jnp.where(mask[:, None], scores, MASKED_SCORE))
    return apply_dropout(weights, dropout_keys, dropout_rate).astype(dtype)
