"""Products with weight matrices, and the dtypes in which they run."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from radt5_jax.kernels.quantization import QuantizedKernel, multiply_quantized


def is_weight_matrix(name: str, param: Any) -> bool:
    """Returns whether `param` is a kernel or an embedding, as opposed to a norm scale, a bias or a bias table."""
    return param.ndim > 1 and "bias" not in name


def get_accumulation_dtype(x: Array) -> jnp.dtype:
    """Returns float32, or float64 if `x` is float64, as it is in gradient checks."""
    return jnp.promote_types(x.dtype, jnp.float32)


def get_precision(x: Array) -> str | None:
    """Returns the `precision` at which a product with `x` is computed in the dtype of `x`.

    By default, a TPU rounds float32 operands to bfloat16, and an A100 or H100 rounds them to TF32.
    """
    return None if x.dtype == jnp.bfloat16 else "highest"


def compute_einsum(subscripts: str, x: Array, y: Array, output_dtype: DTypeLike | None = None) -> Array:
    """Returns `jnp.einsum` of `x` and `y` at `get_precision(x)`, accumulated in `output_dtype` if that is given."""
    return jnp.einsum(subscripts, x, y, precision=get_precision(x), preferred_element_type=output_dtype)


def multiply(x: Array, kernel: Array | QuantizedKernel, output_dtype: DTypeLike) -> Array:
    """Returns x[N, D] @ kernel[D, F] in `output_dtype`, multiplied in the dtype of `x` unless `kernel` is quantized."""
    if isinstance(kernel, QuantizedKernel):
        return multiply_quantized(x, kernel).astype(output_dtype)
    return jnp.matmul(x, kernel.astype(x.dtype), precision=get_precision(x), preferred_element_type=output_dtype)


@jax.custom_vjp
def multiply_transposed(x: Array, kernel: Array) -> Array:
    """Returns x[N, D] times the transpose of kernel[V, D], multiplied in the dtype of `x` and accumulated in float32.

    The gradient's products use the dtype of `x` too. Differentiation would run them in float32, at half the speed.
    """
    return compute_einsum("nd,vd->nv", x, kernel.astype(x.dtype), get_accumulation_dtype(x))


def _run_multiply_forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    return multiply_transposed(x, kernel), (x, kernel)


def _run_multiply_backward(inputs: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    x, kernel = inputs
    cotangent = cotangent.astype(x.dtype)
    kernel_gradient = compute_einsum("nv,nd->vd", cotangent, x, get_accumulation_dtype(x))
    x_gradient = jnp.matmul(cotangent, kernel.astype(x.dtype), precision=get_precision(x))
    return x_gradient, kernel_gradient.astype(kernel.dtype)


multiply_transposed.defvjp(_run_multiply_forward, _run_multiply_backward)
