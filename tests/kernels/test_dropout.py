"""The counter-based dropout masks."""

import jax.numpy as jnp
import numpy as np
import pytest

from radt5_jax.kernels.dropout import apply_dropout, fold_in_keys, make_dropout_mask


def test_masks_have_the_expected_rate_and_no_correlation():
    row_keys = jnp.arange(8, dtype=jnp.uint32)  # Consecutive keys are the worst case for the hash.
    inputs = jnp.ones((8, 128, 512))
    outputs = np.stack([apply_dropout(inputs, fold_in_keys(row_keys, index), rate=0.1) for index in (0, 1)])
    assert np.unique(outputs).tolist() == pytest.approx([0, 1 / 0.9])

    is_dropped = (outputs == 0).astype(float)
    # A Bernoulli(0.1) variable has a standard deviation of 0.3, so the sums below are z-scores.
    standardized = (is_dropped - 0.1) / 0.3 / is_dropped.size**0.5
    assert abs(standardized.sum()) < 4.5
    for axis, shift in [(0, 1), (1, 1), (1, 2), (2, 1), (2, 64), (3, 1), (3, 2), (3, 256)]:
        autocorrelation = (standardized * np.roll(standardized, shift, axis)).sum()
        assert abs(autocorrelation) * (is_dropped.size / 2) ** 0.5 < 4.5
    assert is_dropped.mean(axis=(0, 1, 2)).std() == pytest.approx(0.3 / 2048**0.5, rel=0.15)


def test_masks_equal_those_of_earlier_releases():
    """A resumed run reproduces its losses only if the hash never changes."""
    row_keys = fold_in_keys(jnp.array([7, 2**32 - 1], jnp.uint32), 3)
    assert np.packbits(make_dropout_mask(row_keys, (4, 8), rate=0.5)).tobytes().hex() == "f294e6fe6ff15e52"
