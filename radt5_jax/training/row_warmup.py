"""A short, fast training of the embedding rows of new words.

T5's embedding has entries of 10 to 25 in magnitude, which Adam at a fine-tuning rate hardly changes. Without this
warm-up, a new word would keep its initial row, and the layers would have to adapt to it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import optax
from jax import Array

from radt5_jax.tokenization.adaptation import VOCABULARY_TABLES

MAX_WARMUP_STEPS = 100
_RELATIVE_LEARNING_RATE = 0.04  # A fraction of the root mean square of the table.


@dataclass(frozen=True)
class RowWarmup:
    """Extra Adam updates of `rows` in the vocabulary tables. Their rate decays to 0 over `step_count` steps."""

    rows: range
    step_count: int

    def wrap_optimizer(self, optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
        """Returns `optimizer` with the extra updates. They do not depend on its learning rate or weight decay."""
        rows = slice(self.rows.start, self.rows.stop)
        row_optimizer = optax.adam(optax.linear_schedule(_RELATIVE_LEARNING_RATE, 0.0, self.step_count))

        def select_rows(params: Mapping[str, Array]) -> dict[str, Array]:
            return {name: params[name][rows] for name in VOCABULARY_TABLES if name in params}

        def initialize_state(params: Any) -> optax.OptState:
            return optimizer.init(params), row_optimizer.init(select_rows(params))

        def compute_updates(gradients: Any, state: Any, params: Any = None) -> tuple[Any, optax.OptState]:
            updates: Any
            row_updates: Any
            updates, optimizer_state = optimizer.update(gradients, state[0], params)
            row_updates, row_state = row_optimizer.update(select_rows(gradients), state[1])
            for name, row_update in row_updates.items():
                table_rms = jnp.sqrt(jnp.mean(jnp.square(params[name])))
                updates[name] = updates[name].at[rows].add(table_rms * row_update)
            return updates, (optimizer_state, row_state)

        return optax.GradientTransformation(initialize_state, compute_updates)
