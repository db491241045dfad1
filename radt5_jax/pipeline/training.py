"""`radt5 train`: runs or resumes the stages of a recipe, in order, once or for each member of its grid."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

from etils import epath

from radt5_jax.artifacts.formats import GRID_MANIFEST, write_manifest
from radt5_jax.artifacts.runs import Grid, Run, open_started_run
from radt5_jax.batching.cost_model import CostModel
from radt5_jax.config.loading import load_grid
from radt5_jax.config.runtime import Runtime
from radt5_jax.config.schema import Recipe
from radt5_jax.console import console, log_info
from radt5_jax.distributed import devices, multihost
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.inference.loading import validate_checkpoint
from radt5_jax.models.context import ForwardContext
from radt5_jax.models.families import create_abstract_params
from radt5_jax.objectives.kernel_selection import select_training_context
from radt5_jax.objectives.training_dtype import select_training_dtype
from radt5_jax.stages.evaluator import StageEvaluator
from radt5_jax.stages.startup.corpus_cache import CorpusCache
from radt5_jax.stages.startup.preparation import PreparedRun, prepare_run
from radt5_jax.stages.startup.run_directory import (
    delete_training_state,
    initialize_run_directory,
    validate_grid_directory,
    validate_run_directory,
)
from radt5_jax.stages.startup.vocabulary import format_vocabulary_summary
from radt5_jax.stages.trainer import StageTrainer
from radt5_jax.stages.validation import load_validated_recipe
from radt5_jax.storage import PathLike, get_absolute_path
from radt5_jax.training.lock import acquire_run_lock
from radt5_jax.training.preemption import PreemptionHandler

_OUT_OF_MEMORY_ADVICE = (
    "Increase train.accumulate, mesh.fsdp or mesh.tensor, set train.remat=true, or decrease decode.batch_size; "
    "the run then resumes. A new run can also use train.optimizer=adafactor. --dry-run estimates the memory required."
)


def train(
    recipe: PathLike,
    *,
    out: PathLike,
    data: PathLike | None = None,
    overrides: Sequence[str] = (),
    runtime: Runtime | None = None,
) -> Run | Grid:
    """Trains `recipe`, with `overrides` applied, on the directory `data`. It starts or resumes the run in `out`.

    Returns the Run, or a Grid if the recipe has one; `results()` of either gives each stage's scores.
    Raises UserError if the recipe or the data is invalid, or would change what the run in `out` learns.
    """
    runtime = runtime or Runtime()
    output_directory = get_absolute_path(out)
    cache = CorpusCache(data)
    grid = load_grid(str(recipe), overrides)
    if not grid:
        settings = load_validated_recipe(recipe, overrides, data)
        _initialize_runtime(runtime)
        return _train_run(settings, output_directory, cache, runtime)
    members = {name: load_validated_recipe(recipe, member_overrides, data) for name, member_overrides in grid.items()}
    _initialize_runtime(runtime)
    return _train_grid(members, output_directory, cache, runtime)


def _initialize_runtime(runtime: Runtime) -> None:
    all_devices = devices.initialize_devices(runtime)
    console.quiet = not multihost.is_primary_process()
    log_info(f"platform: {devices.describe_devices(all_devices)}")


def _train_grid(members: Mapping[str, Recipe], directory: epath.Path, cache: CorpusCache, runtime: Runtime) -> Grid:
    """Trains every member and scores it on dev. Only the winner is then scored on test."""
    with multihost.synchronize_processes():
        validate_grid_directory(directory, members)
        for model in {recipe.model for name, recipe in members.items() if not open_started_run(directory / name)}:
            validate_checkpoint(model)  # An invalid model fails before any member trains.
    runs = []
    for number, (name, recipe) in enumerate(members.items(), 1):
        log_info(f"member {number} of {len(members)}: {name}")
        runs.append(_train_run(recipe, directory / name, cache, runtime, is_grid_candidate=True))
        # Written after the first member, so that a rejected recipe does not overwrite the member list.
        if number == 1 and multihost.is_primary_process():
            write_manifest(directory / GRID_MANIFEST, {"members": list(members)})
    grid = Grid(directory, runs)
    for run in grid.winners:
        log_info(f"scoring test: {run.path.name}")
        _train_run(members[run.path.name], run.path, cache, runtime)
    return grid


def _train_run(
    recipe: Recipe, run_directory: epath.Path, cache: CorpusCache, runtime: Runtime, *, is_grid_candidate: bool = False
) -> Run:
    """Runs the pending stages. With `is_grid_candidate`, it scores no test file, and keeps only the selected params."""
    with multihost.synchronize_processes():
        validate_run_directory(run_directory, recipe)
        prepared = prepare_run(recipe, run_directory, cache)
    if summary := prepared.manifest["vocabulary"]:
        log_info(format_vocabulary_summary(summary))
    trainer = _create_trainer(prepared, run_directory, runtime, scores_test=not is_grid_candidate)
    run = trainer.run
    with acquire_run_lock(run_directory), devices.translate_out_of_memory(_OUT_OF_MEMORY_ADVICE):
        initialize_run_directory(run, prepared)
        with multihost.synchronize_processes():
            pending_stages = [name for name in run.recipe.stages if not trainer.evaluator.has_current_result(name)]
        with trainer.preemption.handle_signals():
            for stage_name in pending_stages:
                trainer.run_stage(stage_name)
        with multihost.synchronize_processes():
            if is_grid_candidate and multihost.is_primary_process():
                delete_training_state(run)
    if not pending_stages:
        log_info(f"{run_directory} has already finished")
    return run


def _create_trainer(
    prepared: PreparedRun, run_directory: epath.Path, runtime: Runtime, *, scores_test: bool
) -> StageTrainer:
    """Returns the trainer of `prepared` on the devices of `runtime`. Raises UserError if they do not fit its mesh."""
    recipe = prepared.recipe
    config = prepared.base_model.config
    all_devices = devices.initialize_devices(runtime)
    platform = all_devices[0].platform
    with multihost.synchronize_processes():
        partitioner = Partitioner.from_devices(all_devices, recipe.mesh)
        context = ForwardContext.from_config(recipe.compute, partitioner, platform)
        create_abstract_params(config, partitioner)  # Raises if the mesh does not divide the model.
    training_context = select_training_dtype(recipe.compute.dtype, config, platform, context)
    training_context = select_training_context(
        recipe.compute.attention, config, partitioner, training_context, recipe.train.dropout
    )
    cost_model = prepared.stored_cost_model or CostModel.from_hardware(
        platform, partitioner.batch_shard_count, has_fused_attention=training_context.kernel_target is not None
    )
    run = Run(run_directory, prepared.manifest | {"cost_model": asdict(cost_model)})
    return StageTrainer(
        run=run,
        base_model=prepared.base_model,
        tokenizer=prepared.base_model.load_tokenizer(),
        corpus=prepared.corpus,
        unlabelled_findings=prepared.unlabelled_findings,
        context=context,
        training_context=training_context,
        cost_model=cost_model,
        partitioner=partitioner,
        evaluator=StageEvaluator(run, prepared.corpus, scores_test=scores_test),
        preemption=PreemptionHandler(),
        profile_steps=runtime.profile,
    )
