"""Counter-based dropout.

Each mask bit is a hash of the row's key and the element's flat index within the row, so a mask does not depend on the
mesh or on the micro-batch that the row is in.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

GOLDEN_RATIO = np.uint32(0x9E3779B9)  # 2**32 / phi. Multiples of it spread consecutive integers over all 32 bits.


def hash_uint32(bits: Array) -> Array:
    """Returns a multiply-xorshift hash of uint32 `bits`, in which every input bit affects the high output bits."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x7FEB352D)
    return (bits ^ (bits >> 15)) * np.uint32(0x846CA68B)


def fold_in_keys(row_keys: Array, index: int) -> Array:
    """Returns new keys, uint32[B], derived from `row_keys` and the static integer `index`."""
    increment = np.uint32((index + 1) * int(GOLDEN_RATIO) % 2**32)
    return hash_uint32(row_keys + increment)


def make_dropout_mask(row_keys: Array, row_shape: tuple[int, ...], rate: float) -> Array:
    """Returns bool[B, *row_shape] for `row_keys`, uint32[B]. Each element is False with probability `rate`."""
    flat_indices = jnp.arange(math.prod(row_shape), dtype=jnp.uint32).reshape(row_shape)
    counters = flat_indices * GOLDEN_RATIO
    bits = hash_uint32(counters ^ row_keys.reshape(-1, *[1] * len(row_shape)))
    return bits >= np.uint32(rate * 2**32)


def apply_dropout(x: Array, row_keys: Array | None, rate: float) -> Array:
    """Zeroes a fraction `rate` of x[B, ...] and rescales the rest. Returns `x` if `row_keys` is None or `rate` is 0."""
    if row_keys is None or not rate:
        return x
    keep_mask = make_dropout_mask(row_keys, x.shape[1:], rate)
    return jnp.where(keep_mask, x * (1 / (1 - rate)), 0)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def apply_relu_dropout(x: Array, row_keys: Array | None, rate: float) -> Array:
    """Returns the dropout of `relu(x)`. Its gradient needs only that result, so neither `x` nor the mask is stored."""
    return apply_dropout(jax.nn.relu(x), row_keys, rate)


def _run_relu_dropout_forward(x: Array, row_keys: Array | None, rate: float) -> tuple[Array, Array]:
    output = apply_relu_dropout(x, row_keys, rate)
    return output, output


def _run_relu_dropout_backward(rate: float, output: Array, cotangent: Array) -> tuple[Array, None]:
    return jnp.where(output > 0, cotangent * (1 / (1 - rate)), 0), None


apply_relu_dropout.defvjp(_run_relu_dropout_forward, _run_relu_dropout_backward)
