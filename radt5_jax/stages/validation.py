"""Validates a recipe and its data before any stage trains."""

from collections.abc import Sequence

from radt5_jax.artifacts.runs import list_dev_keys
from radt5_jax.batching.mixture import count_examples_per_epoch
from radt5_jax.config.loading import load_recipe
from radt5_jax.config.schema import MAX_EPOCHS, MAX_EXAMPLES, Recipe, TrainConfig
from radt5_jax.console import log_info
from radt5_jax.data.features import AnyTokenizer, TokenizedCorpus, audit_corpus
from radt5_jax.data.loading import select_training_files
from radt5_jax.errors import UserError
from radt5_jax.inference.seq2seq import encode_task_labels
from radt5_jax.stages.evaluator import select_evaluation_files
from radt5_jax.stages.startup.defaults import list_text_target_lengths
from radt5_jax.storage import PathLike
from radt5_jax.training.trackers import validate_trackers


def load_validated_recipe(recipe: PathLike, overrides: Sequence[str], data: PathLike | None) -> Recipe:
    """Returns `recipe` with `overrides` applied. Raises UserError if it lacks a data directory or a tracker."""
    settings = load_recipe(str(recipe), overrides)
    if data is None and recipe != "demo" and not settings.sources:
        raise UserError(
            f"the recipe {recipe} requires --data DIR, the directory that contains <task>/train.jsonl; "
            "only the demo recipe generates its own data"
        )
    validate_trackers(settings.trackers)
    return settings


def validate_corpus(recipe: Recipe, corpus: TokenizedCorpus, tokenizer: AnyTokenizer) -> None:
    """Logs an audit of `corpus`. Raises UserError for leakage, or for data or a setting that a stage rejects."""
    audit = audit_corpus(corpus, tokenizer)
    audit.validate_no_leaks()
    log_info(audit.format_summary())
    if tokenizer.is_generative:
        for task_name in recipe.used_tasks:
            encode_task_labels(recipe.all_tasks[task_name], tokenizer)  # Raises on an invalid label.
    for stage_name, stage in recipe.stages.items():
        if stage.is_training_stage:
            _validate_training_stage(recipe, stage_name, corpus)
        for file in select_evaluation_files(recipe, stage, corpus):
            sources = corpus[file].get_limited_sources(stage.truncate.source)
            truncated_count = (sources.lengths < corpus[file].sources.lengths).sum()
            if truncated_count:
                log_info(
                    f"{stage_name}: {truncated_count} inputs of {file.key} are truncated to "
                    f"truncate.source={stage.truncate.source} tokens"
                )


def _validate_training_stage(recipe: Recipe, stage_name: str, corpus: TokenizedCorpus) -> None:
    stage = recipe.stages[stage_name]
    files = select_training_files(recipe, stage, list(corpus))
    for file in files:
        # Each raises on a sequence over the length limit.
        corpus[file].get_limited_sources(stage.truncate.source)
        corpus[file].get_limited_targets(stage.truncate.target)
    task_sizes = [sum(corpus[file].record_count for file in files if file.task == task) for task in stage.mixed_tasks]
    epoch_size = int(count_examples_per_epoch(task_sizes, stage.mixture, len(stage.replay)).sum())
    _validate_duration(stage_name, stage.train, epoch_size)
    if stage.train.early_stopping_evals and not list_dev_keys(stage, (file.key for file in corpus)):
        raise UserError(
            f"{stage_name}: train.early_stopping_evals={stage.train.early_stopping_evals} requires a dev file "
            f"for {' or '.join(stage.tasks)}"
        )
    target_lengths = list_text_target_lengths(recipe, stage, corpus)
    if overlong_count := (target_lengths >= stage.decode.max_length).sum():
        log_info(
            f"warning: {stage_name} trains on {overlong_count:,} targets that decode.max_length="
            f"{stage.decode.max_length} would truncate; the longest needs decode.max_length={target_lengths.max() + 1}"
        )


def _validate_duration(stage_name: str, train: TrainConfig, epoch_size: int) -> None:
    example_count = train.epochs * epoch_size if train.steps is None else train.steps * train.batch_size
    if example_count > min(MAX_EXAMPLES, MAX_EPOCHS * epoch_size):
        setting = f"train.epochs={train.epochs:g}" if train.steps is None else f"train.steps={train.steps}"
        raise UserError(
            f"{stage_name}: {setting} is {example_count:,.0f} examples in {example_count / epoch_size:,.0f} epochs; "
            f"a stage may have at most {MAX_EXAMPLES:,} examples and {MAX_EPOCHS:,} epochs"
        )
