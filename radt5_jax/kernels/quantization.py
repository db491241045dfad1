"""Matrix products in int8, for prediction: one scale per output column of a kernel, and one per row of its input."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

_MAX_INT8 = 127


class QuantizedKernel(NamedTuple):
    """A kernel[D, F], approximated by `values * scales`."""

    values: Array  # int8[D, F]
    scales: Array  # float32[1, F]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def astype(self, dtype: DTypeLike) -> Array:
        """Returns the approximated kernel in `dtype`."""
        return (self.values * self.scales).astype(dtype)


@jax.jit
def quantize_kernel(kernel: Array) -> QuantizedKernel:
    """Returns kernel[D, F] rounded to int8."""
    return QuantizedKernel(*_quantize(kernel, axis=0))


def multiply_quantized(x: Array, kernel: QuantizedKernel) -> Array:
    """Returns float32 x[N, D] @ `kernel`. Each row is quantized alone, so no result depends on the other rows."""
    values, scales = _quantize(x, axis=1)
    return jnp.matmul(values, kernel.values, preferred_element_type=jnp.int32) * scales * kernel.scales


def _quantize(x: Array, axis: int) -> tuple[Array, Array]:
    """Returns int8 values, and the float32 scale of each slice of `x` along `axis`."""
    x = x.astype(jnp.float32)
    max_magnitudes = jnp.abs(x).max(axis=axis, keepdims=True)
    scales = jnp.where(max_magnitudes > 0, max_magnitudes / _MAX_INT8, 1)
    return jnp.round(x / scales).astype(jnp.int8), scales
