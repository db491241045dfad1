"""`vocabulary.adapt`: fits the initial model's vocabulary to the files that the stages train on."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

from radt5_jax.artifacts.runs import Run
from radt5_jax.config.schema import Recipe
from radt5_jax.data.directory import DataFile
from radt5_jax.data.features import encode_sources, encode_targets
from radt5_jax.data.loading import select_training_files
from radt5_jax.data.unlabelled.corpus import iterate_training_records
from radt5_jax.errors import UserError
from radt5_jax.inference.source import ModelSource
from radt5_jax.inference.stage_params import list_training_stages
from radt5_jax.inference.vocabulary import replace_vocabulary
from radt5_jax.stages.startup.frequent_terms import find_frequent_terms
from radt5_jax.storage import PathLike
from radt5_jax.tasks import RETRIEVED_FIELD, Record, RetrievedExample, Task
from radt5_jax.tokenization.adaptation import UnigramVocabulary
from radt5_jax.tokenization.sentencepiece import SentencePieceTokenizer
from radt5_jax.training.row_warmup import MAX_WARMUP_STEPS, RowWarmup

_SAMPLE_SIZE = 2000  # The records per file over which the summary counts tokens.


def adapt_vocabulary(
    source: ModelSource,
    recipe: Recipe,
    records_by_file: Mapping[DataFile, list[Record]],
    data_directory: PathLike | None,
) -> tuple[ModelSource, dict[str, Any]]:
    """Returns `source` with an adapted vocabulary, and a summary of the change that holds only numbers.

    Raises UserError if `source` is not a T5 with a unigram tokenizer, or if no stage of `recipe` trains.
    """
    base_tokenizer = source.load_tokenizer()
    if not base_tokenizer.is_generative:
        raise UserError(f"vocabulary.adapt=true requires a T5, and {source.name} is a BERT; set vocabulary.adapt=false")
    tasks = recipe.all_tasks
    files = dict.fromkeys(
        file for stage in recipe.stages.values() for file in select_training_files(recipe, stage, list(records_by_file))
    )
    if not files:
        raise UserError("vocabulary.adapt=true requires a stage that trains; set vocabulary.adapt=false")

    def iterate_records(file: DataFile) -> Iterable[Record]:
        if data_directory is not None and tasks[file.task].is_unlabelled:
            return iterate_training_records(recipe, data_directory, file)
        return records_by_file[file]

    vocabulary = UnigramVocabulary(base_tokenizer)
    terms = find_frequent_terms(((tasks[file.task], iterate_records(file)) for file in files), vocabulary.find_terms)
    tokenizer = vocabulary.build_tokenizer(terms, _iterate_reserved_texts(tasks.values()))
    adapted_source = replace_vocabulary(source, tokenizer)

    samples = [(tasks[file.task], list(islice(iterate_records(file), _SAMPLE_SIZE))) for file in files]
    token_ids = UnigramVocabulary(tokenizer).token_ids
    word_ids = [token_id for token, token_id in token_ids.items() if token not in vocabulary.token_ids]
    summary = {
        "base_size": source.config.vocab_size,
        "size": adapted_source.config.vocab_size,
        "added_word_count": len(word_ids),
        "first_word_id": min(word_ids, default=0),  # The ids of the new words are consecutive.
        "base_tokens_per_example": _compute_mean_length(base_tokenizer, samples),
        "tokens_per_example": _compute_mean_length(tokenizer, samples),
    }
    return adapted_source, summary


def make_row_warmup(run: Run, stage_name: str, step_count: int) -> RowWarmup | None:
    """Returns the warm-up of the new words for a stage of `step_count` steps, or None if it needs none."""
    summary = run.manifest["vocabulary"]
    if not summary or not summary["added_word_count"] or list_training_stages(run.recipe, stage_name) != [stage_name]:
        return None
    rows = range(summary["first_word_id"], summary["first_word_id"] + summary["added_word_count"])
    return RowWarmup(rows, min(step_count, MAX_WARMUP_STEPS))


def format_vocabulary_summary(summary: Mapping[str, Any]) -> str:
    """Returns one line that describes the `summary` of `adapt_vocabulary`."""
    return (
        "vocabulary: {size:,} tokens instead of {base_size:,}, with {added_word_count:,} new words; "
        "{tokens_per_example:.1f} tokens per training example instead of {base_tokens_per_example:.1f}"
    ).format_map(summary)


def _iterate_reserved_texts(tasks: Iterable[Task]) -> Iterator[str]:
    """Yields the prompts, labels and slot words of `tasks`. T5 was pretrained on some, so they keep their pieces."""
    examples = [RetrievedExample(text="", cosine=tenths / 10, weight=0.0) for tenths in range(11)]
    for task in tasks:
        record: Record = dict.fromkeys(task.input_fields, "") | {"background": " ", RETRIEVED_FIELD: examples}
        yield replace(task, background=True, examples=len(examples)).format_source(record)
        yield from task.labels
        for name, states in task.slots:
            yield from (name, *states)


def _compute_mean_length(tokenizer: SentencePieceTokenizer, samples: list[tuple[Task, list[Record]]]) -> float:
    token_count = 0
    for task, records in samples:
        token_count += len(encode_sources(tokenizer, task, records).values)
        if not task.is_unlabelled:
            token_count += len(encode_targets(tokenizer, task, records).values)
    return round(token_count / max(1, sum(len(records) for _, records in samples)), 1)
