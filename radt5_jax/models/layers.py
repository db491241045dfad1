"""Building blocks that the networks share.

Shapes: B rows, T queries, S keys, D model size, H heads, K head size.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.typing import DTypeLike

from radt5_jax.kernels import attention
from radt5_jax.kernels.fused.attention import AttentionRanges, AttentionSettings, BucketedBias, compute_fused_attention
from radt5_jax.kernels.linear import multiply
from radt5_jax.models.context import ForwardContext
from radt5_jax.models.lora import LoraKernel
from radt5_jax.models.params import create_abstract_param


class KVCache(NamedTuple):
    """The projected keys and values of one attention layer."""

    keys: Array  # [B, H, K, S]: the layout of the product with the queries, so no decoding step transposes them.
    values: Array  # [B, H, S, K]

    @classmethod
    def from_projections(cls, keys: Array, values: Array, head_count: int) -> "KVCache":
        """Returns `keys` and `values`, both [B, S, H * K], split into `head_count` heads."""
        return cls(split_heads(keys, head_count).swapaxes(2, 3), split_heads(values, head_count))

    def insert_entries(self, entries: "KVCache", start_indices: Array) -> "KVCache":
        """Returns a copy with `entries` written along S, in each row at that row's start_indices[B]."""
        update_rows = jax.vmap(jax.lax.dynamic_update_slice_in_dim, in_axes=(0, 0, 0, None))
        return KVCache(
            keys=update_rows(self.keys, entries.keys, start_indices, 2),
            values=update_rows(self.values, entries.values, start_indices, 1),
        )


class Linear(nnx.Module):
    """An affine layer that computes in the dtype of its input."""

    def __init__(self, input_size: int, output_size: int) -> None:
        self.kernel = create_abstract_param(input_size, output_size)
        self.bias = create_abstract_param(output_size)

    def __call__(self, x: Array) -> Array:
        return apply_dense(x, self.kernel) + self.bias[...].astype(x.dtype)


def apply_dense(x: Array, kernel: nnx.Param | Array | LoraKernel) -> Array:
    """Returns `x @ kernel` in the dtype of `x`."""
    # With a 2-D input, XLA's CPU backend computes the kernel's gradient without transposing the activations.
    rows = x.reshape(-1, x.shape[-1])
    value = kernel.get_value() if isinstance(kernel, nnx.Param) else kernel
    if isinstance(value, LoraKernel):
        output = multiply(rows, value.base, x.dtype) + multiply(multiply(rows, value.a, x.dtype), value.b, x.dtype)
    else:
        output = multiply(rows, value, x.dtype)
    return output.reshape(*x.shape[:-1], -1)


def split_heads(x: Array, head_count: int) -> Array:
    """Reshapes x[B, T, H * K] to [B, H, T, K]."""
    return x.reshape(*x.shape[:2], head_count, -1).swapaxes(1, 2)


def merge_heads(x: Array) -> Array:
    """Reshapes x[B, H, T, K] to [B, T, H * K]."""
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1)


def make_segment_mask(query_segments: Array, key_segments: Array) -> Array:
    """Returns bool[B, T, S], which is True where query_segments[B, T] equals key_segments[B, S]."""
    return query_segments[:, :, None] == key_segments[:, None, :]


def interleave_kernels(params: list[nnx.Param], head_count: int, dtype: DTypeLike) -> Array | LoraKernel:
    """Returns `interleave_heads` of the kernels `params`. If some have factors, the result has their summed rank."""
    kernels = [param.get_value() for param in params]
    adapted = {index: kernel for index, kernel in enumerate(kernels) if isinstance(kernel, LoraKernel)}
    bases = [kernel.base if isinstance(kernel, LoraKernel) else kernel for kernel in kernels]
    base = interleave_heads(bases, head_count, dtype)
    if not adapted:
        return base
    # The rows of each factor B are zero in the columns of the other kernels.
    b_blocks = [
        [kernel.b if column == index else jnp.zeros_like(kernel.b) for column in range(len(kernels))]
        for index, kernel in adapted.items()
    ]
    a = jnp.concatenate([kernel.a for kernel in adapted.values()], axis=1)
    b = jnp.concatenate([interleave_heads(blocks, head_count, dtype) for blocks in b_blocks])
    return LoraKernel(base, a, b)


def interleave_heads(params: list[Array], head_count: int, dtype: DTypeLike) -> Array:
    """Returns n projection `params` [..., H * K] as one [..., H * n * K] in `dtype`, which can be sharded by head."""
    leading_shape = params[0].shape[:-1]
    by_head = [param.astype(dtype).reshape(*leading_shape, head_count, -1) for param in params]
    return jnp.concatenate(by_head, axis=-1).reshape(*leading_shape, -1)


def compute_packed_attention(
    queries: Array,
    key_values: Array | None,
    ranges: AttentionRanges,
    bias: BucketedBias | None,
    context: ForwardContext,
    *,
    head_size: int,
    score_scale: float = 1.0,
) -> Array:
    """Returns the fused kernel's attention output, [B, T, H * K], for projections by `interleave_heads`' kernels."""
    assert context.kernel_target and context.row_keys is not None
    settings = AttentionSettings(context.kernel_target, head_size, context.dropout_rate, score_scale)
    return compute_fused_attention(settings, queries, key_values, bias, ranges, context.row_keys)


def compute_attention(
    queries: Array, key_values: KVCache, mask: Array, bias: Array | None, context: ForwardContext
) -> Array:
    """Returns the attention output for queries[B, H, T, K], with the dropout and the kernel that `context` selects."""
    return attention.compute_attention(
        queries,
        key_values.keys,
        key_values.values,
        mask,
        bias,
        dropout_keys=context.row_keys,
        dropout_rate=context.dropout_rate,
        implementation=context.fused_attention,
    )
