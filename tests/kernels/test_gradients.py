"""The hand-written gradients against JAX's differentiation of the plain expressions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from radt5_jax.kernels.dropout import apply_dropout, apply_relu_dropout
from radt5_jax.kernels.linear import multiply_transposed

ROW_KEYS = np.array([7, 4_000_000_000], np.uint32)


def sample_array(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@pytest.mark.parametrize("rate", [0.0, 0.3])
def test_relu_dropout_has_the_gradient_of_its_parts(rate):
    x = sample_array(2, 5, 7)
    actual, actual_vjp = jax.vjp(lambda x: apply_relu_dropout(x, ROW_KEYS, rate), x)
    expected, expected_vjp = jax.vjp(lambda x: apply_dropout(jax.nn.relu(x), ROW_KEYS, rate), x)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(actual_vjp(np.cos(x)), expected_vjp(np.cos(x)))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 5e-2)])
def test_the_transposed_product_has_float32_outputs_and_kernel_gradients(dtype, tolerance):
    x = sample_array(5, 8)
    kernel = sample_array(11, 8)
    actual, actual_vjp = jax.vjp(multiply_transposed, jnp.asarray(x, dtype), kernel)
    expected, expected_vjp = jax.vjp(lambda x, kernel: jnp.matmul(x, kernel.T), x, kernel)
    cotangent = sample_array(5, 11)
    actual_arrays = (actual, *actual_vjp(cotangent))
    assert [array.dtype for array in actual_arrays] == ["float32", dtype, "float32"]
    for actual_array, expected_array in zip(actual_arrays, (expected, *expected_vjp(cotangent)), strict=True):
        np.testing.assert_allclose(np.float32(actual_array), expected_array, atol=tolerance, rtol=tolerance)
