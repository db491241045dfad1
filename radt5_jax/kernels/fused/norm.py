"""Fused dropout, residual connection and RMS normalization, and their gradient. Shapes: B rows, T tokens, D width."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import PartitionSpec

from radt5_jax.kernels.fused.launch import KernelTarget, launch_kernel, make_dropout_constants

# The elements that one program holds in registers, and its warp count.
TILING = (8192, 8)


@dataclass(frozen=True)
class NormSettings:
    """The static arguments of one normalization call."""

    target: KernelTarget
    epsilon: float
    dropout_rate: float
    dtype: str  # Of the update and of the normalized output.


def compute_fused_norm(
    settings: NormSettings, residual: Array, update: Array | None, scale: Array, row_keys: Array
) -> tuple[Array, Array]:
    """Returns `residual` (float32[B, T, D]) plus the dropout of `update`, and that sum normalized and times `scale`.

    Without an `update` it returns `residual` itself. Use that result, so that both gradients are added in one pass.
    """
    return _compute_norm(settings, update is not None, residual, update, scale, row_keys)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _compute_norm(
    settings: NormSettings, has_update: bool, residual: Array, update: Array | None, scale: Array, row_keys: Array
) -> tuple[Array, Array]:
    return _run_forward(settings, has_update, residual, update, scale, row_keys)[0]


def _run_forward(
    settings: NormSettings, has_update: bool, residual: Array, update: Array | None, scale: Array, row_keys: Array
) -> tuple[tuple[Array, Array], tuple[Array, Array, Array]]:
    from radt5_jax.kernels.fused.norm_triton import compute_norm_forward

    def launch(*arrays: Array) -> tuple[Array, Array]:
        shape = arrays[0].shape
        output_shapes = [
            jax.ShapeDtypeStruct(shape if has_update else (1,), jnp.float32),
            jax.ShapeDtypeStruct(shape, settings.dtype),
        ]
        new_residual, normalized = _launch(compute_norm_forward, settings, has_update, arrays, output_shapes)
        return new_residual, normalized

    rows = settings.target.row_spec
    sharded_launch = settings.target.map_shards(launch, (rows, rows, PartitionSpec(), rows), (rows, rows))
    new_residual, normalized = sharded_launch(residual, update if has_update else residual, scale, row_keys)
    if has_update:
        residual = new_residual
    return (residual, normalized), (residual, scale, row_keys)


def _run_backward(
    settings: NormSettings, has_update: bool, saved: tuple[Array, Array, Array], cotangents: tuple[Array, Array]
) -> tuple[Array, Array | None, Array, None]:
    from radt5_jax.kernels.fused.norm_triton import compute_norm_backward

    def launch(*arrays: Array) -> tuple[Array, ...]:
        shape = arrays[0].shape
        output_shapes = [
            jax.ShapeDtypeStruct(shape, jnp.float32),
            jax.ShapeDtypeStruct(shape if has_update else (1,), settings.dtype),
            jax.ShapeDtypeStruct((_count_blocks(shape), shape[-1]), jnp.float32),
        ]
        return tuple(_launch(compute_norm_backward, settings, has_update, arrays, output_shapes))

    rows = settings.target.row_spec
    sharded_launch = settings.target.map_shards(launch, (rows, PartitionSpec(), rows, rows, rows), (rows, rows, rows))
    residual_gradient, update_gradient, scale_gradients = sharded_launch(*saved, *cotangents)
    return residual_gradient, update_gradient if has_update else None, scale_gradients.sum(axis=0), None


_compute_norm.defvjp(_run_forward, _run_backward)


def _get_block_shape(width: int) -> tuple[int, int]:
    padded_width = 1 << (width - 1).bit_length()
    return max(1, TILING[0] // padded_width), padded_width


def _count_blocks(shape: tuple[int, ...]) -> int:
    row_count, row_length, width = shape
    return math.ceil(row_count * row_length / _get_block_shape(width)[0])


def _launch(
    kernel: Any,
    settings: NormSettings,
    has_update: bool,
    arrays: Sequence[Array],
    output_shapes: Sequence[jax.ShapeDtypeStruct],
) -> Sequence[Array]:
    row_count, row_length, width = arrays[0].shape
    block_size, padded_width = _get_block_shape(width)
    constants = {
        "WIDTH": width,
        "PADDED_WIDTH": padded_width,
        "BLOCK": block_size,
        "EPSILON": settings.epsilon,
        "HAS_UPDATE": has_update,
        **make_dropout_constants(settings.dropout_rate),
    }
    return launch_kernel(
        kernel,
        [*arrays, row_count * row_length, row_length],
        output_shapes,
        grid=(_count_blocks(arrays[0].shape),),
        warp_count=TILING[1],
        target=settings.target,
        constants=constants,
    )
