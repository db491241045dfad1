"""Reads the params of a run's stages, and stores the weights that its LoRA stages freeze.

The checkpoints of a LoRA stage hold only what it trains. Its frozen weights are the params of its closest ancestor that
trains. If it has none they are the initial model's, of which the run stores one copy, so that it does not depend on a
model that may move or change.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

from etils import epath

from radt5_jax.artifacts.formats import CHECKPOINTS_DIRECTORY, FROZEN_WEIGHTS_DIRECTORY, RESULT_FILE
from radt5_jax.artifacts.runs import Run
from radt5_jax.config.schema import Recipe
from radt5_jax.distributed import multihost
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.errors import UserError
from radt5_jax.models.families import FAMILIES, ModelConfig, create_abstract_params
from radt5_jax.models.lora import create_abstract_factors, initialize_factors, list_frozen_names, merge_factors
from radt5_jax.models.params import Params

if TYPE_CHECKING:
    from radt5_jax.training.checkpoints import CheckpointStore


def read_model_config(run: Run) -> ModelConfig:
    """Returns the config of the model that `run` trains."""
    return FAMILIES[run.manifest.get("model_type", "t5")].config_class(**run.manifest["model_config"])


def list_training_stages(recipe: Recipe, stage_name: str) -> list[str]:
    """Returns the stages that train, among `stage_name` and its `init` ancestors, in training order."""
    lineage = [stage_name]
    while parent := recipe.stages[lineage[0]].init:
        lineage.insert(0, parent)
    return [name for name in lineage if recipe.stages[name].is_training_stage]


def select_stage_step(run: Run, stage_name: str) -> int:
    """Returns the stage's selected step, or its latest if it is unfinished. Raises UserError if it has none."""
    if result := run.read(stage_name, RESULT_FILE):
        return result["step"]
    steps = _open_store(run.path / stage_name / CHECKPOINTS_DIRECTORY).list_steps()
    if not steps:
        raise UserError(f"{run.path / stage_name} has no checkpoint yet")
    return max(steps)


def restore_stage_params(run: Run, stage_name: str, step: int, partitioner: Partitioner) -> Params:
    """Returns the params of the training stage `stage_name` at `step`, with its adapter merged if it has one."""
    params = restore_unmerged_params(run, stage_name, step, partitioner)
    return merge_factors(params, run.recipe.stages[stage_name].lora)


def restore_unmerged_params(run: Run, stage_name: str, step: int, partitioner: Partitioner) -> Params:
    """Returns the params in the stage's checkpoint of `step`, and those that the stage froze."""
    lora = run.recipe.stages[stage_name].lora
    abstract_params = create_abstract_params(read_model_config(run), partitioner)
    frozen_names = set(list_frozen_names(abstract_params, lora))
    abstract_trained = {name: param for name, param in abstract_params.items() if name not in frozen_names}
    abstract_trained |= create_abstract_factors(abstract_params, lora)
    trained_params = _open_store(run.path / stage_name / CHECKPOINTS_DIRECTORY).restore_params(step, abstract_trained)
    if not frozen_names:
        return trained_params
    return _restore_frozen_params(run, stage_name, partitioner) | trained_params


def prepare_training_params(
    run: Run, stage_name: str, partitioner: Partitioner, load_initial_params: Callable[[], Params]
) -> Params:
    """Returns `load_initial_params()`, with new factors if the stage uses LoRA. It requires the run's lock.

    The first LoRA stage that freezes the initial model stores its params. Later calls read that copy instead.
    """
    recipe = run.recipe
    lora = recipe.stages[stage_name].lora
    if not _is_freezing_initial_model(recipe, stage_name):
        params = load_initial_params()
    elif any(_is_freezing_initial_model(recipe, name) and run.has_stage_progress(name) for name in recipe.stages):
        params = _restore_frozen_params(run, stage_name, partitioner)
    else:
        params = load_initial_params()
        _save_frozen_params(run.path / FROZEN_WEIGHTS_DIRECTORY, params)
    return params | initialize_factors(create_abstract_params(read_model_config(run), partitioner), lora, recipe.seed)


def _is_freezing_initial_model(recipe: Recipe, stage_name: str) -> bool:
    return recipe.stages[stage_name].lora.rank > 0 and list_training_stages(recipe, stage_name) == [stage_name]


def _restore_frozen_params(run: Run, stage_name: str, partitioner: Partitioner) -> Params:
    if ancestors := list_training_stages(run.recipe, stage_name)[:-1]:
        return restore_stage_params(run, ancestors[-1], select_stage_step(run, ancestors[-1]), partitioner)
    abstract_params = create_abstract_params(read_model_config(run), partitioner)
    return _open_store(run.path / FROZEN_WEIGHTS_DIRECTORY).restore_params(0, abstract_params)


def _save_frozen_params(directory: epath.Path, params: Params) -> None:
    """Replaces any earlier copy, since a start that ended before its first checkpoint may have had another model."""
    with multihost.synchronize_processes():
        if multihost.is_primary_process():
            directory.rmtree(missing_ok=True)
    with multihost.synchronize_processes():
        store = _open_store(directory)
    try:
        store.save_params(0, params)
    except FloatingPointError:
        raise UserError("the initial model has weights that are not finite") from None


def _open_store(directory: epath.Path) -> "CheckpointStore":
    from radt5_jax.training.checkpoints import CheckpointStore  # Orbax takes seconds to import.

    return CheckpointStore(directory)
