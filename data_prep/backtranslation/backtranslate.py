"""Paraphrases the inputs of training records by translating each sentence to a pivot language and back."""

import hashlib
import re
import uuid
from collections import Counter
from collections.abc import Mapping, Sequence

from etils import epath

from radt5_jax.clinical.facts import changed_facts
from radt5_jax.console import console, create_progress_bar, log_info
from radt5_jax.data.directory import DataFile, find_data_files
from radt5_jax.data.records import read_records
from radt5_jax.errors import UserError
from radt5_jax.storage import PathLike, read_json, write_json
from radt5_jax.tasks import Record, get_task
from radt5_prep.backtranslation.selection import ACCEPTED, UNCHANGED, classify_round_trip, select_most_edited
from radt5_prep.backtranslation.translators import ENGLISH, Translator
from radt5_prep.output import ImportResult, save_results, validate_data_directory

CORPUS_NAME = "backtranslated"
DEFAULT_TASKS = ("summarize", "nli", "sts", "paraphrase")  # The tasks that the thesis augments.
CACHE_DIRECTORY = ".backtranslation"  # Inside the data directory, because it contains report text.

_SENTENCE_CHUNK_SIZE = 512  # An interrupted run loses at most one chunk.
_MAX_SENTENCE_LENGTH = 500  # In characters. Longer sentences are not translated.
_SENTENCE_BOUNDARY = re.compile(r"(?<=[.!?]) (?![a-z])")


def backtranslate_directory(
    data_directory: PathLike,
    translator: Translator,
    *,
    tasks: Sequence[str] = (),
    languages: Sequence[str] = (),
    overwrite: bool = False,
) -> list[str]:
    """Writes `data_directory/<task>/train.backtranslated[.<name>].jsonl`, and returns the lines to print.

    `tasks` defaults to `DEFAULT_TASKS`, and `languages` to all that `translator` supports. Raises UserError if a
    language is unsupported, a train file is missing, or an output file differs and `overwrite` is false.
    """
    languages = _resolve_languages(languages, translator)
    records_by_file = _read_training_files(data_directory, tasks)
    validate_data_directory(data_directory)
    sentences = _collect_sentences(records_by_file)
    cache_directory = epath.Path(data_directory) / CACHE_DIRECTORY
    round_trips = [_compute_round_trips(sentences, language, translator, cache_directory) for language in languages]
    paraphrases, outcome_counts = _select_paraphrases(sentences, round_trips)

    round_trip_count = outcome_counts.total()
    lines = [f"{len(sentences):,} distinct sentences through {', '.join(languages)}: {round_trip_count:,} round trips"]
    for outcome, count in outcome_counts.most_common():
        description = outcome if outcome in (ACCEPTED, UNCHANGED) else f"rejected: {outcome}"
        lines.append(f"  {count:,} ({count / round_trip_count:.1%}) {description}")
    results = []
    for file, records in records_by_file.items():
        result = _paraphrase_records(file, records, paraphrases, translator.name)
        if result.record_count:
            results.append(result)
        lines.append(file.key)
        lines += [f"  {line}" for line in result.format_report(data_directory)]
    save_results(results, data_directory, [file.path for file in records_by_file], overwrite=overwrite)
    cache_directory.rmtree(missing_ok=True)
    return lines


def _resolve_languages(languages: Sequence[str], translator: Translator) -> list[str]:
    languages = list(dict.fromkeys(language.lower() for language in languages or translator.languages))
    if unsupported_languages := set(languages) - set(translator.languages):
        raise UserError(
            f"{translator.name} does not support --language {min(unsupported_languages)!r}; "
            f"expected one of {', '.join(translator.languages)}"
        )
    return languages


def _read_training_files(data_directory: PathLike, tasks: Sequence[str]) -> dict[DataFile, list[Record]]:
    """Reads the original train files. Each of `tasks` must have one; of `DEFAULT_TASKS`, at least one must."""
    selected_tasks = tasks or DEFAULT_TASKS
    files = [
        file
        for task in selected_tasks
        for file in find_data_files(data_directory, get_task(task).name)
        if file.split == "train" and not file.name.startswith(CORPUS_NAME)
    ]
    if not files:
        raise UserError(f"{data_directory}: has no train file for {' or '.join(selected_tasks)}")
    if missing_tasks := set(tasks) - {file.task for file in files}:
        raise UserError(f"{data_directory}: has no train file for {min(missing_tasks)}")
    return {file: read_records(file.path, get_task(file.task)) for file in files}


def _get_text_fields(task: str) -> list[str]:
    return [field for field in get_task(task).input_fields if field != "observation"]


def _collect_sentences(records_by_file: Mapping[DataFile, list[Record]]) -> list[str]:
    """Returns the distinct translatable sentences of all inputs, sorted by length to minimize padding."""
    sentences: set[str] = set()
    for file, records in records_by_file.items():
        for field in _get_text_fields(file.task):
            for record in records:
                sentences.update(_SENTENCE_BOUNDARY.split(record[field]))
    return sorted(filter(_is_translatable, sentences), key=lambda sentence: (len(sentence), sentence))


def _is_translatable(sentence: str) -> bool:
    return len(sentence) <= _MAX_SENTENCE_LENGTH and any(character.isalpha() for character in sentence)


def _compute_round_trips(
    sentences: list[str], language: str, translator: Translator, cache_directory: epath.Path
) -> dict[str, str]:
    """Maps each sentence to its round trip through `language`. Chunks are cached, so that a rerun resumes."""
    translator_digest = hashlib.sha256(translator.name.encode()).hexdigest()[:12]
    language_directory = cache_directory / f"{language}-{translator_digest}"
    round_trips: dict[str, str] = {}
    for chunk_path in language_directory.glob("[0-9a-f]*.json"):
        round_trips |= read_json(chunk_path)
    pending_sentences = [sentence for sentence in sentences if sentence not in round_trips]
    cached_count = len(sentences) - len(pending_sentences)
    with create_progress_bar() as progress_bar:
        task_id = progress_bar.add_task(language, total=len(sentences), completed=cached_count, note="")
        for start in range(0, len(pending_sentences), _SENTENCE_CHUNK_SIZE):
            chunk = pending_sentences[start : start + _SENTENCE_CHUNK_SIZE]
            chunk_round_trips = _translate_chunk(chunk, language, translator)
            write_json(language_directory / f"{uuid.uuid4().hex}.json", chunk_round_trips, private=True)
            round_trips |= chunk_round_trips
            progress_bar.advance(task_id, len(chunk))
            if not console.is_terminal:
                log_info(f"{language}: {len(round_trips):,} of {len(sentences):,} sentences")
    return round_trips


def _translate_chunk(sentences: list[str], language: str, translator: Translator) -> dict[str, str]:
    """Maps each sentence to its round trip, which is empty if either translation is."""
    pivots = translator.translate(sentences, ENGLISH, language)
    distinct_pivots = list(dict.fromkeys(pivot for pivot in pivots if pivot))
    back_translations = translator.translate(distinct_pivots, language, ENGLISH)
    english_by_pivot = dict(zip(distinct_pivots, back_translations, strict=True))
    return {sentence: english_by_pivot.get(pivot, "") for sentence, pivot in zip(sentences, pivots, strict=True)}


def _select_paraphrases(
    sentences: list[str], round_trips: Sequence[Mapping[str, str]]
) -> tuple[dict[str, str], Counter[str]]:
    """Returns the paraphrase of each sentence, and the outcome counts. `round_trips` has one mapping per language."""
    outcome_counts: Counter[str] = Counter()
    accepted_candidates: dict[str, list[str]] = {sentence: [] for sentence in sentences}
    for language_round_trips in round_trips:
        for sentence in sentences:
            candidate = language_round_trips[sentence]
            outcome = classify_round_trip(sentence, candidate)
            outcome_counts[outcome] += 1
            if outcome == ACCEPTED:
                accepted_candidates[sentence].append(candidate)
    paraphrases = {sentence: select_most_edited(sentence, accepted_candidates[sentence]) for sentence in sentences}
    return paraphrases, outcome_counts


def _paraphrase_records(
    file: DataFile, records: list[Record], paraphrases: Mapping[str, str], translator_name: str
) -> ImportResult:
    """Substitutes `paraphrases` into the inputs of `records`. Skips a record if it is unchanged or a fact changes."""
    fields = _get_text_fields(file.task)
    new_records = []
    skip_counts: Counter[str] = Counter()
    for record in records:
        new_texts = {field: _paraphrase_text(record[field], paraphrases) for field in fields}
        if all(new_texts[field] == record[field] for field in fields):
            skip_counts["no sentence has an accepted paraphrase"] += 1
            continue
        # The full text is checked again, because a dropped period can extend a negation into the next sentence.
        fact_changes = [change for field in fields for change in changed_facts(record[field], new_texts[field])]
        if fact_changes:
            skip_counts[f"{fact_changes[0]} changed in the full text"] += 1
            continue
        provenance = {
            "id": f"{record['id']}-{CORPUS_NAME}",
            "source_id": record.get("source_id", record["id"]),
            "translator": translator_name,
        }
        new_records.append(record | new_texts | provenance)
    stem = f"train.{CORPUS_NAME}.{file.name}" if file.name else f"train.{CORPUS_NAME}"
    return ImportResult(file.task, {stem: new_records}, skip_counts)


def _paraphrase_text(text: str, paraphrases: Mapping[str, str]) -> str:
    return " ".join(paraphrases.get(sentence, sentence) for sentence in _SENTENCE_BOUNDARY.split(text))
