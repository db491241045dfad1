import jax.numpy as jnp
import numpy as np
import optax
import pytest

from radt5_jax.training.row_warmup import RowWarmup


@pytest.mark.parametrize("names", [("embedding",), ("embedding", "head"), ()], ids=["tied", "untied", "frozen"])
def test_only_new_rows_get_extra_updates_until_the_warmup_ends(names):
    params = {name: jnp.full((6, 2), 25.0) for name in (*names, "kernel")}
    gradients = {name: jnp.ones((6, 2)) for name in params}
    optimizer = RowWarmup(range(2, 4), step_count=2).wrap_optimizer(optax.sgd(0.01))
    state = optimizer.init(params)
    for extra_update in (1.0, 0.5, 0.0, 0.0):
        updates, state = optimizer.update(gradients, state, params)
        for name in params:
            expected = np.full((6, 2), -0.01)
            expected[2:4] -= extra_update if name in names else 0
            np.testing.assert_allclose(updates[name], expected, rtol=1e-4)
