"""Saves a stage's train state as checkpoint items, and restores the latest valid one."""

from dataclasses import asdict
from typing import Any

import jax
from jax import Array

from radt5_jax.console import log_info
from radt5_jax.training.checkpoints import (
    OPTIMIZER_ITEM,
    PARAMS_ITEM,
    CheckpointStore,
    CorruptCheckpointError,
    DevScores,
)
from radt5_jax.training.metrics import TrainProgress
from radt5_jax.training.step import TrainState


def save_train_state(
    checkpoints: CheckpointStore, state: TrainState, progress: TrainProgress, dev_scores: DevScores
) -> None:
    """Starts saving `state`, whose optimizer state may be None, at `progress.step`. Raises as `checkpoints.save`."""
    checkpoints.save(progress.step, _flatten_state(state), asdict(progress), dev_scores)


def restore_train_state(
    checkpoints: CheckpointStore, abstract_state: TrainState, step_count: int
) -> tuple[TrainState, TrainProgress] | None:
    """Returns the latest valid checkpoint, or None if there is none. Quarantines corrupt checkpoints.

    At the last step, `step_count`, the optimizer state is None.
    """
    for step in reversed(checkpoints.list_steps()):
        expected_state = TrainState(abstract_state.params, None) if step == step_count else abstract_state
        try:
            items, metadata = checkpoints.restore(step, _flatten_state(expected_state))
        except CorruptCheckpointError as error:
            checkpoints.quarantine_step(step)
            log_info(f"warning: {error}. Falling back to step {max(checkpoints.list_steps(), default=0)}.")
            continue
        return _unflatten_state(items, expected_state), TrainProgress(**metadata)
    return None


def _flatten_state(state: TrainState) -> dict[str, dict[str, Any]]:
    """Returns the checkpoint items of `state`, with each optimizer array keyed by its path in the pytree."""
    if state.optimizer_state is None:
        return {PARAMS_ITEM: state.params}
    leaves = jax.tree.leaves_with_path(state.optimizer_state)
    optimizer_arrays = {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}
    return {PARAMS_ITEM: state.params, OPTIMIZER_ITEM: optimizer_arrays}


def _unflatten_state(items: dict[str, dict[str, Array]], abstract_state: TrainState) -> TrainState:
    """Inverts `_flatten_state`, taking the pytree structure from `abstract_state`."""
    leaves = [items[OPTIMIZER_ITEM][name] for name in _flatten_state(abstract_state).get(OPTIMIZER_ITEM, ())]
    optimizer_state = jax.tree.unflatten(jax.tree.structure(abstract_state.optimizer_state), leaves)
    return TrainState(items[PARAMS_ITEM], optimizer_state)
