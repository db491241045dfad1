"""Fused attention over packed rows, and its gradient. Shapes: B rows, T queries, S keys, H heads, K head size."""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import PartitionSpec

from radt5_jax.kernels.fused.launch import KernelTarget, launch_kernel, make_dropout_constants

HEAD_SIZES = (16, 32, 64, 128)

# The tile size and the warp count of each kernel.
FORWARD_TILING = (64, 4)
BACKWARD_TILING = (64, 4)

_BIAS_MARGIN = 128  # A tile may overhang the row, and reads the bias without a bounds check.


class AttentionRanges(NamedTuple):
    """A mask in which every query's keys are contiguous, and every key's queries too."""

    key_ranges: Array  # int[B, 2, T]: each query's first key, and one past its last.
    query_ranges: Array  # int[B, 2, S]

    @classmethod
    def from_mask(cls, mask: Array) -> Self:
        """Returns the ranges of `mask`, a bool[B, T, S]."""
        return cls(_compute_ranges(mask), _compute_ranges(mask.swapaxes(1, 2)))


class BucketedBias(NamedTuple):
    """A bias that depends only on the head, and on the bucket of the key position minus the query position."""

    table: Array  # float32[buckets, H]
    buckets: Array  # The bucket of each of `list_relative_positions(T)`.


@dataclass(frozen=True)
class AttentionSettings:
    """The static arguments of one attention call."""

    target: KernelTarget
    head_size: int
    dropout_rate: float
    score_scale: float = 1.0


class _Operands(NamedTuple):
    queries: Any
    key_values: Any
    bias: Any
    ranges: Any
    row_keys: Any
    head_indices: Any  # Global, so that tensor sharding does not change the dropout masks.


def list_relative_positions(length: int) -> np.ndarray:
    """Returns the relative positions whose buckets a `BucketedBias` holds, for rows of `length` tokens."""
    return np.arange(-length - _BIAS_MARGIN, length + _BIAS_MARGIN)


def compute_fused_attention(
    settings: AttentionSettings,
    queries: Array,
    key_values: Array | None,
    bias: BucketedBias | None,
    ranges: AttentionRanges,
    row_keys: Array,
) -> Array:
    """Returns the attention output [B, T, H * K], with the reference's dropout masks for `row_keys`.

    In self-attention, `queries` is the interleaved q, k and v, and `key_values` is None. In cross-attention,
    `key_values` is the interleaved k and v. A query without keys gets zeros.
    """
    head_count = queries.shape[-1] // settings.head_size // (3 if key_values is None else 1)
    return _compute_attention(settings, _Operands(queries, key_values, bias, ranges, row_keys, jnp.arange(head_count)))


def _compute_ranges(mask: Array) -> Array:
    index = jnp.arange(mask.shape[-1])
    starts = jnp.where(mask, index, mask.shape[-1]).min(axis=-1)
    stops = jnp.where(mask, index + 1, 0).max(axis=-1)
    return jnp.stack([starts, stops], axis=1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _compute_attention(settings: AttentionSettings, operands: _Operands) -> Array:
    return _run_forward(settings, operands)[0]


def _run_forward(settings: AttentionSettings, operands: _Operands) -> tuple[Array, tuple[_Operands, Array, Array]]:
    operand_specs, token_spec, head_spec = _get_specs(settings.target)
    launch = functools.partial(_launch_forward, settings)
    output, log_normalizers = settings.target.map_shards(launch, (operand_specs,), (token_spec, head_spec))(operands)
    return output, (operands, output, log_normalizers)


def _run_backward(
    settings: AttentionSettings, residuals: tuple[_Operands, Array, Array], cotangent: Array
) -> tuple[_Operands]:
    operand_specs, token_spec, head_spec = _get_specs(settings.target)
    launch = settings.target.map_shards(
        functools.partial(_launch_backward, settings),
        (operand_specs, token_spec, head_spec, token_spec),
        (token_spec, token_spec, head_spec),
    )
    query_gradient, key_value_gradient, bucket_gradient = launch(*residuals, cotangent)
    bias_gradient = None
    if bias := residuals[0].bias:
        bias_gradient = BucketedBias(bucket_gradient.sum(axis=(0, 2)).T[: len(bias.table)], None)  # type: ignore[arg-type]
    return (_Operands(query_gradient, key_value_gradient, bias_gradient, None, None, None),)


_compute_attention.defvjp(_run_forward, _run_backward)


def _get_specs(target: KernelTarget) -> tuple[_Operands, PartitionSpec, PartitionSpec]:
    """Returns the shardings of the operands, of a [B, T, H * ...] array and of a [B, H, ...] array."""
    token_spec = PartitionSpec(target.row_axes, None, target.head_axis)
    operand_specs = _Operands(
        queries=token_spec,
        key_values=token_spec,
        bias=PartitionSpec(),
        ranges=target.row_spec,
        row_keys=target.row_spec,
        head_indices=PartitionSpec(target.head_axis),
    )
    return operand_specs, token_spec, PartitionSpec(target.row_axes, target.head_axis)


def _prepare_launch(settings: AttentionSettings, operands: _Operands) -> tuple[list[Array], list[int], dict[str, Any]]:
    """Returns the leading arrays, the sizes and the constants that both kernels take."""
    is_self = operands.key_values is None
    key_values = operands.queries if is_self else operands.key_values
    bias_by_position = operands.row_keys  # A placeholder that the kernel does not read.
    if operands.bias:
        bias_by_position = operands.bias.table.T[operands.head_indices][:, operands.bias.buckets]
    query_length = operands.queries.shape[1]
    sizes = [query_length, key_values.shape[1], len(operands.head_indices), query_length + _BIAS_MARGIN]
    constants = {
        "HEAD_SIZE": settings.head_size,
        "IS_SELF": is_self,
        "HAS_BIAS": operands.bias is not None,
        "SCORE_SCALE": settings.score_scale,
        **make_dropout_constants(settings.dropout_rate),
    }
    return [operands.queries, key_values, bias_by_position], sizes, constants


def _launch_forward(settings: AttentionSettings, operands: _Operands) -> tuple[Array, Array]:
    from radt5_jax.kernels.fused.attention_triton import compute_attention_forward

    arrays, sizes, constants = _prepare_launch(settings, operands)
    row_count, query_length, _ = operands.queries.shape
    head_count = len(operands.head_indices)
    block_size, warp_count = FORWARD_TILING
    output, log_normalizers = launch_kernel(
        compute_attention_forward,
        [*arrays, operands.ranges.key_ranges, operands.row_keys, operands.head_indices, *sizes],
        [
            jax.ShapeDtypeStruct((row_count, query_length, head_count * settings.head_size), operands.queries.dtype),
            jax.ShapeDtypeStruct((row_count, head_count, query_length), jnp.float32),
        ],
        grid=(math.ceil(query_length / block_size), head_count, row_count),
        warp_count=warp_count,
        target=settings.target,
        constants=constants | {"BLOCK": block_size},
    )
    return output, log_normalizers


def _launch_backward(
    settings: AttentionSettings, operands: _Operands, output: Array, log_normalizers: Array, cotangent: Array
) -> tuple[Array, Array | None, Array]:
    from radt5_jax.kernels.fused.attention_triton import compute_attention_backward

    arrays, sizes, constants = _prepare_launch(settings, operands)
    row_count, head_count, query_length = log_normalizers.shape
    products = (output.astype(jnp.float32) * cotangent).reshape(row_count, query_length, head_count, -1)
    block_size, warp_count = BACKWARD_TILING
    query_block_count = math.ceil(query_length / block_size)
    key_block_count = math.ceil(arrays[1].shape[1] / block_size)
    padded_bucket_count = 1 << (len(operands.bias.table) - 1).bit_length() if operands.bias else 1
    is_self = operands.key_values is None
    query_gradient, key_value_gradient, bucket_gradient = launch_kernel(
        compute_attention_backward,
        [
            *arrays,
            operands.bias.buckets if operands.bias else operands.head_indices,
            *operands.ranges,
            operands.row_keys,
            operands.head_indices,
            log_normalizers,
            products.sum(axis=-1).swapaxes(1, 2),
            cotangent,
            *sizes,
        ],
        [
            jax.ShapeDtypeStruct(operands.queries.shape, output.dtype),
            jax.ShapeDtypeStruct((1,) if is_self else operands.key_values.shape, output.dtype),
            jax.ShapeDtypeStruct((row_count, head_count, query_block_count, padded_bucket_count), jnp.float32),
        ],
        grid=(query_block_count + key_block_count, head_count, row_count),
        warp_count=warp_count,
        target=settings.target,
        constants=constants | {"BLOCK": block_size, "PADDED_BUCKET_COUNT": padded_bucket_count},
    )
    return query_gradient, None if is_self else key_value_gradient, bucket_gradient
