"""Resolves a recipe against its data and its stored run, and validates it. Training and the dry run share this."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from etils import epath

from radt5_jax.artifacts.resuming import (
    inherit_settings,
    list_data_differences,
    list_explicit_keys,
    list_setting_differences,
)
from radt5_jax.artifacts.runs import Run, list_dev_keys, open_started_run
from radt5_jax.batching.cost_model import CostModel
from radt5_jax.config.schema import Recipe
from radt5_jax.console import log_info
from radt5_jax.data.directory import prepare_corpus
from radt5_jax.data.features import TokenizedCorpus, tokenize_corpus
from radt5_jax.data.lineage.checking import validate_lineage
from radt5_jax.data.lineage.digests import FileDigests, read_digests
from radt5_jax.data.loading import build_retrieval_index, is_indexed, select_training_files
from radt5_jax.data.provenance import describe_training_files
from radt5_jax.data.retrieval import RetrievalIndex
from radt5_jax.data.unlabelled.corpus import attach_unlabelled_texts
from radt5_jax.errors import UserError
from radt5_jax.inference.loading import open_recipe_model
from radt5_jax.inference.source import ModelSource, rebuild_run_index
from radt5_jax.stages.distillation.startup import prepare_distillation
from radt5_jax.stages.startup.corpus_cache import CorpusCache, Neighbors, RecordsByFile
from radt5_jax.stages.startup.defaults import (
    find_imported_files,
    set_default_corpora,
    set_default_identifier_replacement,
    set_default_lora_learning_rates,
    set_default_max_lengths,
)
from radt5_jax.stages.startup.initial_model import describe_model_location, is_initial_model, open_stored_initial_model
from radt5_jax.stages.startup.vocabulary import adapt_vocabulary
from radt5_jax.stages.validation import validate_corpus
from radt5_jax.storage import PathLike, get_absolute_path

_MAX_REPORTED_DIFFERENCES = 3


@dataclass(frozen=True)
class PreparedRun:
    """A validated run, of which nothing has been written yet."""

    recipe: Recipe  # With the inherited settings, and the defaults that depend on the data.
    manifest: dict[str, Any]  # Without `cost_model`, which depends on the devices.
    stored_run: Run | None  # The run that it continues.
    base_model: ModelSource
    corpus: TokenizedCorpus
    neighbors: Neighbors
    inherited_digests: list[FileDigests]
    unlabelled_findings: RecordsByFile  # For the stages with a teacher.

    @property
    def stored_cost_model(self) -> CostModel | None:
        """The cost model that `stored_run` was planned with. Release 0.1 always planned for a CPU."""
        return CostModel(**self.stored_run.manifest.get("cost_model", {})) if self.stored_run else None


def prepare_run(
    recipe: Recipe, run_directory: epath.Path | None, cache: CorpusCache, *, require_weights: bool = True
) -> PreparedRun:
    """Reads the model and the data of `recipe`, as a continuation of the run in `run_directory` if that has trained.

    Raises UserError if the model or the data is invalid, or if a change would alter what the stored run learns.
    """
    stored_run = open_started_run(run_directory) if run_directory else None
    manifest = {"explicit_keys": list_explicit_keys(recipe), **describe_model_location(recipe.model, stored_run)}
    manifest["vocabulary"] = stored_run.manifest.get("vocabulary") if stored_run else None
    recipe = set_default_corpora(inherit_settings(recipe, stored_run), cache.data_directory)
    recipe = set_default_identifier_replacement(recipe, cache.data_directory)
    if stored_run:
        if is_initial_model(recipe.model, stored_run):
            recipe = recipe.model_copy(update={"model": stored_run.recipe.model})
        validate_no_differences(stored_run.path, list_setting_differences(stored_run.recipe, recipe))

    records = prepare_corpus(cache.read_records(recipe), recipe.all_tasks, cache.data_directory)
    if stored_run:
        base_model = open_stored_initial_model(stored_run, recipe, manifest["model_path"])
        inherited_digests = read_digests(stored_run, ())
    else:
        base_model = open_recipe_model(recipe, require_weights=require_weights)
        inherited_digests = read_digests(base_model.location, base_model.trained_on)
        if recipe.vocabulary.adapt:
            base_model, manifest["vocabulary"] = adapt_vocabulary(base_model, recipe, records, cache.data_directory)
    tokenizer = base_model.load_tokenizer()

    if run_directory:
        cache.load_neighbors(run_directory)
    index, index_keys = _build_index(recipe, records, stored_run)
    augmented_records, neighbors = cache.add_retrieved_examples(records, index)
    corpus = tokenize_corpus(augmented_records, recipe.all_tasks, tokenizer)
    corpus = attach_unlabelled_texts(corpus, recipe, cache.data_directory)
    recipe = set_default_max_lengths(recipe, corpus, base_model.settings.decode.max_length)
    recipe = set_default_lora_learning_rates(recipe, base_model.family.lora_learning_rate)
    validate_corpus(recipe, corpus, tokenizer)
    validate_lineage(inherited_digests, records, recipe.all_tasks)
    unlabelled_findings = prepare_distillation(recipe, stored_run, cache.data_directory, records)

    manifest |= {
        "recipe": recipe.model_dump(mode="json"),
        "model_type": base_model.config.model_type,
        "model_config": asdict(base_model.config),
        "base_model": base_model.base_model,
        "index": index.compute_checksum() if index else None,
        "index_files": index_keys,
        "has_sampled_index": bool(index and index.is_sampled),
        **_describe_data(recipe, cache.data_directory, corpus, stored_run),
    }
    if stored_run:
        _validate_same_data(stored_run, recipe, corpus, manifest["data"])
        _warn_of_later_imports(stored_run, manifest, cache.data_directory)
    return PreparedRun(
        recipe, manifest, stored_run, base_model, corpus, neighbors, inherited_digests, unlabelled_findings
    )


def validate_no_differences(run_directory: epath.Path, differences: Sequence[str]) -> None:
    """Raises UserError with the first of `differences` from the run in `run_directory`, if there are any."""
    if not differences:
        return
    description = "; ".join(differences[:_MAX_REPORTED_DIFFERENCES])
    if len(differences) > _MAX_REPORTED_DIFFERENCES:
        description += f" (and {len(differences) - _MAX_REPORTED_DIFFERENCES} more)"
    raise UserError(f"{run_directory} was started with different settings or data: {description}. Use a new --out.")


def _build_index(
    recipe: Recipe, records: RecordsByFile, stored_run: Run | None
) -> tuple[RetrievalIndex | None, list[str]]:
    """Returns the retrieval index and the keys of its files. A run keeps its index when it gains a train file."""
    if stored_run and stored_run.index_keys:
        return rebuild_run_index(stored_run, records), stored_run.index_keys
    index = build_retrieval_index(recipe, records)
    return index, [file.key for file in records if index and is_indexed(file)]


def _describe_data(
    recipe: Recipe, data_directory: PathLike | None, corpus: TokenizedCorpus, stored_run: Run | None
) -> dict[str, Any]:
    fingerprints = {file.key: tokenized_file.compute_fingerprint() for file, tokenized_file in corpus.items()}
    selection_keys = {name: list_dev_keys(stage, fingerprints) for name, stage in recipe.stages.items()}
    if stored_run:
        selection_keys |= {name: stored_run.list_selection_keys(name) for name in stored_run.recipe.stages}
    description = {"data_dir": None, "data": fingerprints, "selection_files": selection_keys, "training_files": None}
    if data_directory is None:
        return description
    local_records = {file: corpus[file].records for file in corpus if file.name not in recipe.sources}
    return description | {
        "data_dir": str(get_absolute_path(data_directory)),
        "training_files": describe_training_files(data_directory, local_records, recipe.all_tasks, recipe.columns),
    }


def _validate_same_data(stored_run: Run, recipe: Recipe, corpus: TokenizedCorpus, fingerprints: dict[str, Any]) -> None:
    training_keys = [
        file.key
        for name in stored_run.recipe.stages
        for file in select_training_files(recipe, recipe.stages[name], list(corpus))
    ]
    differences = list_data_differences(stored_run.manifest["data"], fingerprints, training_keys)
    validate_no_differences(stored_run.path, differences)


def _warn_of_later_imports(stored_run: Run, manifest: dict[str, Any], data_directory: PathLike | None) -> None:
    task_names = {
        task_name
        for name, stage in stored_run.recipe.stages.items()
        if stage.is_training_stage and f"stages.{name}.corpora" not in manifest["explicit_keys"]
        for task_name in stage.mixed_tasks
    }
    files = find_imported_files(data_directory, sorted(task_names))
    if unused_keys := [file.key for file in files if file.key not in manifest["data"]]:
        log_info(
            f"warning: {stored_run.path} was started without {', '.join(unused_keys)}, and continues without it. "
            "To train on it, append a stage or use a new --out."
        )
