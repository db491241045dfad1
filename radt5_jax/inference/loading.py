"""Resolves a MODEL argument: a hub model, a Hugging Face directory, a stage of a run, a run or a grid."""

import functools
from typing import Any

from radt5_jax.artifacts.formats import (
    EXPORT_MANIFEST,
    RESULT_FILE,
    TOKENIZER_FILE,
    DirectoryKind,
    detect_directory_kind,
    read_manifest,
)
from radt5_jax.artifacts.runs import Run, open_runs, select_best_run_and_stage
from radt5_jax.config.schema import PredictConfig, Recipe, validate_config
from radt5_jax.data.features import AnyTokenizer
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.errors import UserError
from radt5_jax.inference.model_files import VOCABULARY_FILES, ModelFiles, has_model_config, is_hub_name
from radt5_jax.inference.source import ModelSource, UnmergedModel, attach_task_heads
from radt5_jax.inference.stage_params import (
    list_training_stages,
    read_model_config,
    restore_stage_params,
    restore_unmerged_params,
    select_stage_step,
)
from radt5_jax.inference.vocabulary import apply_run_vocabulary
from radt5_jax.models.families import create_abstract_params, get_family
from radt5_jax.models.params import Params
from radt5_jax.models.tensors import load_sharded_params
from radt5_jax.storage import get_absolute_path


def open_model(
    model: str, task: str = "summarize", *, require_weights: bool = True, revision: str | None = None
) -> ModelSource:
    """Returns the source that `model` names. A run or a grid resolves to its best stage for `task`.

    `revision` is a branch, tag or commit of a hub model, as in NAME@REVISION. If `require_weights` is false, only the
    config and the tokenizer are downloaded. Raises UserError if `model` does not exist or is not a supported model.
    """
    if revision is not None:
        if "@" in model or not is_hub_name(model):
            raise UserError(f"revision={revision!r} requires a hub name without a revision, got {model}")
        model = f"{model}@{revision}"
    return _open_run_or_stage(model, task) or _open_files(ModelFiles.from_name(model), require_weights)


def validate_checkpoint(model: str) -> None:
    """Raises UserError if the config, the weights or the tokenizer of `model` would fail to load.

    It allocates no device memory, and downloads only the headers of a hub model's safetensors files.
    """
    source = _open_run_or_stage(model, "summarize")
    if not source:
        files = ModelFiles.from_name(model)
        files.match_tensors(allow_headers_only=True)
        source = _open_files(files, require_weights=False)
    source.load_tokenizer()


def _open_run_or_stage(model: str, task: str) -> ModelSource | None:
    """Returns None unless `model` is a run, a grid or a stage."""
    path = get_absolute_path(model)
    if detect_directory_kind(path) in (DirectoryKind.RUN, DirectoryKind.GRID):
        run, stage_name = select_best_run_and_stage(open_runs(path), task)
        return open_stage(run, stage_name)
    # A subdirectory of a run is a stage, unless a model was exported into it.
    if detect_directory_kind(path.parent) is DirectoryKind.RUN and not has_model_config(path):
        run = Run.open(path.parent)
        if path.name not in run.recipe.stages:
            raise UserError(f"{path.parent} has no stage {path.name!r}; it has {', '.join(run.recipe.stages)}")
        return open_stage(run, path.name)
    return None


def open_recipe_model(recipe: Recipe, model: str | None = None, *, require_weights: bool = True) -> ModelSource:
    """Returns the initial model of `recipe`, with a head for each of its tasks. `model` replaces `recipe.model`."""
    source = open_model(model or recipe.model, require_weights=require_weights)
    tasks = [recipe.all_tasks[name] for name in recipe.used_tasks]
    return attach_task_heads(source, tasks, recipe.seed)


def open_stage(run: Run, stage_name: str) -> ModelSource:
    """Returns the selected checkpoint of the stage `stage_name`, or its latest checkpoint if it is unfinished.

    A stage that only evaluates has the params of its closest ancestor that trains, or else the initial params.
    Raises UserError if the stage that provides the params has no checkpoint.
    """
    recipe = run.recipe
    config = read_model_config(run)
    training_stages = list_training_stages(recipe, stage_name)
    display_name = str(run.path / stage_name)
    unmerged = None
    if training_stages:
        step = select_stage_step(run, training_stages[-1])
        is_finished = run.read(training_stages[-1], RESULT_FILE)
        display_name += f" (step {step})" if is_finished else f" (step {step}, unfinished)"
        if (lora := recipe.stages[training_stages[-1]].lora).rank:
            unmerged = UnmergedModel(lora, functools.partial(restore_unmerged_params, run, training_stages[-1], step))

    def load_params(partitioner: Partitioner) -> Params:
        if not training_stages:
            initial_model = open_recipe_model(recipe, run.manifest["model_path"])
            return apply_run_vocabulary(initial_model, run).load_params(partitioner)
        return restore_stage_params(run, training_stages[-1], step, partitioner)

    @functools.cache
    def load_tokenizer() -> AnyTokenizer:
        return get_family(config).parse_tokenizer((run.path / TOKENIZER_FILE).read_text(), config)

    stage = recipe.stages[stage_name]
    trained_tasks = [task for name in training_stages for task in recipe.stages[name].mixed_tasks]
    return ModelSource(
        name=display_name,
        config=config,
        load_params=load_params,
        load_tokenizer=load_tokenizer,
        settings=PredictConfig(
            decode=stage.decode,
            truncate=stage.truncate,
            tasks=recipe.tasks,
            context=recipe.get_stage_context(stage_name),
        ),
        trained_on=tuple(dict.fromkeys(trained_tasks)),
        base_model=run.manifest["base_model"],
        location=run,
        stage_name=stage_name,
        unmerged=unmerged,
    )


def _open_files(files: ModelFiles, require_weights: bool) -> ModelSource:
    family = files.family
    config = files.match_tensors()[0] if require_weights else family.read_config(files.config_directory)
    # An adapter without its own manifest has the prompts and settings of its base.
    export_files = files.find_files_with(EXPORT_MANIFEST)
    manifest: dict[str, Any] = {"settings": {}, "trained_on": (), "base_model": files.hub_base_model}
    if export_files:
        manifest = read_manifest(export_files.location / EXPORT_MANIFEST)

    def load_params(partitioner: Partitioner) -> Params:
        _, tensors = files.match_tensors()  # Reopened, because a msgpack file is held in memory while it is open.
        abstract_params = create_abstract_params(config, partitioner)
        return load_sharded_params(tensors, abstract_params, lambda name: family.get_torch_name(name, config))

    @functools.cache
    def load_tokenizer() -> AnyTokenizer:
        tokenizer_files = files.find_files_with(*VOCABULARY_FILES) or files
        tokenizer_path = tokenizer_files.directory / TOKENIZER_FILE
        if tokenizer_files is export_files and tokenizer_path.exists():  # Unchanged, as it was trained with.
            tokenizer = family.parse_tokenizer(tokenizer_path.read_text(encoding="utf-8"), config)
        else:
            tokenizer = family.read_tokenizer(tokenizer_files.directory, config)
        if tokenizer.vocabulary_size > config.vocab_size:
            raise UserError(
                f"{files.name}: the tokenizer has {tokenizer.vocabulary_size} tokens, "
                f"but the model has vocab_size={config.vocab_size}"
            )
        return tokenizer

    location = (export_files or files).location
    return ModelSource(
        name=files.name,
        config=config,
        load_params=load_params,
        load_tokenizer=load_tokenizer,
        settings=validate_config(PredictConfig, manifest["settings"], str(location / EXPORT_MANIFEST)),
        trained_on=tuple(manifest["trained_on"]),
        base_model=manifest["base_model"],
        location=location,
    )
