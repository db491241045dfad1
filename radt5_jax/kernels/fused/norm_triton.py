"""Triton device code for dropout, a residual connection and RMS normalization, in one pass over a block of tokens."""

import triton
import triton.language as tl

from radt5_jax.kernels.fused.dropout_triton import compute_keep_mask


@triton.jit
def _locate_block(
    token_count: int, WIDTH: tl.constexpr, PADDED_WIDTH: tl.constexpr, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Returns this program's token and column indices, their flat offsets, and which of those are in bounds."""
    token = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    column = tl.arange(0, PADDED_WIDTH)[None, :]
    return token, column, token.to(tl.int64) * WIDTH + column, (token < token_count) & (column < WIDTH)


@triton.jit
def _apply_dropout(
    values: tl.tensor,
    row_keys: tl.tensor,
    token: tl.tensor,
    column: tl.tensor,
    token_count: int,
    row_length: int,
    WIDTH: tl.constexpr,
    THRESHOLD: tl.constexpr,
    KEEP_SCALE: tl.constexpr,
) -> tl.tensor:
    if THRESHOLD > 0:
        row_key = tl.load(row_keys + token // row_length, token < token_count, 0)
        is_kept = compute_keep_mask(row_key, token % row_length * WIDTH + column, THRESHOLD)
        values = tl.where(is_kept, values * KEEP_SCALE, 0.0)
    return values


@triton.jit
def compute_norm_forward(
    residual: tl.tensor,
    update: tl.tensor,
    scale: tl.tensor,
    row_keys: tl.tensor,
    token_count: int,
    row_length: int,
    new_residual: tl.tensor,
    normalized: tl.tensor,
    WIDTH: tl.constexpr,
    PADDED_WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    EPSILON: tl.constexpr,
    HAS_UPDATE: tl.constexpr,
    THRESHOLD: tl.constexpr,
    KEEP_SCALE: tl.constexpr,
) -> None:
    """Writes `residual` plus the dropout of `update`, if there is one, and the RMS normalization of that sum."""
    token, column, offsets, is_valid = _locate_block(token_count, WIDTH, PADDED_WIDTH, BLOCK)
    x = tl.load(residual + offsets, is_valid, 0.0)
    if HAS_UPDATE:
        values = tl.load(update + offsets, is_valid, 0.0).to(tl.float32)
        x += _apply_dropout(values, row_keys, token, column, token_count, row_length, WIDTH, THRESHOLD, KEEP_SCALE)
        tl.store(new_residual + offsets, x, is_valid)
    inverse_rms = tl.rsqrt(tl.sum(x * x, 1)[:, None] / WIDTH + EPSILON)
    result = x * inverse_rms * tl.load(scale + column, column < WIDTH, 0.0)
    tl.store(normalized + offsets, result.to(normalized.dtype.element_ty), is_valid)


@triton.jit
def compute_norm_backward(
    new_residual: tl.tensor,
    scale: tl.tensor,
    row_keys: tl.tensor,
    residual_cotangent: tl.tensor,
    normalized_cotangent: tl.tensor,
    token_count: int,
    row_length: int,
    residual_gradient: tl.tensor,
    update_gradient: tl.tensor,
    scale_gradient: tl.tensor,
    WIDTH: tl.constexpr,
    PADDED_WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    EPSILON: tl.constexpr,
    HAS_UPDATE: tl.constexpr,
    THRESHOLD: tl.constexpr,
    KEEP_SCALE: tl.constexpr,
) -> None:
    """Writes the gradients of the residual and the update, and this block's partial sum of the scale's gradient."""
    token, column, offsets, is_valid = _locate_block(token_count, WIDTH, PADDED_WIDTH, BLOCK)
    x = tl.load(new_residual + offsets, is_valid, 0.0)
    cotangent = tl.load(normalized_cotangent + offsets, is_valid, 0.0).to(tl.float32)
    gradient = tl.load(residual_cotangent + offsets, is_valid, 0.0)
    inverse_rms = tl.rsqrt(tl.sum(x * x, 1)[:, None] / WIDTH + EPSILON)
    unit = x * inverse_rms
    unit_gradient = cotangent * tl.load(scale + column, column < WIDTH, 0.0)
    gradient += inverse_rms * (unit_gradient - unit * tl.sum(unit_gradient * unit, 1)[:, None] / WIDTH)
    tl.store(residual_gradient + offsets, gradient, is_valid)
    tl.store(scale_gradient + tl.program_id(0) * WIDTH + column, tl.sum(cotangent * unit, 0)[None, :], column < WIDTH)
    if HAS_UPDATE:
        values = _apply_dropout(
            gradient, row_keys, token, column, token_count, row_length, WIDTH, THRESHOLD, KEEP_SCALE
        )
        tl.store(update_gradient + offsets, values.to(update_gradient.dtype.element_ty), is_valid)
