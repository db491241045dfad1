"""The defaults of a recipe that depend on the data or the model. A run stores them, and keeps them when it resumes."""

import json
import math
import re
from collections.abc import Collection

import numpy as np
from etils import epath

from radt5_jax.config.schema import MAX_TARGET_TOKENS, Recipe, StageConfig
from radt5_jax.data.directory import DataFile, find_data_files, read_deidentified_keys
from radt5_jax.data.features import TokenizedCorpus
from radt5_jax.data.loading import select_training_files
from radt5_jax.storage import PathLike

_DERIVED_NAME_PATTERN = re.compile(r"\b(derived|backtranslated)\b")
_LENGTH_MARGIN = 1.25  # A new report's target may be longer than any in training.


def find_imported_files(data_directory: PathLike | None, task_names: Collection[str]) -> list[DataFile]:
    """Returns the train files of `task_names` in `data_directory` that were not derived from other files."""
    if data_directory is None:
        return []
    files = (file for task_name in task_names for file in find_data_files(data_directory, task_name))
    return [file for file in files if file.split == "train" and not _is_derived(file)]


def set_default_corpora(recipe: Recipe, data_directory: PathLike | None) -> Recipe:
    """Returns `recipe` with the imported files and its `sources` as the `corpora` of each stage that has none."""
    stages = dict(recipe.stages)
    for name, stage in recipe.stages.items():
        if "corpora" in stage.model_fields_set or not stage.is_training_stage:
            continue
        files = find_imported_files(data_directory, stage.mixed_tasks)
        if any(file.name for file in files):  # Otherwise None selects the same files.
            source_keys = [
                f"{source.task}/train.{source_name}"
                for source_name, source in recipe.sources.items()
                if source.task in stage.mixed_tasks
            ]
            stages[name] = stage.model_copy(update={"corpora": (*(file.key for file in files), *source_keys)})
    return recipe.model_copy(update={"stages": stages})


def set_default_identifier_replacement(recipe: Recipe, data_directory: PathLike | None) -> Recipe:
    """Returns `recipe` with an unset `context.replace_identifiers` enabled if a train file has placeholders."""
    if "replace_identifiers" in recipe.context.model_fields_set:
        return recipe
    train_keys = {file.key for file in find_imported_files(data_directory, recipe.used_tasks)}
    has_placeholders = not train_keys.isdisjoint(read_deidentified_keys(data_directory))
    context = recipe.context.model_copy(update={"replace_identifiers": has_placeholders})
    return recipe.model_copy(update={"context": context})


def set_default_lora_learning_rates(recipe: Recipe, learning_rate: float) -> Recipe:
    """Returns `recipe` with `learning_rate` in each LoRA stage whose `train.learning_rate` is unset."""
    stages = dict(recipe.stages)
    for name, stage in recipe.stages.items():
        if stage.lora.rank and "learning_rate" not in stage.train.model_fields_set:
            train = stage.train.model_copy(update={"learning_rate": learning_rate})
            stages[name] = stage.model_copy(update={"train": train})
    return recipe.model_copy(update={"stages": stages})


def set_default_max_lengths(recipe: Recipe, corpus: TokenizedCorpus, initial_max_length: int) -> Recipe:
    """Returns `recipe` with each unset `decode.max_length` raised to fit the training targets of all stages.

    `initial_max_length`, that of the initial model, covers the targets that it was trained on.
    """
    target_lengths = [list_text_target_lengths(recipe, stage, corpus) for stage in recipe.stages.values()]
    longest_target = int(np.concatenate(target_lengths).max(initial=0))
    required_length = min(math.ceil(_LENGTH_MARGIN * longest_target), MAX_TARGET_TOKENS) + 1  # With the start token.
    stages = dict(recipe.stages)
    for name, stage in recipe.stages.items():
        if "max_length" not in stage.decode.model_fields_set:
            max_length = max(stage.decode.max_length, initial_max_length, required_length)
            decode = stage.decode.model_copy(update={"max_length": max_length})
            stages[name] = stage.model_copy(update={"decode": decode})
    return recipe.model_copy(update={"stages": stages})


def list_text_target_lengths(recipe: Recipe, stage: StageConfig, corpus: TokenizedCorpus) -> np.ndarray:
    """Returns the token count of each free-text target that `stage` trains on."""
    files = (corpus[file] for file in select_training_files(recipe, stage, list(corpus)))
    lengths = [
        file.get_limited_targets(stage.truncate.target).lengths
        for file in files
        if not (file.task.labels or file.task.slots)
    ]
    return np.concatenate([np.zeros(0, int), *lengths])


def _is_derived(file: DataFile) -> bool:
    """`radt5-prep` writes derived records as JSONL with a `source_id`, under a name that the user may choose."""
    if _DERIVED_NAME_PATTERN.search(file.name):
        return True
    path = epath.Path(file.path)
    if not file.name or path.suffix != ".jsonl":
        return False
    with path.open("rb") as stream:
        first_line = stream.readline()
    try:
        return bool(json.loads(first_line).get("source_id"))
    except (ValueError, AttributeError):  # The reader reports the invalid line.
        return False
