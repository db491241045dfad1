"""The jitted, sharded train step."""

import functools
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from radt5_jax.batching.collate import Batch
from radt5_jax.distributed.sharding import MESH_AXES, Partitioner, get_shardings
from radt5_jax.training.optimizer import OptimizerConfig

# The control flags are the number of a received signal, and whether `train.checkpoint_minutes` have elapsed. Both
# differ between processes, so the step reduces them across devices, and all processes act on the same values.
CONTROL_FLAG_COUNT = 2


class Objective(Protocol):
    """A network and its loss, as a hashable value."""

    @property
    def partitioner(self) -> Partitioner: ...

    @property
    def frozen_names(self) -> frozenset[str]:
        """The names of the parameters that get no gradient and no optimizer state."""

    def create_abstract_params(self) -> Mapping[str, jax.ShapeDtypeStruct]:
        """Returns the shape, dtype and sharding of each parameter, frozen or not."""

    def __call__(self, params: dict[str, Array], batch: Batch) -> Array:
        """Returns the loss of the micro-batch `batch`, summed and not averaged."""


class TrainState(NamedTuple):
    """The arrays that a step updates and a checkpoint stores."""

    params: dict[str, Any]
    optimizer_state: optax.OptState


class StepOutput(NamedTuple):
    """The replicated outputs of a step."""

    loss: Array  # Summed over the batch.
    gradient_norm: Array  # After division by `loss_divisor`, and before clipping.
    control_flags: Array  # The maximum of each flag over all devices.


@dataclass(frozen=True)
class TrainStep:
    """One optimizer update. Equal instances share their executables, even across stages."""

    objective: Objective
    optimizer: OptimizerConfig

    def __call__(
        self,
        state: TrainState,
        batch: Batch,
        learning_rate: float,
        loss_divisor: float,
        control_flags: Array,
        frozen_params: dict[str, Array] | None = None,
    ) -> tuple[TrainState, StepOutput]:
        """Returns the state after a step on `batch`, whose gradients are divided by `loss_divisor`. Donates `state`.

        The arrays of `batch` are [micro_batches, rows, ...], and `control_flags` is int32[devices, CONTROL_FLAG_COUNT].
        `frozen_params` has the objective's `frozen_names`, which `state` lacks.
        """
        scalars = (np.float32(learning_rate), np.float32(loss_divisor))
        with jax.debug_infs(jax.debug_nans.value):  # Not set globally, since decoding masks logits with -inf.
            return self._jitted_step(state, batch, *scalars, control_flags, frozen_params or {})

    @property
    def _jitted_step(self) -> jax.stages.Wrapped:
        # To locate a NaN, JAX reruns the step on the same inputs, which donation would have invalidated.
        return _jit_train_step(self, donate=not jax.debug_nans.value)

    def split_params(self, params: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns those of the objective's `params` that are trained, and those that are frozen."""
        frozen_names = self.objective.frozen_names
        trained_params = {name: param for name, param in params.items() if name not in frozen_names}
        return trained_params, {name: param for name, param in params.items() if name in frozen_names}

    def make_abstract_state(self) -> TrainState:
        """Returns the shapes, dtypes and shardings of the state.

        An optimizer array with the shape of its parameter is sharded like it. The others are replicated.
        """
        params, _ = self.split_params(self.objective.create_abstract_params())
        replicated = self.objective.partitioner.make_sharding()

        def attach_sharding(path: jax.tree_util.KeyPath, leaf: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
            param = params.get(getattr(path[-1], "key", ""))
            sharding = param.sharding if param is not None and param.shape == leaf.shape else replicated
            return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding)

        optimizer_state = jax.eval_shape(self.optimizer.make_transformation(0.0).init, params)
        return TrainState(params, jax.tree.map_with_path(attach_sharding, optimizer_state))

    def initialize_state(self, params: dict[str, Array]) -> TrainState:
        """Returns `params` with a new optimizer state, which is allocated directly in its shards."""
        return TrainState(params, _jit_optimizer_init(self)(params))

    def trace(self, batch: Batch) -> jax.stages.Traced:
        """Returns the step traced for the shapes of `batch`, ready to lower for any platform."""
        partitioner = self.objective.partitioner
        scalar = jax.ShapeDtypeStruct((), jnp.float32)
        control_flags = jax.ShapeDtypeStruct(
            (partitioner.mesh.size, CONTROL_FLAG_COUNT), jnp.int32, sharding=partitioner.make_sharding(MESH_AXES)
        )
        _, frozen_params = self.split_params(self.objective.create_abstract_params())
        return self._jitted_step.trace(self.make_abstract_state(), batch, scalar, scalar, control_flags, frozen_params)

    def compile(self, batches: list[Batch]) -> list[jax.stages.Compiled]:
        """Compiles the step for each of `batches` in parallel, so that no later step blocks on compilation or fails."""
        with ThreadPoolExecutor() as executor:
            futures = [executor.submit(self.trace(batch).lower().compile) for batch in batches]
            return [future.result() for future in futures]


def compute_loss_and_gradients(
    objective: Objective, params: dict[str, Array], batch: Batch, frozen_params: dict[str, Array] | None = None
) -> tuple[Array, dict[str, Array]]:
    """Returns the loss and its gradients with respect to `params`, but not to `frozen_params`.

    Both are summed over the micro-batches of `batch`, so that a token has the same weight in any of them.
    """
    abstract_params = objective.create_abstract_params()
    param_shardings = {name: abstract_params[name].sharding for name in params}

    def compute_loss(params: dict[str, Array], micro_batch: Batch) -> Array:
        return objective(params | (frozen_params or {}), micro_batch)

    def differentiate_micro_batch(micro_batch: Batch) -> tuple[Array, dict[str, Array]]:
        loss, gradients = jax.value_and_grad(compute_loss)(params, micro_batch)
        return loss, jax.lax.with_sharding_constraint(gradients, param_shardings)

    def accumulate_micro_batch(totals: Any, micro_batch: Batch) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, totals, differentiate_micro_batch(micro_batch)), None

    micro_batch_count = len(jax.tree.leaves(batch)[0])
    if micro_batch_count == 1:
        return differentiate_micro_batch(jax.tree.map(lambda array: array[0], batch))
    zeros = (jnp.zeros(()), jax.tree.map(jnp.zeros_like, params))
    totals, _ = jax.lax.scan(accumulate_micro_batch, zeros, batch)
    return totals


@functools.cache
def _jit_train_step(step: TrainStep, *, donate: bool) -> jax.stages.Wrapped:
    def train_step(
        state: TrainState,
        batch: Batch,
        learning_rate: Array,
        loss_divisor: Array,
        control_flags: Array,
        frozen_params: dict[str, Array],
    ) -> tuple[TrainState, StepOutput]:
        loss, gradients = compute_loss_and_gradients(step.objective, state.params, batch, frozen_params)
        gradients = jax.tree.map(lambda gradient: gradient * (1 / loss_divisor), gradients)
        transformation = step.optimizer.make_transformation(learning_rate)
        updates, optimizer_state = transformation.update(gradients, state.optimizer_state, state.params)
        output = StepOutput(loss, optax.tree.norm(gradients), control_flags.max(axis=0))
        return TrainState(optax.apply_updates(state.params, updates), optimizer_state), output

    partitioner = step.objective.partitioner
    state_shardings = get_shardings(step.make_abstract_state())
    _, frozen_shardings = step.split_params(get_shardings(dict(step.objective.create_abstract_params())))
    replicated = partitioner.make_sharding()
    per_device = partitioner.make_sharding(MESH_AXES)
    return jax.jit(
        train_step,
        in_shardings=(
            state_shardings,
            partitioner.batch_sharding,
            replicated,
            replicated,
            per_device,
            frozen_shardings,
        ),
        out_shardings=(state_shardings, replicated),
        donate_argnums=0 if donate else (),
        compiler_options=partitioner.compiler_options,
    )


@functools.cache
def _jit_optimizer_init(step: TrainStep) -> jax.stages.Wrapped:
    shardings = get_shardings(step.make_abstract_state().optimizer_state)
    return jax.jit(step.optimizer.make_transformation(0.0).init, out_shardings=shardings)
