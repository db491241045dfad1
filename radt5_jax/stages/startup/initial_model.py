"""The model that a run starts from. A run that resumes describes it itself, and opens it only to read its weights."""

import hashlib
from pathlib import Path
from typing import Any

from radt5_jax.artifacts.formats import TOKENIZER_FILE
from radt5_jax.artifacts.runs import Run
from radt5_jax.config.schema import Recipe
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.errors import UserError
from radt5_jax.inference.loading import open_recipe_model
from radt5_jax.inference.source import ModelSource
from radt5_jax.inference.vocabulary import apply_run_vocabulary
from radt5_jax.models.families import FAMILIES
from radt5_jax.models.params import Params
from radt5_jax.outputs.validation import is_same_file
from radt5_jax.storage import get_absolute_path, is_remote

_WEIGHT_SUFFIXES = (".safetensors", ".bin")
_DIGEST_BLOCK_COUNT = 256
_DIGEST_BLOCK_BYTES = 4096


def describe_model_location(model: str, stored_run: Run | None) -> dict[str, Any]:
    """Returns the manifest's `model_path` and `model_digest`. They stay as in `stored_run` if `model` is no path."""
    path = get_absolute_path(model)
    if path.exists():
        return {"model_path": str(path), "model_digest": _compute_weights_digest(model)}
    if stored_run:
        return {key: stored_run.manifest.get(key) for key in ("model_path", "model_digest")}
    return {"model_path": model, "model_digest": None}


def is_initial_model(model: str, run: Run) -> bool:
    """Returns whether `model` names the model that `run` started from: by the same path, or after a move."""
    if get_absolute_path(model) in map(get_absolute_path, (run.recipe.model, run.manifest["model_path"])):
        return True
    if is_same_file(get_absolute_path(model), run.manifest["model_path"]):
        return True
    stored_digest = run.manifest.get("model_digest")
    return stored_digest is not None and stored_digest == _compute_weights_digest(model)


def is_initial_model_required(recipe: Recipe, stored_run: Run | None) -> bool:
    """Returns whether a stage of `recipe` that starts from the initial weights has not begun in `stored_run`."""
    if stored_run is None:
        return True
    has_initial_weights: dict[str | None, bool] = {None: True}
    for name, stage in recipe.stages.items():
        if has_initial_weights[stage.init] and not stored_run.has_stage_progress(name):
            return True
        has_initial_weights[name] = has_initial_weights[stage.init] and not stage.is_training_stage
    return False


def open_stored_initial_model(run: Run, recipe: Recipe, model_path: str) -> ModelSource:
    """Returns the initial model of `run`, with the run's own config and tokenizer. Its params are at `model_path`.

    Raises UserError if it is a BERT and `recipe` has other tasks than `run`, since the checkpoints fix its heads.
    """
    family = FAMILIES[run.manifest.get("model_type", "t5")]
    config = family.config_class(**run.manifest["model_config"])
    if not family.is_generative and set(recipe.used_tasks) != set(run.recipe.used_tasks):
        raise UserError(
            f"{run.path} has classification heads for exactly {', '.join(run.recipe.used_tasks)}. "
            "For other tasks, use a new --out, with this run as `model`."
        )
    tokenizer = family.parse_tokenizer((run.path / TOKENIZER_FILE).read_text(), config)

    def load_params(partitioner: Partitioner) -> Params:
        return apply_run_vocabulary(open_recipe_model(run.recipe, model_path), run).load_params(partitioner)

    return ModelSource(
        name=recipe.model,
        config=config,
        load_params=load_params,
        load_tokenizer=lambda: tokenizer,
        base_model=run.manifest["base_model"],
    )


def _list_weight_files(model: str) -> list[Path]:
    """Returns the weight files in `model`, or [] if it is not a local directory."""
    if is_remote(model):
        return []
    return sorted(path for path in Path(get_absolute_path(model)).glob("*") if path.suffix in _WEIGHT_SUFFIXES)


def _compute_weights_digest(model: str) -> str | None:
    """Returns a SHA-256 of evenly spaced blocks of the weight files, since reading all of them would take seconds."""
    paths = _list_weight_files(model)
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as stream:
            for block_index in range(_DIGEST_BLOCK_COUNT):
                stream.seek(path.stat().st_size * block_index // _DIGEST_BLOCK_COUNT)
                digest.update(stream.read(_DIGEST_BLOCK_BYTES))
    return digest.hexdigest() if paths else None
